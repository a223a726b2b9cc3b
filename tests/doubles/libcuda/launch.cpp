// Launches: checks the shape, finds the kernel's host build and takes a copy of the arguments.

#include "launch.h"

#include <dlfcn.h>
#include <limits.h>

#include "../environment.h"
#include "bytes.h"
#include "context.h"
#include "graph.h"
#include "grid.h"
#include "library.h"
#include "memory.h"
#include "module.h"

namespace doubles {
namespace {

constexpr unsigned max_dynamic_shared_bytes = 48 << 10;

// The kernel that `cargo gpu` launches to check its watcher.
constexpr std::string_view empty_kernel = "cargo_gpu_empty";

// The start of CUlaunchConfig. The attributes that follow are not read.
struct LaunchConfig {
    Shape shape;
    void* stream;
};

// CUDA_LAUNCH_PARAMS
struct DeviceLaunch {
    const void* function;
    LaunchConfig config;
    void** arguments;
};

// What cuFuncSetBlockShape gave a function, for the legacy launch calls.
struct BlockShape : Resource {
    const void* function;
    Dim3 block;
    BlockShape(const void* function, Dim3 block) : function(function), block(block) {}
};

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

// The values of the arguments, with pointers translated.
Bytes copy_arguments(const HostKernel& kernel, void* const* arguments) {
    std::size_t size = 0;
    for (std::size_t i = 0; i < kernel.parameter_count; i++) size += kernel.parameters[i].size;

    Bytes values(size);
    char* value = values.data();
    for (std::size_t i = 0; i < kernel.parameter_count; i++) {
        const Parameter& parameter = kernel.parameters[i];
        std::memcpy(value, arguments[i], parameter.size);
        if (parameter.is_pointer) {
            DeviceAddress address;
            std::memcpy(&address, value, sizeof address);
            std::uint64_t pointer = kernel_pointer(address);
            std::memcpy(value, &pointer, sizeof pointer);
        }
        value += parameter.size;
    }
    return values;
}

Result launch(Context& context, const void* function, const LaunchConfig& config, void** arguments,
              void** extra) {
    Step step;
    Result status = stream_status(context, config.stream);
    if (status != success) return status;
    status = prepare_launch(context, function, config.shape, arguments, extra, step);
    if (status != success) return status;
    Node node{NodeType::kernel, step, function, config.shape};
    return submit_or_capture(context, config.stream, node);
}

Result launch(const void* function, const LaunchConfig& config, void** arguments, void** extra) {
    return with_context([&](Context& context) {
        return launch(context, function, config, arguments, extra);
    });
}

}  // namespace

Result prepare_launch(Context& context, const void*& function, const Shape& shape, void** arguments,
                      void** extra, Step& out) {
    if (!module_of(context, function)) {
        Result status = function_of_kernel(context, function, &function);
        if (status != success) return status;
    }
    const char* name = function_name(function);
    if (!is_valid_shape(shape.grid, shape.block)) return invalid_value;
    if (shape.shared_bytes > max_dynamic_shared_bytes) return invalid_value;

    std::string_view how = name == empty_kernel ? "nothing" : variable("DOUBLE_LAUNCH");
    if (how == "refuse") return launch_out_of_resources;
    if (how == "nothing") return answer(&out, [] { return success; });
    if (how == "fault") return answer(&out, [] { return illegal_address; });
    if (!how.empty()) give_up("DOUBLE_LAUNCH", "unknown value");

    if (extra) {
        complain(name, "arguments in `extra` are not modelled");
        return not_supported;
    }
    const HostKernel* kernel = find_host_kernel(name);
    if (!kernel) {
        complain("no library in DOUBLE_KERNELS has a host build of this kernel", name);
        return not_supported;
    }
    if (!has_all_arguments(*kernel, arguments)) return invalid_value;
    out = Launch{kernel, shape.grid, shape.block, copy_arguments(*kernel, arguments)};
    return success;
}

extern "C" {

Result cuLaunchKernel(const void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      void* stream, void** arguments, void** extra) {
    Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    return launch(function, {{grid, block, shared_bytes}, stream}, arguments, extra);
}

Result cuLaunchKernel_ptsz(const void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                           unsigned block_x, unsigned block_y, unsigned block_z,
                           unsigned shared_bytes, void* stream, void** arguments, void** extra) {
    Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    return launch(function, {{grid, block, shared_bytes}, or_per_thread(stream)}, arguments, extra);
}

Result cuLaunchCooperativeKernel(const void* function, unsigned grid_x, unsigned grid_y,
                                 unsigned grid_z, unsigned block_x, unsigned block_y,
                                 unsigned block_z, unsigned shared_bytes, void* stream,
                                 void** arguments) {
    Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    return launch(function, {{grid, block, shared_bytes}, stream}, arguments, nullptr);
}

Result cuLaunchCooperativeKernel_ptsz(const void* function, unsigned grid_x, unsigned grid_y,
                                      unsigned grid_z, unsigned block_x, unsigned block_y,
                                      unsigned block_z, unsigned shared_bytes, void* stream,
                                      void** arguments) {
    Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    return launch(function, {{grid, block, shared_bytes}, or_per_thread(stream)}, arguments,
                  nullptr);
}

// Every entry has to be for the current context.
Result cuLaunchCooperativeKernelMultiDevice(const void* list, unsigned count, unsigned) {
    Result status = list && count > 0 ? success : invalid_value;
    for (unsigned i = 0; i < count && status == success; i++) {
        const DeviceLaunch& each = static_cast<const DeviceLaunch*>(list)[i];
        status = launch(each.function, each.config, each.arguments, nullptr);
    }
    return status;
}

Result cuFuncSetAttribute(const void* function, int attribute, int value) {
    constexpr int max_dynamic_shared_size = 8;
    return with_context([&](Context& context) {
        if (!module_of(context, function)) return invalid_handle;
        bool is_too_much = unsigned(value) > max_dynamic_shared_bytes;
        return attribute == max_dynamic_shared_size && is_too_much ? invalid_value : success;
    });
}

Result cuFuncSetBlockShape(const void* function, unsigned x, unsigned y, unsigned z) {
    return with_context([&](Context& context) {
        if (!module_of(context, function)) return invalid_handle;
        if (!is_valid_shape({1, 1, 1}, {x, y, z})) return invalid_value;
        context.adopt(new BlockShape(function, {x, y, z}));
        return success;
    });
}

Result cuLaunchGridAsync(const void* function, unsigned width, unsigned height, void* stream) {
    return with_context([&](Context& context) {
        auto is_its = [&](const BlockShape& shape) { return shape.function == function; };
        BlockShape* latest = context.find_if<BlockShape>(is_its);
        Shape shape{{width, height, 1}, latest ? latest->block : Dim3{1, 1, 1}, 0};
        return launch(context, function, {shape, stream}, nullptr, nullptr);
    });
}

Result cuLaunchGrid(const void* function, unsigned width, unsigned height) {
    return cuLaunchGridAsync(function, width, height, nullptr);
}

Result cuLaunch(const void* function) { return cuLaunchGrid(function, 1, 1); }

#ifndef DOUBLE_DRIVER_525

Result cuLaunchKernelEx(const void* config, const void* function, void** arguments, void** extra) {
    if (!config) return invalid_value;
    return launch(function, *static_cast<const LaunchConfig*>(config), arguments, extra);
}

Result cuLaunchKernelEx_ptsz(const void* config, const void* function, void** arguments,
                             void** extra) {
    if (!config) return invalid_value;
    LaunchConfig own = *static_cast<const LaunchConfig*>(config);
    own.stream = or_per_thread(own.stream);
    return launch(function, own, arguments, extra);
}

#endif

}  // extern "C"

}  // namespace doubles
