// Libraries: code that is loaded once for all contexts, and the kernels in it.
#pragma once

#include "context.h"

namespace doubles {

// The CUfunction that a CUkernel stands for in this context.
Result function_of_kernel(Context& context, const void* kernel, const void** out);

}  // namespace doubles
