/* Waiting, cancelling, dropping, and fairness between files. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/faults.h"
#include "support/gpu.h"

#define SIZE (16 * HR_MIB)

struct completions {
    atomic_int count;
    atomic_int status;
};

static void count_completion(void *user_data, int status)
{
    struct completions *completions = user_data;
    completions->status = status;
    completions->count++;
}

static hr_options counting(struct completions *completions)
{
    hr_options options = HR_OPTIONS_INIT;
    options.on_complete = count_completion;
    options.user_data = completions;
    return options;
}

static void await_completions(const struct completions *completions, int count)
{
    while (completions->count < count) {
        usleep(200);
    }
}

static void a_timeout_leaves_the_request_running(void **state)
{
    (void)state;
    struct sample sample = sample_create(SIZE);
    struct memory memory = memory_create(PLAIN, SIZE);
    hr_request *request;
    hr_report report = HR_REPORT_INIT;
    fault_stall_file(sample.fd);
    assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, NULL, &request));
    assert_int_equal(hr_request_wait(request, 0, &report), HR_PENDING);
    uint64_t start = hr_now();
    assert_int_equal(hr_request_wait(request, 0.05, &report), HR_PENDING);
    assert_true(hr_now() - start >= 50 * HR_MILLISECOND);
    assert_false(hr_request_done(request));
    assert_int_equal(hr_request_progress(request), 0);

    fault_resume_file();
    assert_ok(hr_request_wait(request, 1e300, NULL));
    assert_false(hr_request_cancel(request));
    assert_ok(hr_request_wait(request, 0, &report));
    assert_true(hr_request_done(request));
    assert_int_equal(report.nbytes, SIZE);
    assert_true(report.seconds >= 0.05);
    assert_memory_holds(&memory, sample.bytes);
    hr_request_free(request);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void a_cancelled_request_completes_once_its_running_chunks_end(void **state)
{
    (void)state;
    struct sample sample = sample_create(SIZE);
    char *memory = calloc(SIZE, 1);
    struct completions completions = {0};
    hr_options options = counting(&completions);
    hr_request *running;
    hr_request *queued;
    assert_ok(hr_configure("threads", "2"));
    fault_stall_file(sample.fd);
    assert_ok(hr_submit_read(sample.file, memory, SIZE, 0, &options, &running));
    fault_await_stalled(2);
    assert_ok(hr_submit_write(sample.file, memory, 100, 0, &options, &queued));

    assert_true(hr_request_cancel(queued));
    assert_error(hr_request_wait(queued, 5, NULL), ECANCELED, "cannot write");
    assert_true(hr_request_cancel(running));
    assert_true(hr_request_cancel(running));
    assert_int_equal(hr_request_wait(running, 0.02, NULL), HR_PENDING);
    fault_resume_file();
    assert_error(hr_request_wait(running, HR_FOREVER, NULL), ECANCELED, sample.path);
    assert_true(hr_request_progress(running) <= SIZE / 2);
    await_completions(&completions, 2);
    hr_request_free(running);
    hr_request_free(queued);
    free(memory);
    assert_file_holds(&sample, sample.bytes, SIZE);
    assert_int_equal(completions.count, 2);
    assert_int_equal(completions.status, -ECANCELED);
    sample_destroy(&sample);
}

static void a_request_survives_losing_its_handle_file_and_settings(void **state)
{
    (void)state;
    struct sample sample = sample_create(SIZE);
    struct memory memory = memory_create(PLAIN, SIZE);
    struct completions completions = {0};
    hr_options options = counting(&completions);
    hr_override *override;
    hr_file *file;
    hr_request *request;
    int descriptors = count_entries("/proc/self/fd");
    assert_ok(hr_override_new(NULL, &override));
    options.override = override;
    assert_ok(hr_open(sample.path, "r", &file));
    stream_hold(NULL);
    assert_ok(hr_submit_read(file, memory.data, SIZE / 2, 0, &options, &request));
    assert_ok(hr_submit_read(file, memory.data + (SIZE / 2), SIZE / 2, SIZE / 2, &options, NULL));
    hr_request_free(request);
    hr_override_free(override);
    assert_ok(hr_close(file));
    assert_ok(hr_configure("require_gds", "true"));
    stream_release();
    await_completions(&completions, 2);
    assert_int_equal(completions.status, 0);
    assert_memory_holds(&memory, sample.bytes);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void a_refused_submit_never_completes(void **state)
{
    (void)state;
    struct sample sample = sample_create(10);
    struct completions completions = {0};
    hr_options options = counting(&completions);
    assert_error(hr_submit_read(sample.file, NULL, 10, 0, &options, NULL), EINVAL, "NULL");
    usleep(20000);
    assert_int_equal(completions.count, 0);
    sample_destroy(&sample);
}

static bool stop_on_second_call(void *calls, uint64_t nbytes)
{
    (void)nbytes;
    return ++*(int *)calls < 2;
}

static void the_progress_callback_can_stop_a_call_that_waits_for_a_stream(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    struct memory memory = memory_create(PLAIN, 100);
    char *before = memory_snapshot(&memory);
    int calls = 0;
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = stop_on_second_call;
    options.user_data = &calls;
    stream_hold(NULL);
    assert_error(hr_read(sample.file, memory.data, 100, 0, &options, NULL), ECANCELED, "cancelled");
    assert_int_equal(calls, 2);
    stream_release();
    assert_cuda(cuCtxSynchronize());
    assert_memory_holds(&memory, before);
    free(before);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void a_stalled_file_holds_up_no_other(void **state)
{
    (void)state;
    struct sample slow = sample_create(SIZE);
    struct sample fast = sample_create(SIZE);
    struct memory sink = memory_create(PLAIN, 8 * SIZE);
    struct memory memory = memory_create(PLAIN, SIZE);
    struct completions completions = {0};
    hr_options options = counting(&completions);
    /* More threads than slots, so the slow file would take all of both if it could. */
    assert_ok(hr_configure("threads", "12"));
    assert_ok(hr_configure("staging_size", "8MiB"));
    assert_ok(hr_read(fast.file, memory.data, 1, 0, NULL, NULL));
    fault_stall_file(slow.fd);
    for (int i = 0; i < 8; i++) {
        assert_ok(hr_submit_read(slow.file, sink.data + (i * SIZE), SIZE, 0, &options, NULL));
    }
    fault_await_stalled(6);

    hr_request *request;
    assert_ok(hr_submit_read(fast.file, memory.data, SIZE, 0, NULL, &request));
    assert_ok(hr_request_wait(request, 20, NULL));
    assert_memory_holds(&memory, fast.bytes);
    assert_ok(hr_read(fast.file, memory.data, SIZE, 0, NULL, NULL));
    assert_int_equal(completions.count, 0);
    fault_resume_file();
    await_completions(&completions, 8);
    hr_request_free(request);
    memory_destroy(&memory);
    memory_destroy(&sink);
    sample_destroy(&fast);
    sample_destroy(&slow);
}

