// Launches: checks the shape, finds the kernel's host build and takes a copy of the arguments.

#include <dlfcn.h>
#include <limits.h>

#include "../environment.h"
#include "bytes.h"
#include "context.h"
#include "grid.h"
#include "memory.h"
#include "module.h"

namespace doubles {
namespace {

constexpr unsigned max_dynamic_shared_bytes = 48 << 10;

bool fits(Dim3 size, Dim3 limit) {
    return size.x > 0 && size.y > 0 && size.z > 0 &&  //
           size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

bool is_valid_shape(Dim3 grid, Dim3 block) {
    return fits(grid, {INT_MAX, 65535, 65535}) && fits(block, {1024, 1024, 64}) &&
           block.x * block.y * block.z <= max_block_threads;
}

// The kernel from the first library in DOUBLE_KERNELS that has it, or null.
const HostKernel* find_host_kernel(const char* name) {
    char symbol[1024], path[PATH_MAX];
    std::snprintf(symbol, sizeof symbol, "double_kernel_%s", name);
    for (std::string_view list = variable("DOUBLE_KERNELS"); !list.empty();) {
        path[next_item(list, ':').copy(path, sizeof path - 1)] = '\0';
        if (!*path) continue;
        void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        if (!library) give_up("DOUBLE_KERNELS", dlerror());
        if (void* kernel = dlsym(library, symbol)) return static_cast<const HostKernel*>(kernel);
    }
    return nullptr;
}

bool has_all_arguments(const HostKernel& kernel, void* const* arguments) {
    for (std::size_t i = 0; i < kernel.parameter_count; i++) {
        if (!arguments || !arguments[i]) return false;
    }
    return true;
}

// A table of pointers to the arguments, followed by their values with pointers translated.
Bytes capture_arguments(const HostKernel& kernel, void* const* arguments) {
    std::size_t table_size = kernel.parameter_count * sizeof(void*), size = table_size;
    for (std::size_t i = 0; i < kernel.parameter_count; i++) size += kernel.parameters[i].size;

    Bytes captured(size);
    char* value = captured.data() + table_size;
    for (std::size_t i = 0; i < kernel.parameter_count; i++) {
        const Parameter& parameter = kernel.parameters[i];
        reinterpret_cast<void**>(captured.data())[i] = value;
        std::memcpy(value, arguments[i], parameter.size);
        if (parameter.is_pointer) {
            DeviceAddress address;
            std::memcpy(&address, value, sizeof address);
            std::uint64_t pointer = kernel_pointer(address);
            std::memcpy(value, &pointer, sizeof pointer);
        }
        value += parameter.size;
    }
    return captured;
}

}  // namespace

extern "C" Result cuLaunchKernel(const void* function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, void* stream,
                                 void** arguments, void** extra) {
    Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    return with_queue(stream, [&](Context& context, Queue& queue) {
        const char* name = function_name(context, function);
        if (!name) return invalid_handle;
        if (!is_valid_shape(grid, block)) return invalid_value;
        if (shared_bytes > max_dynamic_shared_bytes) return invalid_value;
        if (switched_to("DOUBLE_LAUNCH", "nothing")) return success;

        if (extra) {
            complain("cuLaunchKernel", "arguments in `extra` are not modelled");
            return not_supported;
        }
        const HostKernel* kernel = find_host_kernel(name);
        if (!kernel) {
            complain("no library in DOUBLE_KERNELS has a host build of this kernel", name);
            return not_supported;
        }
        if (!has_all_arguments(*kernel, arguments)) return invalid_value;
        return queue.submit([=, captured = capture_arguments(*kernel, arguments)] {
            return run_grid(*kernel, grid, block, reinterpret_cast<void* const*>(captured.data()));
        });
    });
}

}  // namespace doubles
