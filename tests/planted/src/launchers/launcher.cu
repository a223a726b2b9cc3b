// A host launcher, as a static library has them. Only a real driver can run it.

__global__ void doubled(const int* in, int* out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }

extern "C" int launch_doubled(const int* in, int* out) {
    doubled<<<1, 64>>>(in, out);
    return cudaDeviceSynchronize();
}
