// What a launch needs to know of loaded modules.
#pragma once

namespace doubles {

struct Context;

// The name of the kernel behind a CUfunction; null if the context has no such function.
const char* function_name(Context& context, const void* function);

}  // namespace doubles
