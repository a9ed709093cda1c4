/* The cuFile front end's stream calls. */
#include <pthread.h>

#include "support/front.h"

#define SIZE ((9 * HR_MIB) + 1)
#define ALL_FIXED 7
#define UNSET (-77)

static struct sample sample;
static struct memory memory;
static CUfileHandle_t handle;
static CUstream stream;

struct values {
    size_t size;
    off_t file_offset;
    off_t buffer_offset;
    ssize_t result;
};

static CUfileError_t enqueue(__typeof__(cuFileReadAsync) *function, char *buffer,
                             struct values *call)
{
    call->result = UNSET;
    return function(handle, buffer, &call->size, &call->file_offset, &call->buffer_offset,
                    &call->result, stream);
}

static void start(enum memory_kind kind)
{
    sample = sample_create(SIZE);
    memory = memory_create(kind, SIZE);
    handle = register_file(sample.fd);
    stream = stream_create(CU_STREAM_NON_BLOCKING);
}

static void finish(void)
{
    assert_cufile(cuFileStreamDeregister(stream));
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void with_fixed_values_calls_return_at_once_and_keep_their_order(void **state)
{
    (void)state;
    for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind++) {
        start(kind);
        struct memory source = memory_create(PLAIN, SIZE);
        char *expected = memory_snapshot(&source);
        assert_cufile(cuFileStreamRegister(stream, ALL_FIXED));
        stream_hold(stream);
        struct values write = {.size = SIZE, .file_offset = 3};
        struct values read = write;
        struct values at_the_end = {.size = 10, .file_offset = SIZE + 3};
        assert_cufile(enqueue(cuFileWriteAsync, source.data, &write));
        assert_cufile(enqueue(cuFileReadAsync, memory.data, &read));
        assert_cufile(enqueue(cuFileReadAsync, memory.data, &at_the_end));
        read.size = 1;
        cuFileHandleDeregister(handle);
        assert_int_equal(write.result, UNSET);
        stream_release();
        assert_cuda(cuStreamSynchronize(stream));
        assert_int_equal(write.result, SIZE);
        assert_int_equal(read.result, SIZE);
        assert_int_equal(at_the_end.result, 0);
        assert_memory_holds(&memory, expected);
        free(expected);
        memory_destroy(&source);
        finish();
    }
}

static void decide_late(void *argument)
{
    usleep(20000);
    *(struct values *)argument =
        (struct values){.size = 1000, .file_offset = 5, .buffer_offset = 9};
}

static void other_values_may_be_set_by_the_streams_earlier_work(void **state)
{
    (void)state;
    start(PLAIN);
    assert_cufile(cuFileStreamRegister(stream, CU_FILE_STREAM_PAGE_ALIGNED_INPUTS));
    char *expected = memory_snapshot(&memory);
    struct values call = {.size = SIZE};
    ssize_t result = UNSET;
    assert_cuda(cuLaunchHostFunc(stream, decide_late, &call));
    assert_cufile(cuFileReadAsync(handle, memory.data, &call.size, &call.file_offset,
                                  &call.buffer_offset, &result, stream));
    assert_cuda(cuStreamSynchronize(stream));
    assert_int_equal(result, 1000);
    memcpy(expected + 9, sample.bytes + 5, 1000);
    assert_memory_holds(&memory, expected);
    free(expected);
    finish();
}

static void without_a_stream_the_call_blocks(void **state)
{
    (void)state;
    start(PLAIN);
    stream = NULL;
    struct values call = {.size = SIZE};
    assert_cufile(enqueue(cuFileReadAsync, memory.data, &call));
    assert_int_equal(call.result, SIZE);
    assert_memory_holds(&memory, sample.bytes);
    finish();
}

static void a_files_error_is_in_the_result_and_a_bad_call_is_refused(void **state)
{
    (void)state;
    start(PLAIN);
    struct values call = {.size = SIZE};
    fault_fail(CALL_BUFFERED_IO, 1, 1, EIO);
    assert_cufile(enqueue(cuFileReadAsync, memory.data, &call));
    assert_cuda(cuStreamSynchronize(stream));
    assert_int_equal(call.result, -1);

    assert_gives(enqueue(cuFileReadAsync, NULL, &call), CU_FILE_INVALID_VALUE);
    assert_int_equal(call.result, -CU_FILE_INVALID_VALUE);
    assert_gives(cuFileReadAsync(handle, memory.data, NULL, NULL, NULL, NULL, stream),
                 CU_FILE_INVALID_VALUE);

    /* An earlier call's result must not cover the failure. */
    int read_only = open(sample.path, O_RDONLY);
    handle = register_file(read_only);
    assert_cufile(cuFileStreamRegister(stream, ALL_FIXED));
    assert_cufile(enqueue(cuFileReadAsync, memory.data, &call));
    assert_cufile(cuFileWriteAsync(handle, memory.data, &call.size, &call.file_offset,
                                   &call.buffer_offset, &call.result, stream));
    assert_cuda(cuStreamSynchronize(stream));
    assert_int_equal(call.result, -1);
    close(read_only);

    CUgraph graph;
    assert_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_gives(enqueue(cuFileReadAsync, memory.data, &call), CU_FILE_ASYNC_NOT_SUPPORTED);
    assert_cuda(cuStreamEndCapture(stream, &graph));
    finish();
}

static void *read_in_the_context(void *context)
{
    struct values call = {.size = SIZE};
    bool is_read = cuCtxSetCurrent(context) == CUDA_SUCCESS &&
                   enqueue(cuFileReadAsync, memory.data, &call).err == CU_FILE_SUCCESS &&
                   cuThreadExchangeStreamCaptureMode(
                       &(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}) == CUDA_SUCCESS &&
                   cuStreamSynchronize(stream) == CUDA_SUCCESS && call.result == SIZE;
    return is_read ? context : NULL;
}

static void another_threads_capture_survives(void **state)
{
    (void)state;
    start(PLAIN);
    CUstream captured = stream_create(CU_STREAM_NON_BLOCKING);
    CUcontext context;
    CUgraph graph;
    pthread_t thread;
    void *result;
    assert_cuda(cuCtxGetCurrent(&context));
    assert_cuda(cuStreamBeginCapture(captured, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_int_equal(pthread_create(&thread, NULL, read_in_the_context, context), 0);
    pthread_join(thread, &result);
    assert_cuda(cuStreamEndCapture(captured, &graph));
    assert_non_null(result);
    assert_memory_holds(&memory, sample.bytes);
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRONT_TEST(with_fixed_values_calls_return_at_once_and_keep_their_order),
        FRONT_TEST(other_values_may_be_set_by_the_streams_earlier_work),
        FRONT_TEST(without_a_stream_the_call_blocks),
        FRONT_TEST(a_files_error_is_in_the_result_and_a_bad_call_is_refused),
        FRONT_TEST(another_threads_capture_survives),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
