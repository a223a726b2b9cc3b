// Stream capture, and the graphs that it makes.
#pragma once

#include <vector>

#include "context.h"
#include "grid.h"

namespace doubles {

// The launches that a stream has been given since its capture began.
struct Capture : Resource {
    const void* stream_key = nullptr;
    bool is_blocking = false;
    std::vector<Launch> launches;
};

// Null unless the stream is being captured.
Capture* find_capture(Context& context, const void* stream);

// Whether this is the legacy stream, and a stream that it would wait for is being captured.
bool is_blocked_by_capture(Context& context, const void* stream);

}  // namespace doubles
