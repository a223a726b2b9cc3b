// Allocation of device memory.

#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "../machine.h"
#include "context.h"

namespace doubles {
namespace {

// Wide, so that an index far out of range still faults. It costs only address space.
constexpr std::size_t guard_size = 64 << 20;

// Large and negative, whether it is read as an integer or as a float.
constexpr int junk = 0xcd;

// The bit that tells a device address from the host address of the same byte. No process has
// memory that high, and it lies below the top byte, which Arm ignores.
std::uint64_t device_bit() {
    static const bool shared = switched_to("DOUBLE_MEMORY", "shared");
    return shared ? 0 : std::uint64_t{1} << 54;
}

std::size_t whole_pages(std::size_t size) {
    std::size_t page = sysconf(_SC_PAGESIZE);
    return (size + page - 1) / page * page;
}

std::byte* reserve(void* place, std::size_t size) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (place ? MAP_FIXED : 0);
    void* start = mmap(place, size, PROT_NONE, flags, -1, 0);
    return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

std::size_t bytes_in_use[max_gpus];

// Its last byte is the last before a guard, which costs the real driver's 256-byte alignment.
struct Allocation : Resource {
    int device;
    std::byte* pages;
    std::size_t size;
    bool free_is_queued = false;

    Allocation(int device, std::byte* pages, std::size_t size)
        : device(device), pages(pages), size(size) {
        bytes_in_use[device] += size;
    }

    // The addresses stay reserved, so that a use after free faults.
    ~Allocation() override {
        reserve(pages, whole_pages(size));
        bytes_in_use[device] -= size;
    }

    std::byte* bytes() const { return pages + whole_pages(size) - size; }
    DeviceAddress address() const { return std::uintptr_t(bytes()) ^ device_bit(); }
};

std::size_t free_bytes(int device) {
    const Gpu& gpu = *visible_gpu(device);
    return gpu.memory - gpu.used_by_others - bytes_in_use[device];
}

Result allocate(Context& context, std::size_t size, DeviceAddress* out) {
    if (!out || size == 0) return invalid_value;
    if (size > free_bytes(context.device)) context.synchronize();  // queued frees may make room
    if (size > free_bytes(context.device)) return out_of_memory;
    std::size_t span = whole_pages(size);
    std::byte* region = reserve(nullptr, guard_size + span + guard_size);
    if (!region) return out_of_memory;
    std::byte* pages = region + guard_size;
    if (mprotect(pages, span, PROT_READ | PROT_WRITE) != 0) return out_of_memory;
    std::memset(pages, junk, span);
    return answer(out, context.adopt(new Allocation(context.device, pages, size))->address());
}

Allocation* find_freeable(Context& context, DeviceAddress address) {
    return context.find_if<Allocation>([&](const Allocation& allocation) {
        return allocation.address() == address && !allocation.free_is_queued;
    });
}

}  // namespace

std::byte* resolve(Context& context, DeviceAddress address, std::size_t size) {
    Allocation* found = context.find_if<Allocation>([&](const Allocation& allocation) {
        std::uint64_t offset = address - allocation.address();
        return offset < allocation.size && size <= allocation.size - offset;
    });
    return found ? found->bytes() + (address - found->address()) : nullptr;
}

std::uint64_t kernel_pointer(DeviceAddress address) { return address ? address ^ device_bit() : 0; }

extern "C" {

Result cuMemAlloc_v2(DeviceAddress* out, std::size_t size) {
    return with_context([&](Context& context) { return allocate(context, size, out); });
}

// Unlike cuMemAlloc it takes a size of zero, which cudarc's empty slices rely on.
Result cuMemAllocAsync(DeviceAddress* out, std::size_t size, void* stream) {
    return with_queue(stream, [&](Context& context, Queue&) {
        return size == 0 ? answer(out, 0) : allocate(context, size, out);
    });
}

Result cuMemAllocFromPoolAsync(DeviceAddress* out, std::size_t size, void*, void* stream) {
    return cuMemAllocAsync(out, size, stream);
}

Result cuMemAllocManaged(DeviceAddress* out, std::size_t size, unsigned) {
    return cuMemAlloc_v2(out, size);
}

Result cuMemAllocPitch_v2(DeviceAddress* out, std::size_t* pitch, std::size_t width,
                          std::size_t height, unsigned) {
    if (answer(pitch, (width + 511) / 512 * 512) != success) return invalid_value;
    std::size_t size;
    return __builtin_mul_overflow(*pitch, height, &size) ? out_of_memory : cuMemAlloc_v2(out, size);
}

// The properties are four integers, of which the last is the device. Nothing can map the result.
Result cuMemCreate(std::uint64_t* out, std::size_t size, const int* properties, std::uint64_t) {
    if (!out || !properties) return invalid_value;
    return with_gpu(properties[3], [&](const Gpu&) {
        if (size > free_bytes(properties[3])) return out_of_memory;
        return answer(out, bytes_in_use[properties[3]] += size);
    });
}

Result cuMemFree_v2(DeviceAddress address) {
    return with_context([&](Context& context) {
        if (Result result = context.synchronize(); result != success) return result;
        if (address == 0) return success;
        Allocation* allocation = find_freeable(context, address);
        if (!allocation) return invalid_value;
        context.destroy(allocation);
        return success;
    });
}

Result cuMemFreeAsync(DeviceAddress address, void* stream) {
    return with_queue(stream, [&](Context& context, Queue& queue) {
        if (address == 0) return success;
        Allocation* allocation = find_freeable(context, address);
        if (!allocation) return invalid_value;
        allocation->free_is_queued = true;
        return queue.submit([&context, allocation] {
            context.destroy(allocation);
            return success;
        });
    });
}

Result cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
    return with_context([&](Context& context) {
        if (answer(free, free_bytes(context.device)) != success) return invalid_value;
        return answer(total, visible_gpu(context.device)->memory);
    });
}

}  // extern "C"

}  // namespace doubles
