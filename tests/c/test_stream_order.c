/* Submits that hold back their stream. */
#include <pthread.h>
#include <stdatomic.h>

#include "headrace/pin.h"
#include "headrace/remote.h"
#include "support/faults.h"
#include "support/ranges.h"

#define SIZE (24 * HR_MIB)

static struct sample sample;
static struct memory memory;
static struct memory other;
static hr_options ordered;

static int set_up(void **state)
{
    gpu_start(state);
    ordered = (hr_options)HR_OPTIONS_INIT;
    ordered.flags = HR_STREAM_ORDERED;
    ordered.stream = stream_create(CU_STREAM_NON_BLOCKING);
    return 0;
}

static void start(enum memory_kind kind)
{
    sample = sample_create(SIZE);
    memory = memory_create(kind, SIZE);
    other = memory_create(PLAIN, SIZE);
}

static void finish(void)
{
    stream_release();
    assert_cuda(cuCtxSynchronize());
    memory_destroy(&other);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void queue_copy(char *to, const char *from, size_t size, void *stream)
{
    assert_cuda(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, size, stream));
}

static hr_report await_and_free(hr_request *request)
{
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_request_wait(request, 60, &report));
    hr_request_free(request);
    return report;
}

static void a_read_returns_at_once_and_runs_between_its_streams_other_work(void **state)
{
    (void)state;
    void *streams[] = {ordered.stream, NULL, CU_STREAM_PER_THREAD};
    for (size_t i = 0; i < 2 * HR_COUNT_OF(streams); i++) {
        start(i % 2 ? PINNED : PLAIN);
        assert_ok(hr_configure("cache", i % 3 ? "auto" : "bypass"));
        sample_evict(&sample);
        struct memory earlier = memory_create(PLAIN, SIZE);
        char *old = memory_snapshot(&memory);
        hr_options options = ordered;
        options.stream = streams[i / 2];
        hr_request *request;
        stream_hold(options.stream);
        queue_copy(earlier.data, memory.data, SIZE, options.stream);
        assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 3, &options, &request));
        queue_copy(other.data, memory.data, SIZE, options.stream);
        assert_int_equal(hr_request_wait(request, 0.02, NULL), HR_PENDING);
        stream_release();
        assert_cuda(cuStreamSynchronize(options.stream));
        assert_memory_holds(&earlier, old);
        memcpy(old, sample.bytes + 3, SIZE - 3);
        assert_memory_holds(&other, old);
        assert_int_equal(await_and_free(request).nbytes, SIZE - 3);
        free(old);
        memory_destroy(&earlier);
        finish();
    }
}

static void a_read_sees_the_write_before_it_even_through_another_handle(void **state)
{
    (void)state;
    start(PLAIN);
    char *made = memory_snapshot(&other);
    struct memory third = memory_create(PLAIN, SIZE);
    hr_file *reader;
    assert_int_equal(ftruncate(sample.fd, 0), 0);
    assert_ok(hr_open(sample.path, "r", &reader));
    assert_ok(hr_configure("cache", "keep"));
    stream_hold(ordered.stream);
    queue_copy(memory.data, other.data, SIZE, ordered.stream);
    assert_ok(hr_submit_write(sample.file, memory.data, SIZE, 7, &ordered, NULL));
    queue_copy(memory.data, third.data, SIZE, ordered.stream);
    assert_ok(hr_submit_read(reader, third.data, SIZE, 7, &ordered, NULL));
    hr_close(reader);
    stream_release();
    assert_cuda(cuStreamSynchronize(ordered.stream));
    assert_memory_holds(&third, made);
    free(made);
    memory_destroy(&third);
    finish();
}

