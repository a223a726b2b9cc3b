// Gathers rows of a row-major field into a send buffer, with a thread for each of its n elements.

#include <stddef.h>

extern "C" __global__ void halo_pack(const float* field, size_t width, const unsigned* rows,
                                     float* send, size_t n) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < n) send[i] = field[rows[i / width] * width + i % width];
}
