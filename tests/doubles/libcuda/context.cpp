// Contexts, each thread's stack of them, and the running of queued work.

#include "context.h"

#include <vector>

#include "../machine.h"

namespace doubles {
namespace {

constexpr int max_depth = 64;

// Never freed, so that a stale handle can be told from a wild one.
std::vector<Context*>& contexts = *new std::vector<Context*>;
Context* primaries[max_gpus];
thread_local Context* stack[max_depth];
thread_local int depth = 0;

Context* top() { return depth > 0 ? stack[depth - 1] : nullptr; }

void reset(Context& context) {
    context.synchronize();
    while (context.resources) context.destroy(context.resources);
    context.sticky_error = success;
}

// Does what DOUBLE_CONTEXT asks for.
Result context_refusal() {
    std::string_view code = variable("DOUBLE_CONTEXT");
    if (code.empty()) return success;
    if (number(code) < 0) give_up("DOUBLE_CONTEXT", "expected an error code such as 46");
    return Result(number(code));
}

Context* new_context(int device) { return contexts.emplace_back(new Context{.device = device}); }

}  // namespace

void Queue::append(Work* work) {
    (first_ ? last_->next : first_) = work;
    last_ = work;
    submitted_++;
}

Result Queue::run_until(std::uint64_t count) {
    while (started_ < count) {
        Work* work = first_;
        first_ = work->next;
        started_++;
        if (context_.sticky_error == success) context_.sticky_error = work->run();
        delete work;
    }
    return context_.sticky_error;
}

void Context::destroy(Resource* resource) {
    Resource** link = &resources;
    while (*link != resource) link = &(*link)->next;
    *link = resource->next;
    delete resource;
}

Result Context::synchronize() {
    default_queue.synchronize();
    // Work can free resources, so the search starts afresh after each queue.
    auto is_busy = [](const Queue& queue) { return queue.started() < queue.submitted(); };
    while (Queue* queue = find_if<Queue>(is_busy)) queue->synchronize();
    return sticky_error;
}

Result current_context(Context*& out) {
    out = top();
    if (!out) return invalid_context;
    return out->retained > 0 ? out->sticky_error : context_is_destroyed;
}

Context* find_context(const void* handle) {
    for (Context* context : contexts) {
        if (context == handle && context->retained > 0) return context;
    }
    return nullptr;
}

extern "C" {

Result cuDevicePrimaryCtxRetain(Context** out, int device) {
    return with_gpu(device, [&](const Gpu&) {
        if (!out) return invalid_value;
        if (Result refusal = context_refusal(); refusal != success) return refusal;
        if (!primaries[device]) primaries[device] = new_context(device);
        primaries[device]->retained++;
        return answer(out, primaries[device]);
    });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
    return with_gpu(device, [&](const Gpu&) {
        Context* context = find_context(primaries[device]);
        if (!context) return invalid_context;
        if (--context->retained == 0) reset(*context);
        return success;
    });
}

Result cuDevicePrimaryCtxReset_v2(int device) {
    return with_gpu(device, [&](const Gpu&) {
        if (primaries[device]) reset(*primaries[device]);
        return success;
    });
}

Result cuCtxCreate_v2(Context** out, unsigned, int device) {
    return with_gpu(device, [&](const Gpu&) {
        if (!out) return invalid_value;
        if (Result refusal = context_refusal(); refusal != success) return refusal;
        if (depth == max_depth) return out_of_memory;
        Context* context = stack[depth++] = new_context(device);
        context->retained = 1;
        return answer(out, context);
    });
}

Result cuCtxCreate_v3(Context** out, void*, int, unsigned flags, int device) {
    return cuCtxCreate_v2(out, flags, device);
}

Result cuCtxCreate_v4(Context** out, void*, unsigned flags, int device) {
    return cuCtxCreate_v2(out, flags, device);
}

Result cuCtxDestroy_v2(Context* context) {
    return with_driver([&] {
        if (!find_context(context) || context == primaries[context->device]) return invalid_context;
        reset(*context);
        context->retained = 0;
        if (top() == context) depth--;
        return success;
    });
}

Result cuCtxGetCurrent(Context** out) {
    return with_driver([&] { return answer(out, top()); });
}

Result cuCtxSetCurrent(Context* context) {
    return with_driver([&] {
        if (context && !find_context(context)) return invalid_context;
        if (depth > 0) depth--;
        if (context) stack[depth++] = context;
        return success;
    });
}

Result cuCtxPushCurrent_v2(Context* context) {
    return with_driver([&] {
        if (!find_context(context)) return invalid_context;
        if (depth == max_depth) return out_of_memory;
        stack[depth++] = context;
        return success;
    });
}

Result cuCtxPopCurrent_v2(Context** out) {
    return with_driver([&] {
        if (depth == 0) return invalid_context;
        if (out) *out = top();
        depth--;
        return success;
    });
}

Result cuCtxGetDevice(int* out) {
    return with_context([&](Context& context) { return answer(out, context.device); });
}

Result cuCtxSynchronize() {
    return with_context([](Context& context) { return context.synchronize(); });
}

}  // extern "C"

}  // namespace doubles