static void all_256_operations_queue_behind_a_stalled_stream_and_reuse_one_buffer(void **state)
{
    (void)state;
    start(PLAIN);
    size_t piece = SIZE / 256;
    stream_hold(ordered.stream);
    for (size_t i = 0; i < 256; i++) {
        assert_ok(hr_submit_read(sample.file, other.data + (i * piece), piece, i * piece, &ordered,
                                 NULL));
    }
    assert_ok(hr_read(sample.file, memory.data, SIZE, 0, NULL, NULL));
    stream_release();
    for (size_t i = 0; i < 256; i++) {
        assert_ok(hr_submit_read(sample.file, memory.data, piece, i * piece, &ordered, NULL));
        assert_ok(
            hr_submit_write(sample.file, memory.data, piece, SIZE + (i * piece), &ordered, NULL));
    }
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, SIZE, &ordered, NULL));
    assert_cuda(cuStreamSynchronize(ordered.stream));
    assert_memory_holds(&other, sample.bytes);
    assert_memory_holds(&memory, sample.bytes);
    finish();
}

static void a_stalled_stream_holds_up_no_other(void **state)
{
    (void)state;
    start(PLAIN);
    hr_request *stalled;
    stream_hold(ordered.stream);
    assert_ok(hr_submit_read(sample.file, other.data, SIZE, 0, &ordered, &stalled));
    hr_request *requests[4];
    size_t piece = SIZE / HR_COUNT_OF(requests);
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        hr_options options = ordered;
        options.stream = stream_create(CU_STREAM_NON_BLOCKING);
        assert_ok(hr_submit_read(sample.file, memory.data + (i * piece), piece, i * piece, &options,
                                 &requests[i]));
    }
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        hr_report report = await_and_free(requests[i]);
        assert_false(report_mentions(&report, "by blocking"));
    }
    assert_memory_holds(&memory, sample.bytes);
    assert_false(hr_request_done(stalled));
    stream_release();
    await_and_free(stalled);
    finish();
}

static void *resume_file_soon(void *unused)
{
    usleep(200000);
    fault_resume_file();
    return unused;
}

static void freeing_memory_while_a_read_is_pending_does_not_deadlock(void **state)
{
    (void)state;
    start(PLAIN);
    struct memory doomed = memory_create(PLAIN, 64 * HR_MIB);
    hr_request *request;
    pthread_t thread;
    fault_stall_file(sample.fd);
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, &ordered, &request));
    assert_ok(hr_submit_read(sample.file, other.data, SIZE, 0, &ordered, NULL));
    assert_int_equal(pthread_create(&thread, NULL, resume_file_soon, NULL), 0);
    memory_destroy(&doomed);
    pthread_join(thread, NULL);
    await_and_free(request);
    assert_cuda(cuStreamSynchronize(ordered.stream));
    assert_memory_holds(&other, sample.bytes);
    finish();
}

static void expect_failure_and_a_working_stream(hr_request *request, int errnum, const char *words)
{
    assert_cuda(cuStreamSynchronize(ordered.stream));
    assert_error(hr_request_wait(request, 60, NULL), errnum, words);
    hr_request_free(request);
    assert_ok(hr_submit_read(sample.file, other.data, SIZE, 0, &ordered, &request));
    await_and_free(request);
    assert_memory_holds(&other, sample.bytes);
}

static void errors_and_cancellation_reach_the_request_and_never_stick_the_stream(void **state)
{
    (void)state;
    start(PLAIN);
    hr_request *request;
    assert_ok(hr_configure("cache", "keep"));
    fault_fail(CALL_BUFFERED_IO, 3, 1, EIO);
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, &ordered, &request));
    expect_failure_and_a_working_stream(request, EIO, sample.path);
    fault_fail(CALL_BUFFERED_IO, 1, 1, ENOSPC);
    assert_ok(hr_submit_write(sample.file, other.data, SIZE, 0, &ordered, &request));
    expect_failure_and_a_working_stream(request, ENOSPC, "No space");

    stream_hold(ordered.stream);
    assert_ok(hr_submit_write(sample.file, memory.data, SIZE, 0, &ordered, &request));
    assert_true(hr_request_cancel(request));
    assert_int_equal(hr_request_wait(request, 0.05, NULL), HR_PENDING);
    stream_release();
    expect_failure_and_a_working_stream(request, ECANCELED, "cancelled");

    static const char *const calls[] = {"cuStreamBatchMemOp", "cuMemcpyHtoDAsync"};
    for (int i = 0; find_double() != NULL && i < 6; i++) {
        find_double()->fail_call(calls[i % 2], i / 2, 1, CUDA_ERROR_UNKNOWN);
        assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, &ordered, &request));
        expect_failure_and_a_working_stream(request, EIO, calls[i % 2]);
    }
    finish();
}

