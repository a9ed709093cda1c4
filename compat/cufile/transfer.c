/* One read or write, for the blocking calls, batches and streams alike. */
#include <dlfcn.h>
#include <errno.h>
#include <sys/uio.h>

#include "front.h"

static void *_Atomic module_failing_short_reads;

static void *module_of(const void *code)
{
    Dl_info found;
    return dladdr(code, &found) != 0 ? found.dli_fbase : NULL;
}

void fail_short_reads_for(const void *code)
{
    module_failing_short_reads = module_of(code);
}

static bool fails_short_reads(const void *code)
{
    return module_failing_short_reads != NULL && module_failing_short_reads == module_of(code);
}

/* The caller closes `*file`. */
static ssize_t accept_operation(const struct operation *operation, hr_file **file,
                                hr_options *options)
{
    /* A program's destructors may still wait for it. */
    options->flags |= HR_NO_CANCEL_AT_EXIT;
    const char *fault = NULL;
    if (operation->opcode != CUFILE_READ && operation->opcode != CUFILE_WRITE) {
        fault = "the opcode is unknown";
    } else if (operation->base == NULL) {
        fault = "the buffer is NULL";
    } else if (operation->file_offset < 0 || operation->buffer_offset < 0) {
        fault = "an offset is negative";
    } else if (operation->size > (size_t)(INT64_MAX - operation->file_offset)) {
        fault = "the size is too large";
    }
    CUfileError_t status = fault != NULL ? refuse(CU_FILE_INVALID_VALUE, fault)
                                         : find_file(operation->handle, file, options);
    return -(ssize_t)status.err;
}

/* Closing may change the thread's error, and errno. */
static ssize_t close_and_return(hr_file *file, ssize_t result)
{
    int saved = errno;
    hr_close(file);
    errno = saved;
    return result;
}

ssize_t run_operation(const struct operation *operation)
{
    hr_file *file = NULL;
    hr_options options = HR_OPTIONS_INIT;
    ssize_t refusal = accept_operation(operation, &file, &options);
    if (refusal < 0) {
        return refusal;
    }
    char *buffer = operation->base + operation->buffer_offset;
    hr_report report = HR_REPORT_INIT;
    int rc =
        operation->opcode == CUFILE_READ
            ? hr_read(file, buffer, operation->size, operation->file_offset, &options, &report)
            : hr_write(file, buffer, operation->size, operation->file_offset, &options, &report);
    return close_and_return(file, rc < 0 ? transfer_failure() : (ssize_t)report.nbytes);
}

ssize_t submit_operation(const struct operation *operation, const hr_ranges *ranges,
                         const hr_options *how, hr_request **request)
{
    hr_file *file = NULL;
    hr_options options = *how;
    ssize_t refusal = accept_operation(operation, &file, &options);
    if (refusal < 0) {
        return refusal;
    }
    char *buffer = operation->base + operation->buffer_offset;
    size_t size = operation->size;
    uint64_t offset = operation->file_offset;
    int rc;
    if (operation->opcode == CUFILE_READ) {
        rc = ranges != NULL ? hr_submit_read_ranges(file, buffer, size, ranges, &options, request)
                            : hr_submit_read(file, buffer, size, offset, &options, request);
    } else {
        rc = ranges != NULL ? hr_submit_write_ranges(file, buffer, size, ranges, &options, request)
                            : hr_submit_write(file, buffer, size, offset, &options, request);
    }
    return close_and_return(file, rc < 0 ? transfer_failure() : 0);
}

ssize_t cuFileRead(CUfileHandle_t fh, void *bufPtr_base, size_t size, off_t file_offset,
                   off_t bufPtr_offset)
{
    ssize_t count = run_operation(
        &(struct operation){fh, CUFILE_READ, bufPtr_base, size, file_offset, bufPtr_offset});
    if (count >= 0 && (size_t)count < size && fails_short_reads(__builtin_return_address(0))) {
        refuse(CU_FILE_INVALID_VALUE, "KvikIO's read runs past the end of the file");
        errno = ENODATA;
        return -1;
    }
    return count;
}

ssize_t cuFileWrite(CUfileHandle_t fh, const void *bufPtr_base, size_t size, off_t file_offset,
                    off_t bufPtr_offset)
{
    return run_operation(&(struct operation){fh, CUFILE_WRITE, (char *)bufPtr_base, size,
                                             file_offset, bufPtr_offset});
}

/* cuFile's vectors have the layout of POSIX's. */
static ssize_t run_vectors(struct operation operation, const struct iovec *vectors, size_t count,
                           unsigned flags)
{
    if (vectors == NULL || flags != 0) {
        return -(ssize_t)refuse(CU_FILE_INVALID_VALUE, "the vectors are NULL or have flags").err;
    }
    ssize_t total = 0;
    for (size_t i = 0; i < count; i++) {
        operation.base = vectors[i].iov_base;
        operation.size = vectors[i].iov_len;
        ssize_t moved = operation.size > 0 ? run_operation(&operation) : 0;
        if (moved < 0) {
            return moved;
        }
        total += moved;
        operation.file_offset += moved;
        if ((size_t)moved < operation.size) {
            break;
        }
    }
    return total;
}

ssize_t read_vectors(CUfileHandle_t handle, const struct iovec *vectors, size_t count, off_t offset,
                     unsigned flags) EXPORTED_AS(cuFileReadv);
ssize_t read_vectors(CUfileHandle_t handle, const struct iovec *vectors, size_t count, off_t offset,
                     unsigned flags)
{
    struct operation first = {.handle = handle, .opcode = CUFILE_READ, .file_offset = offset};
    return run_vectors(first, vectors, count, flags);
}

ssize_t write_vectors(CUfileHandle_t handle, const struct iovec *vectors, size_t count,
                      off_t offset, unsigned flags) EXPORTED_AS(cuFileWritev);
ssize_t write_vectors(CUfileHandle_t handle, const struct iovec *vectors, size_t count,
                      off_t offset, unsigned flags)
{
    struct operation first = {.handle = handle, .opcode = CUFILE_WRITE, .file_offset = offset};
    return run_vectors(first, vectors, count, flags);
}
