#include <cuda.h>

__asm__(".section .rodata\n.balign 8\nfatbin: .incbin \"build/scale.fatbin\"\n.previous");
extern const char fatbin[] __attribute__((visibility("hidden")));

#define TRY(call)                  \
    do {                           \
        CUresult result = (call);  \
        if (result) return result; \
    } while (0)

static CUfunction kernel;

static CUresult load(void) {
    CUcontext context;
    CUmodule module;
    if (kernel) return CUDA_SUCCESS;
    TRY(cuInit(0));
    TRY(cuDevicePrimaryCtxRetain(&context, 0));
    TRY(cuCtxSetCurrent(context));
    TRY(cuModuleLoadData(&module, fatbin));
    return cuModuleGetFunction(&kernel, module, "scale");
}

/* It does not wait for the kernel. */
CUresult launch(CUdeviceptr values, unsigned count, float factor) {
    void* arguments[] = {&values, &factor};
    TRY(load());
    return cuLaunchKernel(kernel, 1, 1, 1, count, 1, 1, 0, 0, arguments, 0);
}

CUresult scale(float* values, unsigned count, float factor) {
    CUdeviceptr buffer;
    size_t bytes = count * sizeof(float);
    TRY(load());
    TRY(cuMemAlloc(&buffer, bytes));
    TRY(cuMemcpyHtoD(buffer, values, bytes));
    TRY(launch(buffer, count, factor));
    TRY(cuMemcpyDtoH(values, buffer, bytes));
    return cuMemFree(buffer);
}
