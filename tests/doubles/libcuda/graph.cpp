#include "graph.h"

#include "../environment.h"

namespace doubles {
namespace {

constexpr unsigned last_capture_mode = 2;
constexpr int capture_status_none = 0, capture_status_active = 1;

struct Graph : Resource {
    std::vector<Launch> launches;
    explicit Graph(const std::vector<Launch>& launches) : launches(launches) {}
};

struct GraphExec : Resource {
    std::vector<Launch> launches;
    explicit GraphExec(const Graph& graph) : launches(graph.launches) {}
};

// The per-thread handle names a different stream in each thread.
const void* stream_key(const void* stream) {
    static thread_local char this_thread;
    return stream == per_thread_stream ? &this_thread : stream;
}

}  // namespace

Capture* find_capture(Context& context, const void* stream) {
    return context.find_if<Capture>([&](const Capture& capture) {
        return capture.stream_key == stream_key(stream);
    });
}

bool is_blocked_by_capture(Context& context, const void* stream) {
    auto is_blocking = [](const Capture& capture) { return capture.is_blocking; };
    return is_legacy_stream(stream) && context.find_if<Capture>(is_blocking);
}

Result capture_conflict(Context& context, const void* stream) {
    if (is_blocked_by_capture(context, stream)) return stream_capture_implicit;
    if (!find_capture(context, stream)) return success;
    complain("stream capture", "only launches can be captured");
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
        if (out) *out = context.adopt(new Graph(capture->launches));
        context.destroy(capture);
        return success;
    });
}

Result cuGraphInstantiateWithFlags(void** out, void* handle, unsigned long long) {
    return with_resource<Graph>(handle, [&](Context& context, Graph& graph) {
        return out ? answer(out, context.adopt(new GraphExec(graph))) : invalid_value;
    });
}

Result cuGraphLaunch(void* handle, void* stream) {
    return with_queue(stream, [&](Context& context, Queue& queue) {
        GraphExec* graph = context.find<GraphExec>(handle);
        if (!graph) return invalid_handle;
        for (const Launch& launch : graph->launches) queue.submit(launch);
        return success;
    });
}

Result cuGraphDestroy(void* graph) { return destroy_resource<Graph>(graph); }

Result cuGraphExecDestroy(void* graph) { return destroy_resource<GraphExec>(graph); }

Result cuStreamBeginCapture_v2_ptsz(void* stream, unsigned mode) {
    return cuStreamBeginCapture_v2(or_per_thread(stream), mode);
}

Result cuStreamIsCapturing_ptsz(void* stream, int* out) {
    return cuStreamIsCapturing(or_per_thread(stream), out);
}

Result cuStreamEndCapture_ptsz(void* stream, void** out) {
    return cuStreamEndCapture(or_per_thread(stream), out);
}

Result cuGraphLaunch_ptsz(void* graph, void* stream) {
    return cuGraphLaunch(graph, or_per_thread(stream));
}

}  // extern "C"

}  // namespace doubles
