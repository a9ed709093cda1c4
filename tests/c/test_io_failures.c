/* The kernel and the disk misbehave. */
#include <sys/mman.h>

#include "support/faults.h"
#include "support/gpu.h"

#define SIZE ((9 * HR_MIB) + 7)

/* Writes fresh bytes from the GPU and reads them back. Returns the read's report. */
static hr_report round_trip(const struct sample *sample)
{
    struct memory source = memory_create(PLAIN, SIZE);
    struct memory destination = memory_create(PLAIN, SIZE);
    char *bytes = memory_snapshot(&source);
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_write(sample->file, source.data, SIZE, 0, NULL, NULL));
    assert_file_holds(sample, bytes, SIZE);
    sample_evict(sample);
    assert_ok(hr_read(sample->file, destination.data, SIZE, 0, NULL, &report));
    assert_int_equal(report.nbytes, SIZE);
    assert_memory_holds(&destination, bytes);
    free(bytes);
    memory_destroy(&destination);
    memory_destroy(&source);
    return report;
}

static void use_direct_io_on_threads(void)
{
    assert_ok(hr_configure("cache", "bypass"));
    assert_ok(hr_configure("io_uring", "off"));
}

static void short_and_interrupted_calls_are_continued(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    assert_ok(hr_configure("cache", "keep"));
    fault_shorten_io(33333);
    fault_fail(CALL_BUFFERED_IO, 3, 50, EINTR);
    round_trip(&sample);
    assert_int_equal(fault_hits(CALL_BUFFERED_IO), 50);

    use_direct_io_on_threads();
    fault_shorten_io(65536);
    fault_fail(CALL_DIRECT_IO, 3, 50, EINTR);
    assert_int_equal(round_trip(&sample).routes[HR_ROUTE_ODIRECT], SIZE);
    assert_int_equal(fault_hits(CALL_DIRECT_IO), 50);
    sample_destroy(&sample);
}

static void a_direct_call_that_stops_inside_a_page_is_repeated_buffered(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    use_direct_io_on_threads();
    fault_shorten_io(65536 + 512);
    hr_report report = round_trip(&sample);
    assert_int_equal(report.routes[HR_ROUTE_BUFFERED], SIZE);
    assert_true(report_mentions(&report, "O_DIRECT calls could not finish") ||
                report_mentions(&report, "O_DIRECT was refused"));
    sample_destroy(&sample);
}

static void o_direct_refused_at_open_or_first_use_falls_back_and_says_so(void **state)
{
    (void)state;
    static const enum call calls[] = {CALL_DIRECT_OPEN, CALL_DIRECT_IO};
    use_direct_io_on_threads();
    for (size_t i = 0; i < HR_COUNT_OF(calls); i++) {
        struct sample sample = sample_create_cold(SIZE);
        fault_fail(calls[i], 0, ALWAYS, EINVAL);
        hr_report report = round_trip(&sample);
        assert_int_equal(report.routes[HR_ROUTE_BUFFERED], SIZE);
        assert_true(report_mentions(&report, "page cache is used: Invalid argument."));
        faults_clear();
        sample_destroy(&sample);
    }
}

static void failed_and_short_ring_operations_are_repeated_plainly(void **state)
{
    (void)state;
    static const int results[] = {-EINTR, -EAGAIN, -EIO, -EINVAL, -ECANCELED, 512};
    struct sample sample = sample_create_cold(SIZE);
    assert_ok(hr_configure("cache", "bypass"));
    for (size_t i = 0; i < HR_COUNT_OF(results); i++) {
        fault_ring_result(results[i]);
        hr_report report = round_trip(&sample);
        assert_int_equal(report.routes[HR_ROUTE_ODIRECT], SIZE);
        assert_int_equal(report.io_uring_bytes, 0);
    }
    sample_destroy(&sample);
}

struct ring_failure {
    const struct sample *sample;
    enum call call;
    int errnum;
};

