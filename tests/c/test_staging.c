/* The arena's size, and what it pins. The tests build on each other's arena. */
#include "support/faults.h"
#include "support/gpu.h"

#define SIZE (192 * HR_MIB)

static struct sample sample;
static struct memory memory;

static int set_up(void **state)
{
    gpu_start(state);
    sample = sample_create(SIZE);
    memory = memory_create(PLAIN, SIZE);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    memory_destroy(&memory);
    sample_destroy(&sample);
    return 0;
}

static hr_report read_first(size_t size)
{
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read(sample.file, memory.data, size, 0, NULL, &report));
    assert_memory_holds(&(struct memory){PLAIN, memory.data, size}, sample.bytes);
    return report;
}

static void the_arena_grows_on_demand(void **state)
{
    (void)state;
    assert_int_equal(hr_staging_in_use(), 0);
    for (int i = 0; i < 10; i++) {
        read_first(4096);
    }
    assert_int_equal(hr_staging_in_use(), 4 * HR_MIB);
}

static void slots_whose_copies_have_ended_are_reused_before_the_arena_grows(void **state)
{
    (void)state;
    need_double();
    /* Thousands of small reads a slot leave each copy ample time to end. */
    fault_shorten_io(512);
    assert_ok(hr_configure("threads", "1"));
    read_first(48 * HR_MIB);
    assert_in_range(hr_staging_in_use(), 4 * HR_MIB, 16 * HR_MIB);
}

static void storage_runs_ahead_of_a_slow_link_by_a_bounded_amount(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    struct double_counters before;
    struct double_counters after;
    assert_ok(hr_configure("threads", "1"));
    driver->delay_copies(40000); /* slower than a read, also under the thread sanitizer */
    driver->count(&before);
    assert_ok(hr_read(sample.file, memory.data, SIZE, 0, NULL, NULL));
    driver->count(&after);
    assert_in_range(after.pinned_bytes, 16 * HR_MIB, 40 * HR_MIB);
    assert_int_equal(after.pinned_bytes, hr_staging_in_use());
    assert_int_equal(after.pageable_copies, before.pageable_copies);
    assert_int_equal(after.device_bytes, before.device_bytes);
}

static void slow_copies_hold_up_no_other_transfer_below_the_cap(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    hr_request *requests[12];
    assert_ok(hr_configure("threads", "16"));
    driver->delay_copies(1000000);
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        assert_ok(
            hr_submit_read(sample.file, memory.data + (i * 4096), 4096, 0, NULL, &requests[i]));
    }
    /* Each gets a slot without waiting for the first copy to end. */
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        while (hr_request_progress(requests[i]) == 0) {
            hr_sleep(HR_MILLISECOND);
        }
    }
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        assert_false(hr_request_done(requests[i]));
    }
    driver->delay_copies(0);
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        assert_ok(hr_request_wait(requests[i], HR_FOREVER, NULL));
        hr_request_free(requests[i]);
    }
}

static void the_cap_holds_whatever_the_threads_and_follows_its_setting(void **state)
{
    (void)state;
    static const char *const caps[] = {"128MiB", "10MiB", "64KiB", "33MiB"};
    assert_ok(hr_configure("threads", "64"));
    for (size_t i = 0; i < HR_COUNT_OF(caps); i++) {
        uint64_t cap;
        assert_ok(hr_parse_size(caps[i], &cap));
        assert_ok(hr_configure("staging_size", caps[i]));
        read_first(SIZE);
        assert_in_range(hr_staging_in_use(), 1, cap);
    }
}

static void refused_pinning_falls_back_and_says_so(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    assert_ok(hr_configure("staging_size", "1MiB"));
    driver->fail_call("cuMemHostRegister", 0, 1000, CUDA_ERROR_OUT_OF_MEMORY);
    hr_report report = read_first(8 * HR_MIB);
    assert_true(report_mentions(&report, "could not be pinned"));
    assert_true(report_mentions(&report, "CUDA_ERROR_OUT_OF_MEMORY"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_arena_grows_on_demand),
        TEST(slots_whose_copies_have_ended_are_reused_before_the_arena_grows),
        TEST(storage_runs_ahead_of_a_slow_link_by_a_bounded_amount),
        TEST(slow_copies_hold_up_no_other_transfer_below_the_cap),
        TEST(the_cap_holds_whatever_the_threads_and_follows_its_setting),
        TEST(refused_pinning_falls_back_and_says_so),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
