/* A handle is a descriptor and a serial number, so that a stale one is never taken for a new one.
 */
#include "registry.h"

#define DESCRIPTOR_BITS 32

static uint32_t last_serial;

static uintptr_t descriptor_of(CUfileHandle_t handle)
{
    return (uint32_t)(uintptr_t)handle;
}

/* Needs the lock. */
static struct record *find_record(CUfileHandle_t handle)
{
    struct record *record = registry_find(FILES, descriptor_of(handle));
    return record != NULL && record->detail == (uintptr_t)handle ? record : NULL;
}

/* Needs the lock. */
static CUfileError_t add_file(const struct open_file *opened, CUfileHandle_t *handle)
{
    int fd = opened->fd;
    if (registry_find(FILES, fd) != NULL) {
        return refuse(CU_FILE_HANDLE_ALREADY_REGISTERED, "the descriptor is registered already");
    }
    last_serial = (last_serial % INT32_MAX) + 1;
    uint64_t value = (uint64_t)last_serial << DESCRIPTOR_BITS | (uint32_t)fd;
    if (!registry_add(FILES, (struct record){.key = fd, .detail = value, .opened = *opened})) {
        return refuse(CU_FILE_INTERNAL_ERROR, "there is no memory");
    }
    *handle = (CUfileHandle_t)(uintptr_t)value;
    return OK;
}

CUfileError_t cuFileHandleRegister(CUfileHandle_t *fh, CUfileDescr_t *descr)
{
    if (fh == NULL || descr == NULL) {
        return refuse(CU_FILE_INVALID_VALUE, "the handle or its description is NULL");
    }
    if (descr->type != CU_FILE_HANDLE_TYPE_OPAQUE_FD) {
        return refuse(descr->type == CU_FILE_HANDLE_TYPE_USERSPACE_FS ? CU_FILE_IO_NOT_SUPPORTED
                                                                      : CU_FILE_INVALID_VALUE,
                      "only a descriptor can be registered");
    }
    struct open_file opened;
    CUfileError_t status = open_file(descr->handle.fd, &opened);
    lock_driver();
    status = status.err != CU_FILE_SUCCESS ? status : use_driver(NULL);
    status = status.err != CU_FILE_SUCCESS ? status : add_file(&opened, fh);
    unlock_driver();
    if (status.err != CU_FILE_SUCCESS) {
        close_file(&opened);
    }
    return status;
}

void cuFileHandleDeregister(CUfileHandle_t fh)
{
    lock_driver();
    struct record *record =
        find_record(fh) != NULL ? registry_remove(FILES, descriptor_of(fh)) : NULL;
    unlock_driver();
    close_unlocked_files();
    record_free(record);
}

CUfileError_t find_file(CUfileHandle_t handle, hr_file **file, hr_options *options)
{
    lock_driver();
    const struct record *record = find_record(handle);
    *file = record != NULL ? hr_file_retain(record->opened.file) : NULL;
    CUfileError_t status =
        record != NULL ? use_driver(options)
                       : refuse(CU_FILE_HANDLE_NOT_REGISTERED, "the handle is not registered");
    unlock_driver();
    return status;
}