static bool read_without_ring(void *argument)
{
    const struct ring_failure *failure = argument;
    char *memory = random_bytes(SIZE);
    hr_report report = HR_REPORT_INIT;
    fault_fail(failure->call, 0, ALWAYS, failure->errnum);
    return hr_read(failure->sample->file, memory, SIZE, 0, NULL, &report) == 0 &&
           memcmp(memory, failure->sample->bytes, SIZE) == 0 &&
           report.routes[HR_ROUTE_ODIRECT] == SIZE &&
           report_mentions(&report, "io_uring was refused");
}

/* In children, because they start with no ring and no refusal remembered. */
static void io_uring_failing_with_any_errno_falls_back_to_threads(void **state)
{
    (void)state;
    static const int errnums[] = {EPERM, ENOSYS, ENOMEM, EMFILE, EACCES};
    struct sample sample = sample_create_cold(SIZE);
    assert_ok(hr_configure("cache", "bypass"));
    for (size_t i = 0; i < HR_COUNT_OF(errnums); i++) {
        assert_in_child(read_without_ring,
                        &(struct ring_failure){&sample, CALL_RING_SETUP, errnums[i]});
        assert_in_child(read_without_ring,
                        &(struct ring_failure){&sample, CALL_RING_SUBMIT, errnums[i]});
    }
    sample_destroy(&sample);
}

static void eio_and_enospc_reach_the_caller_on_both_routes(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    struct memory memory = memory_create(PLAIN, SIZE);
    for (int direct = 0; direct <= 1; direct++) {
        enum call call = direct ? CALL_DIRECT_IO : CALL_BUFFERED_IO;
        assert_ok(hr_configure("cache", direct ? "bypass" : "keep"));
        sample_evict(&sample);
        fault_ring_result(-EIO);
        fault_fail(call, 1, 1, EIO);
        assert_error(hr_read(sample.file, memory.data, SIZE, 0, NULL, NULL), EIO, sample.path);
        fault_fail(call, 1, 1, ENOSPC);
        assert_error(hr_write(sample.file, memory.data, SIZE, 0, NULL, NULL), ENOSPC, "No space");
        round_trip(&sample);
    }
    fault_fail(CALL_FSYNC, 0, 1, EIO);
    assert_error(hr_sync(sample.file), EIO, "cannot sync");
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void a_full_disk_is_found_before_a_large_write_changes_a_byte(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(HR_MIB);
    char *bytes = random_bytes(SIZE);
    fault_fail(CALL_FALLOCATE, 0, 1, ENOSPC);
    assert_error(hr_write(sample.file, bytes, SIZE, 0, NULL, NULL), ENOSPC, sample.path);
    assert_file_holds(&sample, sample.bytes, sample.size);
    fault_fail(CALL_FALLOCATE, 0, 1, EOPNOTSUPP);
    round_trip(&sample);

    hr_file *full;
    assert_ok(hr_open("/dev/full", "w", &full));
    assert_error(hr_write(full, bytes, SIZE, 0, NULL, NULL), ENOSPC, "/dev/full");
    assert_ok(hr_close(full));
    free(bytes);
    sample_destroy(&sample);
}

static void a_file_shortened_during_a_read_is_an_error(void **state)
{
    (void)state;
    for (int direct = 0; direct <= 1; direct++) {
        struct sample sample = sample_create_cold(SIZE);
        struct memory memory = memory_create(PLAIN, SIZE);
        use_direct_io_on_threads();
        assert_ok(hr_configure("cache", direct ? "bypass" : "keep"));
        hr_request *request;
        fault_stall_file(sample.fd);
        assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, NULL, &request));
        fault_await_stalled(1);
        assert_int_equal(ftruncate(sample.fd, 1000), 0);
        fault_resume_file();
        assert_error(hr_request_wait(request, HR_FOREVER, NULL), ENODATA, "shortened");
        hr_request_free(request);
        memory_destroy(&memory);
        sample_destroy(&sample);
    }
}

