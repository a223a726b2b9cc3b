extern "C" __global__ void newer(const int* in, int* out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }
