// Streams and events.

#include "context.h"

namespace doubles {
namespace {

constexpr unsigned stream_non_blocking = 1;
constexpr unsigned event_disable_timing = 2;
constexpr unsigned all_event_flags = 7;

// Its queue belongs to the context, since work outlives the stream that it was given to.
struct Stream : Resource {
    Queue* queue;
    explicit Stream(Queue* queue) : queue(queue) {}
};

// A place in a queue.
struct Mark {
    Queue* queue = nullptr;
    std::uint64_t count = 0;

    bool is_reached() const { return !queue || queue->started() >= count; }
    Result reach() const { return queue ? queue->run_until(count) : success; }

    // Pending work is reported once and then done, so that a polling loop ends.
    Result query() const {
        if (is_reached()) return success;
        reach();
        return not_ready;
    }
};

Mark end_of(Queue& queue) { return {&queue, queue.submitted()}; }

struct Event : Resource {
    bool timed;
    Mark mark;
    explicit Event(bool timed) : timed(timed) {}
};

}  // namespace

Queue* find_queue(Context& context, const void* handle) {
    if (is_legacy_stream(handle) || handle == per_thread_stream) return &context.default_queue;
    Stream* stream = context.find<Stream>(handle);
    return stream ? stream->queue : nullptr;
}

extern "C" {

Result cuStreamCreate(void** out, unsigned flags) {
    return with_context([&](Context& context) {
        if (!out || flags > stream_non_blocking) return invalid_value;
        // A blocking stream is ordered with the default stream, so the two share a queue.
        Queue* queue = flags ? context.adopt(new Queue(context)) : &context.default_queue;
        return answer(out, context.adopt(new Stream(queue)));
    });
}

Result cuStreamCreateWithPriority(void** out, unsigned flags, int) {
    return cuStreamCreate(out, flags);
}

Result cuStreamDestroy_v2(void* stream) { return destroy_resource<Stream>(stream); }

Result cuStreamGetCtx(void* stream, Context** out) {
    return with_context([&](Context& context) {
        return find_queue(context, stream) ? answer(out, &context) : invalid_handle;
    });
}

Result cuStreamSynchronize(void* stream) {
    return with_queue(stream, [](Context&, Queue& queue) { return queue.synchronize(); });
}

Result cuStreamQuery(void* stream) {
    return with_queue(stream, [](Context&, Queue& queue) { return end_of(queue).query(); });
}

Result cuStreamWaitEvent(void* stream, void* handle, unsigned) {
    return with_queue(stream, [&](Context& context, Queue& queue) {
        Event* event = context.find<Event>(handle);
        if (!event) return invalid_handle;
        return queue.submit([mark = event->mark] { return mark.reach(); });
    });
}

Result cuEventCreate(void** out, unsigned flags) {
    return with_context([&](Context& context) {
        if (!out || flags > all_event_flags) return invalid_value;
        return answer(out, context.adopt(new Event(!(flags & event_disable_timing))));
    });
}

Result cuEventDestroy_v2(void* event) { return destroy_resource<Event>(event); }

Result cuEventRecord(void* handle, void* stream) {
    return with_queue(stream, [&](Context& context, Queue& queue) {
        Event* event = context.find<Event>(handle);
        if (!event) return invalid_handle;
        event->mark = end_of(queue);
        return success;
    });
}

Result cuEventSynchronize(void* handle) {
    return with_resource<Event>(handle, [](Context&, Event& event) { return event.mark.reach(); });
}

Result cuEventQuery(void* handle) {
    return with_resource<Event>(handle, [](Context&, Event& event) { return event.mark.query(); });
}

// Time is not modelled: every interval is one millisecond.
Result cuEventElapsedTime(float* out, void* start_handle, void* end_handle) {
    return with_context([&](Context& context) {
        Event *start = context.find<Event>(start_handle), *end = context.find<Event>(end_handle);
        auto has_time = [](Event* event) { return event && event->timed && event->mark.queue; };
        if (!has_time(start) || !has_time(end)) return invalid_handle;
        return start->mark.is_reached() && end->mark.is_reached() ? answer(out, 1.0f) : not_ready;
    });
}

}  // extern "C"

}  // namespace doubles
