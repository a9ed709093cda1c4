#include "cufile/handle.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/pages.h"
#include "cufile/evidence.h"
#include "cufile/log_file.h"
#include "cufile/platform.h"
#include "cufile/registry.h"
#include "cufile/session.h"
#include "storage/local_io.h"

/* The commonest refusal in a container, and one for which cuFile's own code is misleading. */
static int add_udev_advice(const struct hr_local *file, int rc)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/run/udev/data", hr_system_root());
    if (access(path, F_OK) == 0 || hr_file_system_of(file->fd).kind != HR_FS_OTHER) {
        return rc;
    }
    struct hr_saved_error refusal;
    hr_error_save(&refusal);
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                   "%s; it identifies disks through /run/udev, which is missing here",
                   refusal.cause);
}

static int register_file(struct hr_cufile_handle *handle, const struct hr_context *context)
{
    struct hr_cufile_scope scope;
    int rc = hr_cufile_enter(context, &scope);
    if (rc < 0) {
        return rc;
    }
    /* cuFile's compatibility mode also serves files that have no O_DIRECT. */
    int refusal;
    bool is_direct = hr_local_enable_direct(handle->file, &refusal) != 0;
    CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD};
    description.handle.fd = is_direct ? handle->file->direct_fd : handle->file->fd;
    CUfileHandle_t registered = NULL;
    char complaint[160];
    hr_cufile_log_begin();
    CUfileOpError result = hr_cufile.cuFileHandleRegister(&registered, &description).err;
    hr_cufile_log_end(complaint, sizeof complaint);
    hr_cufile_leave(&scope);
    if (result == CU_FILE_SUCCESS) {
        handle->registered = registered;
        return 0;
    }
    rc = hr_cufile_fail("refused the file", (int)result, complaint);
    bool is_vague = result == CU_FILE_HANDLE_NOT_REGISTERED || result == CU_FILE_INTERNAL_ERROR;
    return is_vague ? add_udev_advice(handle->file, rc) : rc;
}

int hr_cufile_attach(struct hr_cufile_handle *_Atomic *place, struct hr_local *file,
                     const struct hr_context *context)
{
    struct hr_cufile_handle *handle = atomic_load(place);
    if (handle == NULL) {
        struct hr_cufile_handle *fresh = malloc(sizeof *fresh);
        if (fresh == NULL) {
            return hr_fail_no_memory();
        }
        *fresh = (struct hr_cufile_handle){.file = file, .lock = PTHREAD_MUTEX_INITIALIZER};
        if (atomic_compare_exchange_strong(place, &handle, fresh)) {
            handle = fresh;
        } else {
            free(fresh);
        }
    }
    pthread_mutex_lock(&handle->lock);
    int rc = handle->registered != NULL ? 0 : register_file(handle, context);
    pthread_mutex_unlock(&handle->lock);
    return rc;
}

void hr_cufile_detach(struct hr_cufile_handle *handle)
{
    struct hr_cufile_scope scope;
    if (handle != NULL && handle->registered != NULL && hr_cufile_try_enter(&scope)) {
        hr_cufile.cuFileHandleDeregister(handle->registered);
        hr_cufile_leave(&scope);
    }
    free(handle);
}

/* A failure is -1 with errno, or a negated code, and either may be cuFile's or the system's. */
static int fail_call(enum hr_direction direction, ssize_t result, int errnum)
{
    int code = result == -1 ? abs(errnum) : (int)-result;
    hr_cufile_log_flush();
    if (code > 0 && code < CUFILEOP_BASE_ERR) {
        return hr_fail(HR_ERROR_SYSTEM, code, "%s, in cuFile", hr_errno_text(code));
    }
    return hr_cufile_fail(direction == HR_READ ? "failed to read" : "failed to write",
                          code != 0 ? code : CU_FILE_IO_ERROR, "");
}

/* One call. Returns the bytes that it moved, which are none after an interruption, or an error. */
static ssize_t call_once(struct hr_cufile_handle *handle, enum hr_direction direction,
                         const struct hr_registry_loan *loan, const char *memory, uint64_t offset)
{
    /* cuFile writes part of a block by reading it first, so that must not meet another write. */
    bool whole_blocks = (offset | loan->size) % hr_page_size() == 0;
    hr_local_begin_exclusion(handle->file, direction, whole_blocks);
    hr_evidence_call_started(direction);
    off_t displacement = memory - loan->base;
    errno = 0;
    ssize_t moved = direction == HR_READ
                        ? hr_cufile.cuFileRead(handle->registered, loan->base, loan->size,
                                               (off_t)offset, displacement)
                        : hr_cufile.cuFileWrite(handle->registered, loan->base, loan->size,
                                                (off_t)offset, displacement);
    int errnum = errno;
    hr_evidence_call_ended(direction, moved > 0 ? (uint64_t)moved : 0);
    hr_local_end_exclusion(handle->file, direction);
    hr_cufile_note_io(direction == HR_READ ? HR_CUFILE_IO_READ : HR_CUFILE_IO_WRITE);
    if (moved == -1 && errnum == EINTR) {
        return 0;
    }
    if (moved < 0 || (size_t)moved > loan->size) {
        return fail_call(direction, moved < 0 ? moved : 0, errnum);
    }
    return moved > 0 ? moved : hr_local_fail_to_move(direction, offset);
}

int hr_cufile_move(struct hr_cufile_handle *handle, const struct hr_context *context,
                   enum hr_direction direction, const struct hr_operation *operation,
                   struct hr_cufile_work *work)
{
    struct hr_cufile_scope scope;
    int rc = hr_cufile_enter(context, &scope);
    if (rc < 0) {
        return rc;
    }
    for (size_t done = 0; done < operation->length;) {
        struct hr_registry_loan loan;
        char *memory = operation->memory + done;
        ssize_t moved = hr_registry_borrow(memory, operation->length - done, &loan);
        if (moved == 0) {
            moved = call_once(handle, direction, &loan, memory, operation->offset + done);
        }
        hr_registry_return(&loan);
        if (moved < 0) {
            rc = (int)moved;
            break;
        }
        work->calls += moved > 0;
        work->call_bytes += (size_t)moved;
        work->registered_bytes += loan.registration != NULL ? (size_t)moved : 0;
        done += (size_t)moved;
    }
    hr_cufile_leave(&scope);
    return rc;
}

void hr_cufile_set_aside(struct hr_cufile_handle *handle, enum hr_direction direction,
                         const char *cause)
{
    pthread_mutex_lock(&handle->lock);
    if (handle->aside[direction] == NULL) {
        snprintf(handle->aside_text[direction], HR_REASON_MAX, "%.*s", HR_REASON_MAX - 1, cause);
        handle->aside[direction] = handle->aside_text[direction];
    }
    pthread_mutex_unlock(&handle->lock);
}

const char *hr_cufile_why_set_aside(const struct hr_cufile_handle *handle,
                                    enum hr_direction direction)
{
    return handle != NULL ? handle->aside[direction] : NULL;
}
