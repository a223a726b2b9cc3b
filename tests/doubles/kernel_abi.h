// The contract between the libcuda double, which schedules threads, and a library of kernels
// compiled as host code. The library exports a `HostKernel` named `double_kernel_NAME` per kernel.
#pragma once

#include <cstddef>
#include <cstdint>

namespace doubles {

inline constexpr unsigned warp_size = 32;

struct Dim3 {
    unsigned x, y, z;
};

// Where the running thread is in its grid.
struct Position {
    Dim3 thread, block, block_size, grid_size;
};

// What a thread can ask of the GPU. Other threads run during any of these calls.
struct Intrinsics {
    void (*sync_block)();
    // Waits for the lanes in `mask`, then returns the value that lane `source` brought.
    std::uint64_t (*exchange)(unsigned mask, std::uint64_t value, unsigned source);
    void (*trap)();
};

struct Parameter {
    std::size_t size;
    bool is_pointer;
};

struct HostKernel {
    std::size_t parameter_count;
    const Parameter* parameters;
    void (*run_thread)(const Intrinsics&, const Position&, void* const* arguments);
};

}  // namespace doubles
