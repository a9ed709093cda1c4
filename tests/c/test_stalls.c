/* Any number of stalled handles leaves healthy ones running, and slow ones stay within bounds. */
#include <pthread.h>
#include <stdatomic.h>

#include "base/stall.h"
#include "support/faults.h"
#include "support/gpu.h"

#define CAP (512 * HR_KIB)
#define SLOT (CAP / 8)
#define SIZE (4 * SLOT)
#define HANDLES 18 /* more than the slots and the workers together */
#define MAX_WORKERS 6
#define PATIENCE 30

static struct sample frozen;
static struct sample healthy;
static struct memory sink;
static struct memory memory;

static struct call_on_handle {
    hr_file *file;
    char *buffer;
    hr_request *request;
    pthread_t thread;
    int status;
} calls[HANDLES];

static void start(void)
{
    assert_ok(hr_configure("threads", "2"));
    assert_ok(hr_configure("staging_size", "512KiB"));
    frozen = sample_create(SIZE);
    healthy = sample_create(SIZE);
    sink = memory_create(PLAIN, HANDLES * SIZE);
    memory = memory_create(PLAIN, SIZE);
    for (size_t i = 0; i < HANDLES; i++) {
        calls[i] = (struct call_on_handle){.buffer = sink.data + (i * SIZE)};
        assert_ok(hr_open(frozen.path, "r+", &calls[i].file));
    }
    fault_stall_file(frozen.fd);
}

static hr_report await_and_free(hr_request *request)
{
    hr_report report = HR_REPORT_INIT;
    assert_int_equal(hr_request_wait(request, PATIENCE, &report), 0);
    hr_request_free(request);
    return report;
}

static void assert_healthy_file_moves(void)
{
    hr_request *request;
    assert_ok(hr_submit_read(healthy.file, memory.data, SIZE, 0, NULL, &request));
    await_and_free(request);
    assert_memory_holds(&memory, healthy.bytes);
    assert_ok(hr_write(healthy.file, memory.data, SIZE, 0, NULL, NULL));
    assert_file_holds(&healthy, healthy.bytes, SIZE);
}

static void thaw_and_finish(void)
{
    /* Beyond the cap, each stalled handle has cost one slot. */
    assert_in_range(hr_staging_in_use(), CAP + SLOT, (2 * CAP) + (HANDLES * SLOT));
    fault_resume_file();
    for (struct call_on_handle *call = calls; call < calls + HANDLES; call++) {
        if (call->request != NULL) {
            await_and_free(call->request);
        } else {
            pthread_join(call->thread, NULL);
            assert_int_equal(call->status, 0);
        }
        assert_ok(hr_close(call->file));
    }
    assert_memory_holds(&(struct memory){PLAIN, calls[0].buffer, SLOT}, frozen.bytes);
    assert_staging_returns_to(CAP);
    memory_destroy(&memory);
    memory_destroy(&sink);
    sample_destroy(&healthy);
    sample_destroy(&frozen);
}

static void *read_and_wait(void *argument)
{
    struct call_on_handle *call = argument;
    call->status = hr_read(call->file, call->buffer, SIZE, 0, NULL, NULL);
    return NULL;
}

static void stalled_calls_take_neither_all_workers_nor_all_slots(void **state)
{
    (void)state;
    start();
    int threads = count_entries("/proc/self/task");
    for (size_t i = 0; i < HANDLES; i++) {
        struct call_on_handle *call = &calls[i];
        if (i % 3 == 0) {
            assert_ok(hr_submit_read(call->file, call->buffer, SIZE, 0, NULL, &call->request));
        } else if (i % 3 == 1) {
            assert_ok(hr_submit_write(call->file, call->buffer, SIZE, SIZE, NULL, &call->request));
        } else {
            assert_int_equal(pthread_create(&call->thread, NULL, read_and_wait, call), 0);
        }
    }
    fault_await_stalled(8);
    assert_healthy_file_moves();
    fault_await_stalled(HANDLES);
    assert_healthy_file_moves();
    /* Extra workers must also exit if they run out of work while another is being started. */
    fault_let_new_threads_go_first();
    thaw_and_finish();

    /* Besides the workers there are the pool's monitor, the watcher and the driver's own. */
    uint64_t deadline = hr_now() + (PATIENCE * HR_SECOND);
    while (count_entries("/proc/self/task") > threads + MAX_WORKERS + 6) {
        assert_true(hr_now() < deadline);
        hr_sleep(HR_MILLISECOND);
    }
}

