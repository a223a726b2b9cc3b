// Each kernel runs as one block of 64 threads, and `sound` shows what all should write.

extern "C" __global__ void sound(const int* in, int* out) { out[threadIdx.x] = 2 * in[threadIdx.x]; }

extern "C" __global__ void wrong_value(const int* in, int* out) {
    out[threadIdx.x] = 2 * in[threadIdx.x] + (threadIdx.x == 37);
}

extern "C" __global__ void hang(const int* in, int*) {
    while (*(const volatile int*)in) {}
}

// The rest give the right values on most GPUs, so only the sanitizer finds them.

extern "C" __global__ void out_of_bounds(const int* in, int* out) {
    out[threadIdx.x] = 2 * in[threadIdx.x];
    if (threadIdx.x == 63) out[64] = 1;
}

extern "C" __global__ void race(const int* in, int* out) {
    __shared__ volatile int last;
    last = threadIdx.x;
    out[threadIdx.x] = 2 * in[threadIdx.x] + (last < 0);
}

extern "C" __global__ void uninitialized(const int* in, int* out) {
    int before = ((volatile int*)out)[threadIdx.x];
    out[threadIdx.x] = 2 * in[threadIdx.x] + (before == 0x5eed5eed);
}

// Thread 16 waits on a mask that it is not in.
extern "C" __global__ void barrier(const int* in, int* out) {
    if (threadIdx.x <= 16) __syncwarp(0xffff);
    out[threadIdx.x] = 2 * in[threadIdx.x];
}
