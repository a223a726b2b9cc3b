// Copies and memsets. Each checks its ranges when it is called, and again when its turn comes,
// since another stream may have freed them by then.

#include <cstring>

#include "bytes.h"
#include "context.h"
#include "graph.h"
#include "memory.h"

namespace doubles {
namespace {

template <class T>
Result fill(DeviceAddress target, T value, std::size_t count, void* stream) {
    return with_context([&](Context& context) {
        if (count == 0) return stream_status(context, stream);
        std::size_t size = count * sizeof value;
        if (size / sizeof value != count || !resolve(context, target, size)) return invalid_value;
        Step step = [=, &context] {
            std::byte* to = resolve(context, target, size);
            if (!to) return illegal_address;
            for (std::size_t at = 0; at < size; at += sizeof value) {
                std::memcpy(to + at, &value, sizeof value);
            }
            return success;
        };
        return submit_or_capture(context, stream, {NodeType::memset, step});
    });
}

}  // namespace

extern "C" {

// Like the real driver with pageable memory, it is done with the source when it returns.
Result cuMemcpyHtoDAsync_v2(DeviceAddress target, const void* source, std::size_t size,
                            void* stream) {
    return with_queue(stream, [&](Context& context, Queue& queue) {
        if (size == 0) return success;
        if (!source || !resolve(context, target, size)) return invalid_value;
        return queue.submit([&context, target, staged = Bytes(source, size)] {
            std::byte* to = resolve(context, target, staged.size());
            if (!to) return illegal_address;
            std::memcpy(to, staged.data(), staged.size());
            return success;
        });
    });
}

// Like the real driver with pageable memory, it waits for its stream.
Result cuMemcpyDtoHAsync_v2(void* target, DeviceAddress source, std::size_t size, void* stream) {
    return with_queue(stream, [&](Context& context, Queue& queue) {
        if (size == 0) return success;
        if (!target || !resolve(context, source, size)) return invalid_value;
        if (Result result = queue.synchronize(); result != success) return result;
        std::byte* from = resolve(context, source, size);
        if (!from) return invalid_value;
        std::memcpy(target, from, size);
        return success;
    });
}

Result cuMemcpyDtoDAsync_v2(DeviceAddress target, DeviceAddress source, std::size_t size,
                            void* stream) {
    return with_context([&](Context& context) {
        if (size == 0) return stream_status(context, stream);
        if (!resolve(context, target, size)) return invalid_value;
        if (!resolve(context, source, size)) return invalid_value;
        Step step = [=, &context] {
            std::byte *to = resolve(context, target, size), *from = resolve(context, source, size);
            if (!to || !from) return illegal_address;
            std::memmove(to, from, size);
            return success;
        };
        return submit_or_capture(context, stream, {NodeType::memcpy, step});
    });
}

Result cuMemsetD8Async(DeviceAddress target, std::uint8_t value, std::size_t count, void* stream) {
    return fill(target, value, count, stream);
}

Result cuMemsetD32Async(DeviceAddress target, std::uint32_t value, std::size_t count,
                        void* stream) {
    return fill(target, value, count, stream);
}

Result cuMemcpyHtoD_v2(DeviceAddress target, const void* source, std::size_t size) {
    Result result = cuMemcpyHtoDAsync_v2(target, source, size, nullptr);
    if (result != success) return result;
    return with_queue(nullptr, [](Context&, Queue& queue) { return queue.synchronize(); });
}

Result cuMemcpyDtoH_v2(void* target, DeviceAddress source, std::size_t size) {
    return cuMemcpyDtoHAsync_v2(target, source, size, nullptr);
}

// What touches only device memory does not make the host wait, with or without `Async`.

Result cuMemcpyDtoD_v2(DeviceAddress target, DeviceAddress source, std::size_t size) {
    return cuMemcpyDtoDAsync_v2(target, source, size, nullptr);
}

Result cuMemsetD8_v2(DeviceAddress target, std::uint8_t value, std::size_t count) {
    return fill(target, value, count, nullptr);
}

Result cuMemsetD32_v2(DeviceAddress target, std::uint32_t value, std::size_t count) {
    return fill(target, value, count, nullptr);
}

}  // extern "C"

}  // namespace doubles