static void stalled_streams_leave_slots_for_another(void **state)
{
    (void)state;
    need_double(); /* a GPU's streams share a few queues */
    start();
    hr_options ordered = HR_OPTIONS_INIT;
    ordered.flags = HR_STREAM_ORDERED;
    for (int i = 0; i < HANDLES; i++) {
        /* Each has one slot, and lanes may have four. */
        if (i % 4 == 0 && i > 0) {
            fault_await_stalled(i);
            hr_sleep(HR_STALL_AGE + (20 * HR_MILLISECOND));
        }
        ordered.stream = stream_create(CU_STREAM_NON_BLOCKING);
        assert_ok(
            hr_submit_read(calls[i].file, calls[i].buffer, SLOT, 0, &ordered, &calls[i].request));
    }
    hr_request *request;
    ordered.stream = stream_create(CU_STREAM_NON_BLOCKING);
    assert_ok(hr_submit_read(healthy.file, memory.data, SIZE, 0, &ordered, &request));
    hr_report report = await_and_free(request);
    assert_false(report_mentions(&report, "by blocking"));
    assert_healthy_file_moves();
    thaw_and_finish();
}

static void old_holds_are_stalled_only_if_none_of_them_ends(void **state)
{
    (void)state;
    struct hr_holds holds;
    struct hr_hold slow;
    struct hr_hold stuck;
    struct hr_hold quick;
    struct hr_hold young;
    hr_holds_init(&holds);
    hr_hold_begin(&holds, &slow);
    hr_hold_begin(&holds, &stuck);
    hr_hold_begin(&holds, &quick);
    hr_hold_begin(&holds, &young);
    slow.since = stuck.since = hr_coarse_now() - HR_STALL_AGE;
    young.since = HR_NEVER / 2;
    quick.since = hr_coarse_now();
    hr_hold_end(&holds, &quick);
    assert_ptr_equal(hr_holds_find_stalled(&holds), &slow);

    hr_hold_end(&holds, &slow);
    assert_null(hr_holds_find_stalled(&holds));
    holds.patient_until -= HR_SLOW_STORAGE_PATIENCE;
    assert_ptr_equal(hr_holds_find_stalled(&holds), &stuck);
    assert_null(hr_holds_find_stalled(&holds));
}

static void slow_holds_excuse_none_that_is_far_older(void **state)
{
    (void)state;
    struct hr_holds holds;
    struct hr_hold stuck;
    struct hr_hold slow;
    hr_holds_init(&holds);
    hr_hold_begin(&holds, &stuck);
    stuck.since -= 4 * HR_STALL_AGE * HR_SLOW_STORAGE_SPREAD;
    for (int i = 0; i < 30; i++) {
        hr_hold_begin(&holds, &slow);
        slow.since = i == 0 ? stuck.since : slow.since - HR_STALL_AGE;
        hr_hold_end(&holds, &slow);
        if (i == 0) {
            assert_null(hr_holds_find_stalled(&holds));
        }
    }
    assert_ptr_equal(hr_holds_find_stalled(&holds), &stuck);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(stalled_calls_take_neither_all_workers_nor_all_slots),
        TEST(stalled_streams_leave_slots_for_another),
        TEST(old_holds_are_stalled_only_if_none_of_them_ends),
        TEST(slow_holds_excuse_none_that_is_far_older),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