static void ranges_keep_the_order_too(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    start(PLAIN);
    hr_pin *pin;
    assert_ok(hr_pin_file(sample.file, 0, HR_TO_THE_END, &pin));
    for (int round = 0; round < 24; round++) {
        bool is_write = round % 2;
        struct range_case *test =
            range_case_create(&random, SIZE, is_write ? INSIDE_AND_APART : INSIDE);
        if (round % 8 >= 6) {
            range_case_move_to_gpu(test);
        }
        char *expected = memory_snapshot(&memory);
        hr_request *request;
        assert_ok(is_write ? hr_submit_write_ranges(sample.file, memory.data, SIZE, &test->ranges,
                                                    &ordered, &request)
                           : hr_submit_read_ranges(sample.file, memory.data, SIZE, &test->ranges,
                                                   &ordered, &request));
        queue_copy(other.data, memory.data, SIZE, ordered.stream);
        assert_cuda(cuStreamSynchronize(ordered.stream));
        range_case_apply(test, is_write, expected, sample.bytes, SIZE);
        assert_memory_holds(&other, expected);
        assert_file_holds(&sample, sample.bytes, SIZE);
        await_and_free(request);
        free(expected);
        range_case_free(test);
    }
    hr_unpin(pin);
    finish();
}

static void without_a_share_of_staging_the_submit_blocks_and_says_so(void **state)
{
    (void)state;
    start(PLAIN);
    assert_ok(hr_configure("staging_size", "64KiB"));
    hr_request *request;
    assert_ok(hr_submit_read(sample.file, memory.data, HR_MIB, 0, &ordered, &request));
    assert_true(hr_request_done(request));
    hr_report report = await_and_free(request);
    assert_true(report_mentions(&report, "by blocking"));
    finish();
}

static void a_write_leaves_the_file_alone_until_its_turn_and_growth_is_not_hidden(void **state)
{
    (void)state;
    start(PLAIN);
    hr_request *write;
    hr_request *read;
    uint64_t size;
    stream_hold(ordered.stream);
    assert_ok(hr_submit_read(sample.file, other.data, 100, SIZE - 50, &ordered, &read));
    assert_ok(hr_submit_write(sample.file, memory.data, SIZE, SIZE, &ordered, &write));
    assert_ok(hr_file_size(sample.file, &size));
    assert_int_equal(size, SIZE);
    assert_int_equal(pwrite(sample.fd, "more", 4, SIZE), 4);
    stream_release();
    await_and_free(write);
    expect_failure_and_a_working_stream(read, ESTALE, "grew after the submit");
    finish();
}

static void call_cuda(void *calls, int status)
{
    hr_buffer *buffer;
    if (status == 0 && hr_buffer_alloc(0, 1, &buffer) == 0) {
        hr_buffer_free(buffer);
    }
    ++*(atomic_int *)calls;
}

static void a_callback_that_waits_for_the_gpu_does_not_stop_the_next_transfer(void **state)
{
    (void)state;
    start(PLAIN);
    static atomic_int calls;
    hr_options options = ordered;
    options.on_complete = call_cuda;
    options.user_data = &calls;
    stream_hold(ordered.stream);
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, &options, NULL));
    assert_ok(hr_submit_read(sample.file, other.data, SIZE, 0, &options, NULL));
    if (find_double() != NULL) {
        /* A passing error must not be taken for the end of the context. */
        find_double()->fail_call("cuEventQuery", 0, 1, CUDA_ERROR_UNKNOWN);
        usleep(500000);
        assert_int_equal(calls, 0);
    }
    stream_release();
    while (calls < 2) {
        usleep(1000);
    }
    assert_memory_holds(&other, sample.bytes);
    finish();
}

