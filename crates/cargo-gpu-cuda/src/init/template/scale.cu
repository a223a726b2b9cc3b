// Multiplies each of the n values by a factor, with a thread for each.
extern "C" __global__ void scale(float* values, float factor, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] *= factor;
}
