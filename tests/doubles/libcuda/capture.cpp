// Stream capture.

#include "../environment.h"
#include "graph.h"

namespace doubles {
namespace {

constexpr unsigned last_capture_mode = 2;
constexpr int capture_status_none = 0, capture_status_active = 1;

// The work that a stream has been given since its capture began.
struct Capture : Resource {
    const void* stream_key = nullptr;
    bool is_blocking = false;
    Nodes nodes;
};

// The per-thread handle names a different stream in each thread.
const void* stream_key(const void* stream) {
    static thread_local char this_thread;
    return stream == per_thread_stream ? &this_thread : stream;
}

Capture* find_capture(Context& context, const void* stream) {
    return context.find_if<Capture>([&](const Capture& capture) {
        return capture.stream_key == stream_key(stream);
    });
}

// Whether this is the legacy stream, and a stream that it would wait for is being captured.
bool is_blocked_by_capture(Context& context, const void* stream) {
    auto is_blocking = [](const Capture& capture) { return capture.is_blocking; };
    return is_legacy_stream(stream) && context.find_if<Capture>(is_blocking);
}

}  // namespace

Result stream_status(Context& context, const void* stream) {
    if (!find_queue(context, stream)) return invalid_handle;
    return is_blocked_by_capture(context, stream) ? stream_capture_implicit : success;
}

Result submit_or_capture(Context& context, const void* stream, const Node& node) {
    if (Result status = stream_status(context, stream); status != success) return status;
    Capture* capture = find_capture(context, stream);
    if (!capture) return find_queue(context, stream)->submit(node.step);
    capture->nodes.push_back(node);
    return success;
}

Result capture_conflict(Context& context, const void* stream) {
    if (is_blocked_by_capture(context, stream)) return stream_capture_implicit;
    if (!find_capture(context, stream)) return success;
    complain("stream capture", "only launches, memsets and copies on the device can be captured");
    return stream_capture_unsupported;
}

extern "C" {

Result cuStreamBeginCapture_v2(void* stream, unsigned mode) {
    return with_context([&](Context& context) {
        Queue* queue = find_queue(context, stream);
        if (!queue) return invalid_handle;
        if (mode > last_capture_mode) return invalid_value;
        if (is_legacy_stream(stream)) return stream_capture_unsupported;
        if (find_capture(context, stream)) return illegal_state;
        Capture* capture = context.adopt(new Capture);
        capture->stream_key = stream_key(stream);
        capture->is_blocking = queue == &context.default_queue;
        return success;
    });
}

Result cuStreamIsCapturing(void* stream, int* out) {
    return with_context([&](Context& context) {
        if (!find_queue(context, stream)) return invalid_handle;
        if (is_blocked_by_capture(context, stream)) return stream_capture_implicit;
        bool is_active = find_capture(context, stream);
        return answer(out, is_active ? capture_status_active : capture_status_none);
    });
}

Result cuStreamEndCapture(void* stream, void** out) {
    return with_context([&](Context& context) {
        if (!find_queue(context, stream)) return invalid_handle;
        Capture* capture = find_capture(context, stream);
        if (!capture) return illegal_state;
        Graph* graph = context.adopt(new Graph);
        graph->nodes = capture->nodes;
        if (out) *out = &graph->nodes;
        context.destroy(capture);
        return success;
    });
}

Result cuStreamBeginCapture_v2_ptsz(void* stream, unsigned mode) {
    return cuStreamBeginCapture_v2(or_per_thread(stream), mode);
}

Result cuStreamIsCapturing_ptsz(void* stream, int* out) {
    return cuStreamIsCapturing(or_per_thread(stream), out);
}

Result cuStreamEndCapture_ptsz(void* stream, void** out) {
    return cuStreamEndCapture(or_per_thread(stream), out);
}

}  // extern "C"

}  // namespace doubles