static uint64_t process_cpu_time(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return ((uint64_t)used.tv_sec * HR_SECOND) + (uint64_t)used.tv_nsec;
}

static void idle_threads_use_no_cpu(void **state)
{
    (void)state;
    usleep(50000);
    uint64_t before = process_cpu_time();
    usleep(300000);
    assert_true(count_entries("/proc/self/task") > 4);
    assert_true(process_cpu_time() - before < 5 * HR_MILLISECOND);
}

struct self_freeing {
    hr_request *request;
    struct completions *completions;
};

static void free_own_request(void *user_data, int status)
{
    struct self_freeing *own = user_data;
    struct completions *completions = own->completions;
    bool had_handle = own->request != NULL;
    hr_request_free(own->request);
    free(own);
    count_completion(completions, had_handle ? status : -EFAULT);
}

static void the_completion_callback_may_free_the_handle_and_its_place(void **state)
{
    (void)state;
    struct sample sample = sample_create(10);
    struct completions completions = {0};
    hr_options options = HR_OPTIONS_INIT;
    options.on_complete = free_own_request;
    for (int i = 0; i < 200; i++) {
        struct self_freeing *own = calloc(1, sizeof *own);
        own->completions = &completions;
        options.user_data = own;
        options.flags = i % 2 ? HR_STREAM_ORDERED : 0;
        assert_ok(hr_submit_read(sample.file, sample.bytes, 10, 0, &options, &own->request));
        await_completions(&completions, i + 1);
        assert_int_equal(completions.status, 0);
    }
    sample_destroy(&sample);
}

struct small_writer {
    const struct sample *sample;
    atomic_bool stop;
};

static void *keep_writing(void *argument)
{
    struct small_writer *writer = argument;
    while (!writer->stop) {
        hr_write(writer->sample->file, writer->sample->bytes, HR_MIB, 0, NULL, NULL);
    }
    return NULL;
}

static void small_writes_do_not_starve_a_large_one(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    struct small_writer writer = {.sample = &sample};
    pthread_t threads[4];
    for (size_t i = 0; i < HR_COUNT_OF(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, keep_writing, &writer), 0);
    }
    hr_request *request;
    assert_ok(hr_submit_write(sample.file, sample.bytes, SIZE, SIZE, NULL, &request));
    int rc = hr_request_wait(request, 20, NULL);
    writer.stop = true;
    for (size_t i = 0; i < HR_COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
    }
    assert_ok(rc);
    hr_request_free(request);
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_timeout_leaves_the_request_running),
        TEST(a_cancelled_request_completes_once_its_running_chunks_end),
        TEST(a_request_survives_losing_its_handle_file_and_settings),
        TEST(a_refused_submit_never_completes),
        TEST(the_progress_callback_can_stop_a_call_that_waits_for_a_stream),
        TEST(a_stalled_file_holds_up_no_other),
        TEST(idle_threads_use_no_cpu),
        TEST(the_completion_callback_may_free_the_handle_and_its_place),
        TEST(small_writes_do_not_starve_a_large_one),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
