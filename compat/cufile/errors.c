/* Turns Headrace's errors into cuFile's. */
#include <errno.h>
#include <stdio.h>

#include "front.h"

static void explain(const char *cause)
{
    if (getenv("HEADRACE_RUN_VERBOSE") != NULL) {
        fprintf(stderr, "headrace: a call to cuFile failed: %s\n", cause);
    }
}

CUfileError_t refuse(CUfileOpError code, const char *cause)
{
    explain(cause);
    return (CUfileError_t){code, CUDA_SUCCESS};
}

static CUresult cuda_error(int code)
{
    if (code == -ENOMEM) {
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return code == -ENODEV ? CUDA_ERROR_NO_DEVICE : CUDA_ERROR_UNKNOWN;
}

CUfileError_t refuse_as_library(CUfileOpError for_system)
{
    const hr_error *error = hr_last_error();
    explain(error->message);
    switch (error->kind) {
    case HR_ERROR_GPU:
        return (CUfileError_t){CU_FILE_CUDA_DRIVER_ERROR, cuda_error(error->code)};
    case HR_ERROR_ROUTE:
        return (CUfileError_t){CU_FILE_IO_NOT_SUPPORTED, CUDA_SUCCESS};
    case HR_ERROR_ARGUMENT:
        return (CUfileError_t){CU_FILE_INVALID_VALUE, CUDA_SUCCESS};
    default:
        return (CUfileError_t){for_system, CUDA_SUCCESS};
    }
}

ssize_t transfer_failure(void)
{
    const hr_error *error = hr_last_error();
    CUfileOpError code = refuse_as_library(CU_FILE_INTERNAL_ERROR).err;
    if (error->kind == HR_ERROR_SYSTEM) {
        errno = -error->code;
        return -1;
    }
    /* Everything else about its arguments has been checked before. */
    return -(ssize_t)(code == CU_FILE_INVALID_VALUE ? CU_FILE_CUDA_POINTER_RANGE_ERROR : code);
}
