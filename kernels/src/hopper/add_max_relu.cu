// out = max(a + b, c, 0), the inner step of sequence alignment, with a thread for each element.

#include <stddef.h>

extern "C" __global__ void add_max_relu(const int* a, const int* b, const int* c, int* out,
                                        size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i >= n) return;
#if __CUDA_ARCH__ >= 900
    // One of the DPX instructions, which came with Hopper.
    out[i] = __viaddmax_s32_relu(a[i], b[i], c[i]);
#else
    // The sum wraps, as it does in PTX.
    out[i] = max(max(int(unsigned(a[i]) + unsigned(b[i])), c[i]), 0);
#endif
}
