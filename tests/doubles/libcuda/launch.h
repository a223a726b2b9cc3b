// A launch that has been checked, for a stream or a graph to run.
#pragma once

#include <functional>

#include "../kernel_abi.h"
#include "context.h"

namespace doubles {

using Step = std::function<Result()>;

// The part that CUlaunchConfig, CUDA_LAUNCH_PARAMS and CUDA_KERNEL_NODE_PARAMS have in common.
struct Shape {
    Dim3 grid, block;
    unsigned shared_bytes;
};

// `function` is a CUfunction or a CUkernel, and becomes the CUfunction.
Result prepare_launch(Context& context, const void*& function, const Shape& shape, void** arguments,
                      void** extra, Step& out);

}  // namespace doubles