struct told {
    atomic_int calls;
    int status;
    uint64_t nbytes;
};

static void note_outcome(void *argument, int status, uint64_t nbytes)
{
    struct told *told = argument;
    usleep(20000);
    told->status = status;
    told->nbytes = nbytes;
    told->calls++;
}

static void the_outcome_is_told_once_and_before_the_stream_goes_on(void **state)
{
    (void)state;
    enum {
        WELL,
        BAD_DISK,
        CANCELLED,
        NOT_QUEUED,
        BY_BLOCKING,
        WAY_COUNT
    };
    for (int way = 0; way < WAY_COUNT; way++) {
        if (way == NOT_QUEUED && find_double() == NULL) {
            continue;
        }
        start(PLAIN);
        struct told told = {0};
        hr_options options = ordered;
        options.on_outcome = note_outcome;
        options.user_data = &told;
        if (way == BAD_DISK) {
            fault_fail(CALL_BUFFERED_IO, 2, 1, EIO);
        } else if (way == CANCELLED) {
            stream_hold(ordered.stream);
        } else if (way == NOT_QUEUED) {
            find_double()->fail_call("cuStreamBatchMemOp", 1, 1, CUDA_ERROR_OUT_OF_MEMORY);
        } else if (way == BY_BLOCKING) {
            hr_replica replica = HR_REPLICA_INIT;
            replica.path = sample.path;
            assert_ok(hr_close(sample.file));
            assert_ok(hr_open_replicas(&replica, 1, NULL, &sample.file));
        }
        hr_request *request;
        assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 5, &options, &request));
        if (way == CANCELLED) {
            assert_true(hr_request_cancel(request));
            stream_release();
        }
        assert_cuda(cuStreamSynchronize(ordered.stream));
        assert_int_equal(told.calls, 1);
        assert_int_equal(told.status, hr_request_wait(request, 60, NULL));
        assert_int_equal(told.status == 0, way == WELL || way == BY_BLOCKING);
        assert_true(told.status < 0 || told.nbytes == SIZE - 5);
        assert_int_equal(told.calls, 1);
        hr_request_free(request);
        faults_clear();
        gpu_restore();
        finish();
    }
}

static void a_fault_on_the_gpu_ends_the_request(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    start(PLAIN);
    hr_request *request;
    driver->fail_call("copy", 1, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, &ordered, &request));
    assert_error(hr_request_wait(request, 60, NULL), EIO, "CUDA_ERROR_ILLEGAL_ADDRESS");
    hr_request_free(request);
    driver->fail_call(NULL, 0, 0, 0);
    finish();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_read_returns_at_once_and_runs_between_its_streams_other_work),
        TEST(a_read_sees_the_write_before_it_even_through_another_handle),
        TEST(all_256_operations_queue_behind_a_stalled_stream_and_reuse_one_buffer),
        TEST(a_stalled_stream_holds_up_no_other),
        TEST(freeing_memory_while_a_read_is_pending_does_not_deadlock),
        TEST(errors_and_cancellation_reach_the_request_and_never_stick_the_stream),
        TEST(ranges_keep_the_order_too),
        TEST(without_a_share_of_staging_the_submit_blocks_and_says_so),
        TEST(a_write_leaves_the_file_alone_until_its_turn_and_growth_is_not_hidden),
        TEST(a_callback_that_waits_for_the_gpu_does_not_stop_the_next_transfer),
        TEST(the_outcome_is_told_once_and_before_the_stream_goes_on),
        TEST(a_fault_on_the_gpu_ends_the_request),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