static void an_error_arrives_only_after_the_other_chunks_have_stopped(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    struct sample sample = sample_create(SIZE);
    struct memory memory = memory_create(PLAIN, SIZE);
    assert_ok(hr_configure("task_size", "1MiB"));
    driver->delay_copies(20000);
    fault_fail(CALL_BUFFERED_IO, 4, 1, EIO);
    assert_error(hr_read(sample.file, memory.data, SIZE, 0, NULL, NULL), EIO, "Input/output");
    struct double_counters counters;
    driver->count(&counters);
    assert_int_equal(counters.queued_operations, 0);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static bool read_without_threads(void *argument)
{
    const struct sample *sample = argument;
    char *memory = random_bytes(SIZE);
    fault_fail(CALL_THREAD_CREATE, 0, ALWAYS, EAGAIN);
    bool alone = hr_read(sample->file, memory, SIZE, 0, NULL, NULL) == 0 &&
                 memcmp(memory, sample->bytes, SIZE) == 0 &&
                 hr_submit_read(sample->file, memory, SIZE, 0, NULL, NULL) == -EAGAIN;
    hr_request *request;
    fault_fail(CALL_THREAD_CREATE, 1, ALWAYS, EAGAIN);
    return alone && hr_submit_read(sample->file, memory, SIZE, 0, NULL, &request) == 0 &&
           hr_request_wait(request, HR_FOREVER, NULL) == 0;
}

static void transfers_make_do_with_the_threads_that_can_be_started(void **state)
{
    (void)state;
    struct sample sample = sample_create(SIZE);
    assert_ok(hr_configure("threads", "8"));
    assert_in_child(read_without_threads, &sample);
    sample_destroy(&sample);
}

static void host_memory_that_would_fault_is_an_error_on_both_routes(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    struct sample mapped = sample_create(SIZE);
    char *memory = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, mapped.fd, 0);
    assert_int_equal(ftruncate(mapped.fd, 4096), 0);
    for (int direct = 1; direct >= 0; direct--) {
        assert_ok(hr_configure("cache", direct ? "bypass" : "keep"));
        assert_error(hr_read(sample.file, memory + 1, 100, 0, NULL, NULL), EFAULT, sample.path);
        assert_error(hr_write(sample.file, memory + 1, HR_MIB, 0, NULL, NULL), EFAULT, sample.path);
    }
    munmap(memory, SIZE);
    sample_destroy(&mapped);
    sample_destroy(&sample);
}

static void a_passing_lack_of_descriptors_does_not_rule_o_direct_out(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    assert_ok(hr_configure("cache", "bypass"));
    fault_fail(CALL_DIRECT_OPEN, 0, 1, EMFILE);
    assert_int_equal(round_trip(&sample).routes[HR_ROUTE_ODIRECT], SIZE);
    assert_int_equal(fault_hits(CALL_DIRECT_OPEN), 1);
    sample_destroy(&sample);
}

static void a_failed_piece_of_a_shared_chunk_frees_its_slot(void **state)
{
    (void)state;
    struct sample sample = sample_create(SIZE);
    struct memory memory = memory_create(PLAIN, SIZE);
    /* Eight slots, so that a leak on each round would soon leave none. */
    assert_ok(hr_configure("staging_size", "8MiB"));
    assert_ok(hr_configure("threads", "5"));
    for (int skip = 0; skip < 30; skip++) {
        fault_fail(CALL_BUFFERED_IO, skip % 10, 1, EIO);
        assert_error(hr_read(sample.file, memory.data, SIZE, 0, NULL, NULL), EIO, sample.path);
    }
    round_trip(&sample);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(short_and_interrupted_calls_are_continued),
        TEST(a_direct_call_that_stops_inside_a_page_is_repeated_buffered),
        TEST(o_direct_refused_at_open_or_first_use_falls_back_and_says_so),
        TEST(failed_and_short_ring_operations_are_repeated_plainly),
        TEST(io_uring_failing_with_any_errno_falls_back_to_threads),
        TEST(eio_and_enospc_reach_the_caller_on_both_routes),
        TEST(a_full_disk_is_found_before_a_large_write_changes_a_byte),
        TEST(a_file_shortened_during_a_read_is_an_error),
        TEST(an_error_arrives_only_after_the_other_chunks_have_stopped),
        TEST(transfers_make_do_with_the_threads_that_can_be_started),
        TEST(host_memory_that_would_fault_is_an_error_on_both_routes),
        TEST(a_passing_lack_of_descriptors_does_not_rule_o_direct_out),
        TEST(a_failed_piece_of_a_shared_chunk_frees_its_slot),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
