// y = a * x + y, with a thread for each element.

#include <stddef.h>

extern "C" __global__ void axpy(float a, const float* x, float* y, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    // Spelled out, so that the rounding does not depend on whether the compiler fuses.
    if (i < n) y[i] = fmaf(a, x[i], y[i]);
}
