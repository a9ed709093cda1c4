/* The CUDA driver, found at run time so that one build works with or without it. */
#ifndef HR_GPU_DRIVER_H
#define HR_GPU_DRIVER_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

/* cuda.h renames some of these to their current versions, and the lookup follows it. */
#define HR_DRIVER_FUNCTIONS(X)                                                                     \
    X(cuInit)                                                                                      \
    X(cuDriverGetVersion)                                                                          \
    X(cuGetErrorName)                                                                              \
    X(cuGetErrorString)                                                                            \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceGetUuid_v2)                                                                          \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetId)                                                                                  \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuPointerGetAttributes)                                                                      \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemPoolCreate)                                                                             \
    X(cuMemPoolTrimTo)                                                                             \
    X(cuMemAllocFromPoolAsync)                                                                     \
    X(cuMemFreeAsync)                                                                              \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleGetFunction)                                                                         \
    X(cuLaunchKernel)                                                                              \
    X(cuMemcpyHtoDAsync)                                                                           \
    X(cuMemcpyDtoHAsync)                                                                           \
    X(cuMemcpyAsync)                                                                               \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamBatchMemOp)                                                                          \
    X(cuStreamGetId)                                                                               \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamSynchronize)                                                                         \
    X(cuEventCreate)                                                                               \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)

struct hr_driver {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the second use is a declarator. */
#define HR_DECLARE(name) __typeof__(name) *name;
    HR_DRIVER_FUNCTIONS(HR_DECLARE)
#undef HR_DECLARE
};

/* Filled once either of the next two functions has succeeded. */
extern struct hr_driver hr_cuda;

/* Whether the program has loaded a driver that we may call. Loads and initialises nothing. */
bool hr_driver_is_present(void);

/* Loads and initialises the driver, or says why it cannot. */
int hr_driver_start(void);

/* Notes that CUDA is initialised, which makes it unusable in any child forked from now on. */
void hr_driver_note_initialised(void);

/* Such as "CUDA_ERROR_OUT_OF_MEMORY"; static. */
const char *hr_cuda_error_name(CUresult result);

/* Turns a failure of the named driver call into an error, and success into 0. */
int hr_cuda_check(const char *call, CUresult result);
#define HR_CUDA(function, ...) hr_cuda_check(#function, hr_cuda.function(__VA_ARGS__))

/* With unified addressing, every pointer is also a device pointer. */
static inline CUdeviceptr hr_device_pointer(const void *address)
{
    return (CUdeviceptr)(uintptr_t)address;
}

#endif
