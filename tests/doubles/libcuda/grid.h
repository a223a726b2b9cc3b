// Runs the host build of a kernel.
#pragma once

#include <vector>

#include "../kernel_abi.h"
#include "bytes.h"
#include "result.h"

namespace doubles {

inline constexpr unsigned max_block_threads = 1024;

// Runs every thread of a grid on the calling thread, which must hold the driver's lock.
// A fault in the kernel ends the grid and becomes the result.
Result run_grid(const HostKernel& kernel, Dim3 grid, Dim3 block, void* const* arguments);

// A launch that has been checked and has yet to run.
struct Launch {
    const HostKernel* kernel;
    Dim3 grid, block;
    Bytes values;  // of the arguments, one after the other

    Result operator()() const {
        std::vector<void*> arguments;
        const char* value = values.data();
        for (std::size_t i = 0; i < kernel->parameter_count; i++) {
            arguments.push_back(const_cast<char*>(value));
            value += kernel->parameters[i].size;
        }
        return run_grid(*kernel, grid, block, arguments.data());
    }
};

}  // namespace doubles
