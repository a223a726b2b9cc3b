// CUresult, as far as the double uses it.
#pragma once

namespace doubles {

enum class Result {
    success = 0,
    invalid_value = 1,
    out_of_memory = 2,
    not_initialized = 3,
    deinitialized = 4,
    stub_library = 34,
    no_device = 100,
    invalid_device = 101,
    invalid_image = 200,
    invalid_context = 201,
    no_binary_for_gpu = 209,
    unsupported_ptx_version = 222,
    jit_compilation_disabled = 223,
    file_not_found = 301,
    invalid_handle = 400,
    illegal_state = 401,
    not_found = 500,
    not_ready = 600,
    illegal_address = 700,
    launch_out_of_resources = 701,
    context_is_destroyed = 709,
    launch_failed = 719,
    not_permitted = 800,
    not_supported = 801,
    stream_capture_unsupported = 900,
    stream_capture_implicit = 906,
    graph_exec_update_failure = 910,
};
using enum Result;

// Fills a caller's output parameter.
template <class T, class Value>
Result answer(T* out, const Value& value) {
    if (!out) return invalid_value;
    *out = value;
    return success;
}

}  // namespace doubles
