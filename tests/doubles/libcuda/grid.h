// Runs the host build of a kernel.
#pragma once

#include "../kernel_abi.h"
#include "result.h"

namespace doubles {

inline constexpr unsigned max_block_threads = 1024;

// Runs every thread of a grid on the calling thread, which must hold the driver's lock.
// A fault in the kernel ends the grid and becomes the result.
Result run_grid(const HostKernel& kernel, Dim3 grid, Dim3 block, void* const* arguments);

}  // namespace doubles
