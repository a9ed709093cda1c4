/* Registered buffers. Transfers take any memory, so a registration matters only to GDS. */
#include "registry.h"

/* Needs the lock. */
static CUfileError_t check_is_new(const void *base, hr_options *options)
{
    return registry_find(BUFFERS, (uintptr_t)base) == NULL
               ? use_driver(options)
               : refuse(CU_FILE_MEMORY_ALREADY_REGISTERED, "the buffer is registered already");
}

CUfileError_t cuFileBufRegister(const void *bufPtr_base, size_t length, int flags)
{
    if (bufPtr_base == NULL || length == 0) {
        return refuse(CU_FILE_INVALID_VALUE, "the buffer is NULL or empty");
    }
    (void)flags; /* They serve user-space file systems. */
    hr_options options = HR_OPTIONS_INIT;
    lock_driver();
    CUfileError_t status = check_is_new(bufPtr_base, &options);
    unlock_driver();
    if (status.err != CU_FILE_SUCCESS) {
        return status;
    }
    struct record record = {.key = (uintptr_t)bufPtr_base};
    if (hr_register((void *)bufPtr_base, length, options.override, &record.registration) < 0) {
        const hr_error *error = hr_last_error();
        if (error->kind == HR_ERROR_ARGUMENT) {
            return refuse(CU_FILE_CUDA_POINTER_RANGE_ERROR, error->message);
        }
        /* A buffer that NVIDIA's cuFile refuses still works, unregistered. */
        if (error->kind != HR_ERROR_ROUTE) {
            return refuse_as_library(CU_FILE_INTERNAL_ERROR);
        }
        record.registration = NULL;
    }
    lock_driver();
    status = check_is_new(bufPtr_base, NULL);
    if (status.err == CU_FILE_SUCCESS && !registry_add(BUFFERS, record)) {
        status = refuse(CU_FILE_INTERNAL_ERROR, "there is no memory");
    }
    unlock_driver();
    if (status.err != CU_FILE_SUCCESS) {
        hr_deregister(record.registration);
    }
    return status;
}

CUfileError_t cuFileBufDeregister(const void *bufPtr_base)
{
    lock_driver();
    struct record *record = registry_remove(BUFFERS, (uintptr_t)bufPtr_base);
    unlock_driver();
    if (record == NULL) {
        return refuse(CU_FILE_MEMORY_NOT_REGISTERED, "the buffer is not registered");
    }
    record_free(record);
    return OK;
}
