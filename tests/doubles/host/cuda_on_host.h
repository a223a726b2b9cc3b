// Lets ordinary CUDA kernels compile as host C++, for the libcuda double to run.
//
// Include this, then the kernels' sources, then write DOUBLE_KERNEL(name) for each kernel, all in
// one translation unit. Only one thread runs at a time and it is never preempted, so atomics are
// plain updates, and a static variable serves as a block's shared memory.
#pragma once

#include <float.h>
#include <limits.h>
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "../kernel_abi.h"

// Hidden, so that a kernel named like a function of another library is still the one that runs.
#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __host__
#define __constant__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

// Without CUDA's alignment: an allocation is aligned only as far as its size is.
struct float2 { float x, y; };
struct float4 { float x, y, z, w; };
inline float2 make_float2(float x, float y) { return {x, y}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

using uint3 = doubles::Dim3;
using dim3 = doubles::Dim3;

static uint3 threadIdx, blockIdx;
static dim3 blockDim, gridDim;
static constexpr int warpSize = doubles::warp_size;

namespace doubles {
namespace {

const Intrinsics* gpu;

// Puts `threadIdx` back after a call that lets other threads run.
struct KeepThreadIndex {
    Dim3 saved = threadIdx;
    ~KeepThreadIndex() { threadIdx = saved; }
};

inline unsigned lane() {
    return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % warp_size;
}

template <class T>
T exchange(unsigned mask, T value, unsigned source) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    KeepThreadIndex keep;
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = gpu->exchange(mask, bits, source);
    memcpy(&value, &bits, sizeof value);
    return value;
}

template <class T>
T load_argument(const void* bytes) {
    T value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

template <auto kernel, class Signature = decltype(kernel)>
struct Binding;

template <auto kernel, class... Args>
struct Binding<kernel, void (*)(Args...)> {
    // The last element keeps the array from being empty.
    static constexpr Parameter parameters[] = {{sizeof(Args), std::is_pointer_v<Args>}..., {}};

    static void run_thread(const Intrinsics& intrinsics, const Position& at, void* const* values) {
        gpu = &intrinsics;
        threadIdx = at.thread;
        blockIdx = at.block;
        blockDim = at.block_size;
        gridDim = at.grid_size;
        [&]<size_t... index>(std::index_sequence<index...>) {
            kernel(load_argument<Args>(values[index])...);
        }(std::index_sequence_for<Args...>{});
    }

    static constexpr HostKernel host_kernel{sizeof...(Args), parameters, run_thread};
};

}  // namespace
}  // namespace doubles

#define DOUBLE_KERNEL(name)                                     \
    extern "C" const doubles::HostKernel double_kernel_##name = \
        doubles::Binding<&name>::host_kernel;

// Synchronisation

static inline void __syncthreads() {
    doubles::KeepThreadIndex keep;
    doubles::gpu->sync_block();
}

static inline void __syncwarp(unsigned mask = ~0u) { doubles::exchange(mask, 0, doubles::lane()); }
static inline void __threadfence() {}
static inline void __trap() { doubles::gpu->trap(); }

// Shuffles. `width` splits a warp into segments; a source out of reach gives the caller's value.

template <class T>
static T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
    unsigned first = doubles::lane() & ~(width - 1);
    return doubles::exchange(mask, value, first + (source & (width - 1)));
}

template <class T>
static T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = doubles::lane();
    return doubles::exchange(mask, value, delta < width - lane % width ? lane + delta : lane);
}

template <class T>
static T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = warpSize) {
    unsigned lane = doubles::lane();
    return doubles::exchange(mask, value, delta <= lane % width ? lane - delta : lane);
}

// Unlike the others, this one may read from an earlier segment.
template <class T>
static T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int width = warpSize) {
    unsigned lane = doubles::lane(), source = lane ^ lane_mask;
    return doubles::exchange(mask, value, source / width <= lane / width ? source : lane);
}

// Math, beyond what <math.h> has

template <class A, class B>
    requires std::is_arithmetic_v<A> && std::is_arithmetic_v<B>
std::common_type_t<A, B> min(A a, B b) {
    using T = std::common_type_t<A, B>;
    return T(a) < T(b) || b != b ? T(a) : T(b);  // like fmin, it passes over a NaN
}

template <class A, class B>
    requires std::is_arithmetic_v<A> && std::is_arithmetic_v<B>
std::common_type_t<A, B> max(A a, B b) {
    using T = std::common_type_t<A, B>;
    return T(a) > T(b) || b != b ? T(a) : T(b);
}

// Macros, because glibc declares these names and does not export them.
#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __sinf(x) sinf(x)
#define __cosf(x) cosf(x)
#define __powf(x, y) powf(x, y)
#define rsqrtf(x) (1.0f / sqrtf(x))
inline float __fdividef(float x, float y) { return x / y; }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }

// Memory

template <class T>
T __ldg(const T* address) {
    return *address;
}

template <class T>
T atomicExch(T* address, std::type_identity_t<T> value) {
    return std::exchange(*address, value);
}

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
    return atomicExch(address, *address + value);
}

template <class T>
T atomicMin(T* address, std::type_identity_t<T> value) {
    return atomicExch(address, min(*address, value));
}

template <class T>
T atomicMax(T* address, std::type_identity_t<T> value) {
    return atomicExch(address, max(*address, value));
}

template <class T>
T atomicCAS(T* address, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
    return atomicExch(address, *address == expected ? value : *address);
}
