/* Reads and writes in a stream's order. */
#include <dlfcn.h>
#include <pthread.h>

#include "registry.h"

#define ALL_FIXED                                                                                  \
    (CU_FILE_STREAM_FIXED_BUF_OFFSET | CU_FILE_STREAM_FIXED_FILE_OFFSET |                          \
     CU_FILE_STREAM_FIXED_FILE_SIZE)

static struct {
    __typeof__(cuStreamIsCapturing) *is_capturing;
    __typeof__(cuStreamSynchronize) *synchronise;
    __typeof__(cuThreadExchangeStreamCaptureMode) *exchange_mode;
} cuda;

static void load_cuda(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (library != NULL) {
        *(void **)&cuda.is_capturing = dlsym(library, "cuStreamIsCapturing");
        *(void **)&cuda.synchronise = dlsym(library, "cuStreamSynchronize");
        *(void **)&cuda.exchange_mode = dlsym(library, "cuThreadExchangeStreamCaptureMode");
    }
}

/* In the usual mode, the wait would spoil a graph that another thread is capturing. */
static CUresult synchronise(CUstream stream)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    CUresult result = cuda.exchange_mode(&mode);
    if (result == CUDA_SUCCESS) {
        result = cuda.synchronise(stream);
        cuda.exchange_mode(&mode);
    }
    return result;
}

static bool has_fixed_values(CUstream stream)
{
    lock_driver();
    const struct record *record = registry_find(STREAMS, (uintptr_t)stream);
    bool is_fixed = record != NULL && (record->detail & ALL_FIXED) == ALL_FIXED;
    unlock_driver();
    return is_fixed;
}

/* The stream's earlier work may set the size and the offsets, which Headrace needs at the submit.
 */
static CUfileError_t await_values(CUstream stream)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_cuda);
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result =
        cuda.is_capturing != NULL && cuda.synchronise != NULL && cuda.exchange_mode != NULL
            ? cuda.is_capturing(stream, &capture)
            : CUDA_ERROR_NO_DEVICE;
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        return refuse(CU_FILE_ASYNC_NOT_SUPPORTED, "the stream is capturing a graph");
    }
    if (result == CUDA_SUCCESS && !has_fixed_values(stream)) {
        result = synchronise(stream);
    }
    CUfileError_t status =
        result == CUDA_SUCCESS ? OK : refuse(CU_FILE_CUDA_DRIVER_ERROR, "CUDA refuses the stream");
    status.cu_err = result;
    return status;
}

static void store_result(void *result, int status, uint64_t nbytes)
{
    *(ssize_t *)result = status < 0 ? transfer_failure() : (ssize_t)nbytes;
}

static CUfileError_t enqueue(struct operation operation, const size_t *size,
                             const off_t *file_offset, const off_t *buffer_offset, ssize_t *result,
                             CUstream stream)
{
    if (size == NULL || file_offset == NULL || buffer_offset == NULL || result == NULL) {
        return refuse(CU_FILE_INVALID_VALUE, "the place of a size, offset or result is NULL");
    }
    CUfileError_t status = await_values(stream);
    if (status.err != CU_FILE_SUCCESS) {
        return status;
    }
    operation.size = *size;
    operation.file_offset = *file_offset;
    operation.buffer_offset = *buffer_offset;
    hr_options how = HR_OPTIONS_INIT;
    how.stream = stream;
    how.flags = HR_STREAM_ORDERED;
    how.on_outcome = store_result;
    how.user_data = result;
    /* cuFile makes the call a blocking one if it has no stream. */
    ssize_t returned =
        stream != NULL ? submit_operation(&operation, NULL, &how, NULL) : run_operation(&operation);
    /* Earlier work on the stream may yet store to the same place. */
    if (stream != NULL && returned == -1) {
        synchronise(stream);
    }
    if (stream == NULL || returned < 0) {
        *result = returned;
    }
    /* A file's error belongs in the result alone. */
    return returned < -1 ? (CUfileError_t){(CUfileOpError)-returned, CUDA_SUCCESS} : OK;
}

CUfileError_t cuFileReadAsync(CUfileHandle_t fh, void *bufPtr_base, size_t *size_p,
                              off_t *file_offset_p, off_t *bufPtr_offset_p, ssize_t *bytes_read_p,
                              CUstream stream)
{
    struct operation operation = {.handle = fh, .opcode = CUFILE_READ, .base = bufPtr_base};
    return enqueue(operation, size_p, file_offset_p, bufPtr_offset_p, bytes_read_p, stream);
}

CUfileError_t cuFileWriteAsync(CUfileHandle_t fh, void *bufPtr_base, size_t *size_p,
                               off_t *file_offset_p, off_t *bufPtr_offset_p,
                               ssize_t *bytes_written_p, CUstream stream)
{
    struct operation operation = {.handle = fh, .opcode = CUFILE_WRITE, .base = bufPtr_base};
    return enqueue(operation, size_p, file_offset_p, bufPtr_offset_p, bytes_written_p, stream);
}

CUfileError_t cuFileStreamRegister(CUstream stream, unsigned flags)
{
    lock_driver();
    CUfileError_t status = use_driver(NULL);
    struct record *record = registry_find(STREAMS, (uintptr_t)stream);
    if (record != NULL) {
        record->detail = flags;
    } else if (status.err == CU_FILE_SUCCESS &&
               !registry_add(STREAMS, (struct record){.key = (uintptr_t)stream, .detail = flags})) {
        status = refuse(CU_FILE_INTERNAL_ERROR, "there is no memory");
    }
    unlock_driver();
    return status;
}

/* Also for a stream that was used without being registered. */
CUfileError_t cuFileStreamDeregister(CUstream stream)
{
    lock_driver();
    struct record *record = registry_remove(STREAMS, (uintptr_t)stream);
    unlock_driver();
    record_free(record);
    return OK;
}
