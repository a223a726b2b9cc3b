// A context: what it owns, and the work that it has yet to do.
#pragma once

#include <cstdint>

#include "driver.h"

namespace doubles {

struct Context;

// A launch, copy or other step that waits in a queue.
struct Work {
    Work* next = nullptr;
    virtual Result run() = 0;
    virtual ~Work() = default;
};

// Something that a context owns until it is destroyed. Its address is the caller's handle.
struct Resource {
    Resource* next = nullptr;
    Resource() = default;
    Resource(const Resource&) = delete;
    virtual ~Resource() = default;
};

// Work in stream order. None of it runs until a caller waits for it.
class Queue : public Resource {
public:
    explicit Queue(Context& context) : context_(context) {}

    // Appends a step: a callable that returns a Result.
    template <class Step>
    Result submit(Step step) {
        struct Closure : Work {
            Step step;
            explicit Closure(Step& step) : step(static_cast<Step&&>(step)) {}
            Result run() override { return step(); }
        };
        append(new Closure(step));
        return success;
    }

    std::uint64_t submitted() const { return submitted_; }
    std::uint64_t started() const { return started_; }

    // Runs steps until `count` have run, and returns the context's sticky error.
    Result run_until(std::uint64_t count);
    Result synchronize() { return run_until(submitted_); }

private:
    void append(Work* work);

    Context& context_;
    Work* first_ = nullptr;
    Work* last_ = nullptr;
    std::uint64_t submitted_ = 0, started_ = 0;
};

struct Context {
    int device = 0;
    int retained = 0;
    Result sticky_error = success;
    Queue default_queue{*this};
    Resource* resources = nullptr;

    template <class T>
    T* adopt(T* resource) {
        resource->next = resources;
        resources = resource;
        return resource;
    }

    // The first resource of type T that `accepts` takes, or null.
    template <class T, class Predicate>
    T* find_if(Predicate accepts) {
        for (Resource* resource = resources; resource; resource = resource->next) {
            if (T* typed = dynamic_cast<T*>(resource); typed && accepts(*typed)) return typed;
        }
        return nullptr;
    }

    // Null for a handle that is stale, of another kind, or from another context.
    template <class T>
    T* find(const void* handle) {
        return find_if<T>([&](const T& resource) { return &resource == handle; });
    }

    void destroy(Resource* resource);
    Result synchronize();
};

// The calling thread's context, if it is fit for use.
Result current_context(Context*& out);

// Null if the handle is not a live context.
Context* find_context(const void* handle);

// The queue behind a stream handle; null if there is no such stream.
Queue* find_queue(Context& context, const void* stream);

// Success, unless a capture keeps the stream from taking work for its queue.
Result capture_conflict(Context& context, const void* stream);

inline bool is_legacy_stream(const void* stream) {
    return reinterpret_cast<std::uintptr_t>(stream) <= 1;  // null or CU_STREAM_LEGACY
}

inline void* const per_thread_stream = reinterpret_cast<void*>(2);

// The stream that a `_ptsz` call means by this handle.
inline void* or_per_thread(void* stream) { return stream ? stream : per_thread_stream; }

template <class Body>
Result with_context(Body body) {
    return with_driver([&] {
        Context* context = nullptr;
        Result status = current_context(context);
        return status == success ? body(*context) : status;
    });
}

template <class Body>
Result with_queue(const void* stream, Body body) {
    return with_context([&](Context& context) {
        Queue* queue = find_queue(context, stream);
        if (!queue) return invalid_handle;
        Result conflict = capture_conflict(context, stream);
        return conflict == success ? body(context, *queue) : conflict;
    });
}

template <class T, class Body>
Result with_resource(const void* handle, Body body) {
    return with_context([&](Context& context) {
        T* resource = context.find<T>(handle);
        return resource ? body(context, *resource) : invalid_handle;
    });
}

template <class T>
Result destroy_resource(const void* handle) {
    return with_resource<T>(handle, [](Context& context, T& resource) {
        context.destroy(&resource);
        return success;
    });
}

}  // namespace doubles
