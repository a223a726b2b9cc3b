// For each row of logits, its log-softmax at one token. The softmax itself is never stored.
//
// A block of whole warps handles one row.

#include <math.h>
#include <stddef.h>

constexpr unsigned warp_lanes = 32;
constexpr unsigned max_block_warps = 32;

// Combines the values of all threads of the block, and gives each thread the result.
template <class Combine>
static __device__ float block_reduce(float value, Combine combine) {
    __shared__ float of_warp[max_block_warps];

    for (int distance = warp_lanes / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
    }
    if (threadIdx.x % warp_lanes == 0) of_warp[threadIdx.x / warp_lanes] = value;
    __syncthreads();

    value = of_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / warp_lanes; warp++) {
        value = combine(value, of_warp[warp]);
    }
    // A later call may write `of_warp` again.
    __syncthreads();
    return value;
}

extern "C" __global__ void fused_logp(const float* logits, size_t vocab, const unsigned* tokens,
                                      float* logp) {
    const float* row = logits + blockIdx.x * vocab;

    float peak = -INFINITY;
    for (size_t i = threadIdx.x; i < vocab; i += blockDim.x) peak = fmaxf(peak, row[i]);
    peak = block_reduce(peak, [](float a, float b) { return fmaxf(a, b); });

    // expf overflows above 88. With the peak taken off, no term is above 1.
    float sum = 0.0f;
    for (size_t i = threadIdx.x; i < vocab; i += blockDim.x) sum += expf(row[i] - peak);
    sum = block_reduce(sum, [](float a, float b) { return a + b; });

    // The peak goes first: added to a large one, the logarithm would be rounded away.
    if (threadIdx.x == 0) logp[blockIdx.x] = (row[tokens[blockIdx.x]] - peak) - logf(sum);
}
