/* The few calls of the CUDA runtime that the examples make, on the driver's double. */
#include <stddef.h>
#include <string.h>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "double/control.h"

cudaError_t cudaSetDevice(int device)
{
    CUcontext context = NULL;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, device);
    return (cudaError_t)cuCtxSetCurrent(context);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream)
{
    return (cudaError_t)cuStreamCreate(stream, CU_STREAM_DEFAULT);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return (cudaError_t)cuStreamSynchronize(stream);
}

cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
    (void)kind;
    CUresult result = cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, NULL);
    return (cudaError_t)(result != CUDA_SUCCESS ? result : cuStreamSynchronize(NULL));
}

cudaError_t cudaMemsetAsync(void *memory, int byte, size_t size, cudaStream_t stream)
{
    cudaError_t result = cudaStreamSynchronize(stream);
    memset(double_bytes_at(memory), byte, size);
    return result;
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
    struct double_counters counters;
    double_count(&counters);
    *total = SIZE_MAX / 2;
    *available = *total - counters.device_bytes;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return cudaSuccess;
}

const char *cudaGetErrorString(cudaError_t error)
{
    const char *name = NULL;
    cuGetErrorName((CUresult)error, &name);
    return name != NULL ? name : "an unknown error";
}
