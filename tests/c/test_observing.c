/* The counters and the log. */
#include <pthread.h>
#include <stdio.h>

#include "headrace/stats.h"
#include "support/faults.h"
#include "support/gpu.h"

#define SIZE (8 * HR_MIB)
#define THREADS 80 /* more than have lanes of their own */
#define READS_PER_THREAD 500

static struct sample sample;

static int set_up(void **state)
{
    sample = sample_create(SIZE);
    return gpu_start(state);
}

static int tear_down(void **state)
{
    (void)state;
    sample_destroy(&sample);
    return 0;
}

static hr_stats_row find_row(int pid, int device, bool is_write, int route)
{
    hr_stats *stats;
    hr_stats_row found = {0};
    const hr_stats_row *row;
    bool is_read = hr_stats_read(pid, &stats) == 0;
    for (size_t i = 0; is_read && (row = hr_stats_row_at(stats, i)) != NULL; i++) {
        if (row->device == device && row->is_write == is_write && row->route == route) {
            found = *row;
        }
    }
    hr_stats_free(stats);
    return found;
}

static hr_stats_row host_reads(void)
{
    return find_row(0, HR_DEVICE_HOST, false, HR_ROUTE_BUFFERED);
}

static void transfers_are_counted_by_device_direction_route_size_and_time(void **state)
{
    (void)state;
    struct memory memory = memory_create(PLAIN, SIZE);
    hr_report first = HR_REPORT_INIT;
    hr_report second = HR_REPORT_INIT;
    assert_ok(hr_configure("compat_mode", "on"));
    assert_ok(hr_read(sample.file, memory.data, 4096, 0, NULL, &first));
    assert_ok(hr_read(sample.file, memory.data, 4097, 0, NULL, &second));
    assert_ok(hr_write(sample.file, memory.data, 100, 0, NULL, NULL));
    assert_ok(hr_read(sample.file, memory.data, 100, SIZE, NULL, NULL));

    hr_stats_row reads = find_row(0, 0, false, HR_ROUTE_BUFFERED);
    assert_true(reads.operations == 2 && reads.nbytes == 8193 && reads.errors == 0);
    assert_true(reads.sizes[12] == 1 && reads.sizes[13] == 1);
    uint64_t nanoseconds = (uint64_t)((first.seconds + second.seconds) * 1e9);
    assert_in_range(reads.nanoseconds, nanoseconds - 2, nanoseconds + 2);
    uint64_t bound = 0;
    for (int i = 0; i < HR_HISTOGRAM_BUCKETS; i++) {
        bound += reads.latencies[i] << i;
    }
    assert_in_range(bound, reads.nanoseconds, 2 * reads.nanoseconds);
    assert_int_equal(find_row(0, 0, true, HR_ROUTE_BUFFERED).nbytes, 100);
    assert_int_equal(find_row(0, 0, false, HR_NO_ROUTE).operations, 1);
    hr_stats_row from_outside = find_row(getpid(), 0, false, HR_ROUTE_BUFFERED);
    assert_memory_equal(from_outside.sizes, reads.sizes, sizeof reads.sizes);
    memory_destroy(&memory);
}

static void failures_and_refusals_count_as_errors(void **state)
{
    (void)state;
    char bytes[100];
    hr_stats_row before = host_reads();
    fault_fail(CALL_BUFFERED_IO, 0, 1, EIO);
    assert_error(hr_read(sample.file, bytes, sizeof bytes, 0, NULL, NULL), EIO, "");
    assert_error(hr_read(sample.file, NULL, 1, 0, NULL, NULL), EINVAL, "NULL");
    assert_int_equal(host_reads().errors, before.errors + 1);
    assert_int_equal(host_reads().operations, before.operations);
    assert_int_equal(find_row(0, HR_DEVICE_HOST, false, HR_NO_ROUTE).errors, 1);
}

static void *read_many_times(void *barrier)
{
    char bytes[10];
    for (int i = 0; i < READS_PER_THREAD; i++) {
        hr_read(sample.file, bytes, sizeof bytes, 0, NULL, NULL);
        if (i == 0 && barrier != NULL) {
            pthread_barrier_wait(barrier);
        }
    }
    return NULL;
}

static void no_count_is_lost_between_threads(void **state)
{
    (void)state;
    hr_stats_row before = host_reads();
    pthread_t threads[THREADS];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, read_many_times, &barrier), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    assert_int_equal(host_reads().operations - before.operations, THREADS * READS_PER_THREAD);
    assert_int_equal(host_reads().nbytes - before.nbytes, 10 * THREADS * READS_PER_THREAD);
}

static bool count_from_zero(void *unused)
{
    hr_stats *stats;
    bool had_none = hr_stats_read(getpid(), &stats) == -ENODATA;
    read_many_times(unused);
    return had_none && find_row(getpid(), HR_DEVICE_HOST, false, HR_ROUTE_BUFFERED).operations ==
                           READS_PER_THREAD;
}

static void a_forked_child_has_counters_of_its_own(void **state)
{
    (void)state;
    uint64_t before = host_reads().operations;
    assert_in_child(count_from_zero, NULL);
    assert_int_equal(host_reads().operations, before);
}

static void keep_message(void *kept, hr_log_level level, const char *message)
{
    snprintf(kept, 200, "%d %s", (int)level, message);
}

static void the_log_gets_one_line_a_transfer_at_its_level(void **state)
{
    (void)state;
    char kept[200] = "";
    hr_file *file;
    assert_ok(hr_open("two\nlines", "w", &file));
    unlink("two\nlines");
    hr_set_log_callback(HR_LOG_INFO, keep_message, kept);
    assert_ok(hr_write(file, "abc", 3, 0, NULL, NULL));
    assert_string_equal(kept, "");
    hr_set_log_callback(HR_LOG_DEBUG, keep_message, kept);
    assert_ok(hr_write(file, "abc", 3, 0, NULL, NULL));
    hr_set_log_callback(HR_LOG_DEBUG, NULL, NULL);
    assert_ok(hr_write(file, "abcd", 4, 0, NULL, NULL));
    assert_non_null(strstr(kept, "10 write 'two?lines': 3 bytes by buffered in "));
    hr_close(file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(transfers_are_counted_by_device_direction_route_size_and_time),
        TEST(failures_and_refusals_count_as_errors),
        TEST(no_count_is_lost_between_threads),
        TEST(a_forked_child_has_counters_of_its_own),
        TEST(the_log_gets_one_line_a_transfer_at_its_level),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
