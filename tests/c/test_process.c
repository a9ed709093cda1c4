/* Fork and exit. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/resources.h"
#include "support/faults.h"
#include "support/gpu.h"

#define SIZE (16 * HR_MIB)

struct inheritance {
    struct sample sample;
    struct memory gpu;
    hr_request *pending;
    atomic_bool stop;
};

static bool reads_on_the_host(void *argument)
{
    const struct sample *sample = argument;
    char *memory = random_bytes(SIZE + 1);
    hr_request *request;
    return hr_submit_read(sample->file, memory + 1, SIZE, 0, NULL, &request) == 0 &&
           hr_request_wait(request, HR_FOREVER, NULL) == 0 &&
           memcmp(memory + 1, sample->bytes, SIZE) == 0 &&
           hr_write(sample->file, memory + 1, 5000, 0, NULL, NULL) == 0;
}

static bool use_inheritance(void *argument)
{
    struct inheritance *inherited = argument;
    int device;
    return reads_on_the_host(&inherited->sample) &&
           hr_read(inherited->sample.file, inherited->gpu.data, 10, 0, NULL, NULL) == -ENODEV &&
           strstr(hr_last_error()->message, "forked") != NULL &&
           hr_device_parse("cuda", &device) == -ENODEV && !hr_request_cancel(inherited->pending) &&
           hr_request_wait(inherited->pending, HR_FOREVER, NULL) == -ECHILD;
}

static void *keep_reading(void *argument)
{
    struct inheritance *inherited = argument;
    intptr_t rc = 0;
    while (rc == 0 && !inherited->stop) {
        rc = hr_read(inherited->sample.file, inherited->gpu.data, SIZE, 0, NULL, NULL);
    }
    return (void *)rc;
}

static void a_child_forked_in_mid_transfer_has_host_io_and_clear_errors(void **state)
{
    (void)state;
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    SKIP_UNLESS(false, "a sanitizer's allocator can be left locked by a fork amid threads");
#endif
    struct inheritance inherited = {.sample = sample_create_cold(SIZE),
                                    .gpu = memory_create(PLAIN, SIZE)};
    struct memory small = memory_create(PLAIN, 10);
    hr_options options = HR_OPTIONS_INIT;
    options.stream = stream_create(CU_STREAM_NON_BLOCKING);
    assert_ok(hr_configure("cache", "bypass"));
    stream_hold(options.stream);
    assert_ok(
        hr_submit_read(inherited.sample.file, small.data, 10, 0, &options, &inherited.pending));
    pthread_t reader;
    assert_int_equal(pthread_create(&reader, NULL, keep_reading, &inherited), 0);
    for (int i = 0; i < 20; i++) {
        assert_in_child(use_inheritance, &inherited);
    }
    inherited.stop = true;
    void *rc;
    pthread_join(reader, &rc);
    assert_null(rc);
    stream_release();
    assert_ok(hr_request_wait(inherited.pending, HR_FOREVER, NULL));
    assert_memory_holds(&inherited.gpu, inherited.sample.bytes);
    hr_request_free(inherited.pending);
    memory_destroy(&small);
    memory_destroy(&inherited.gpu);
    sample_destroy(&inherited.sample);
}

static bool read_on_one_core(void *argument)
{
    const struct sample *sample = argument;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    return sched_setaffinity(0, sizeof one, &one) == 0 &&
           hr_read(sample->file, random_bytes(SIZE), SIZE, 0, NULL, NULL) == 0 &&
           count_entries("/proc/self/task") == 1;
}

static void the_thread_count_follows_the_usable_cores(void **state)
{
    (void)state;
    struct sample sample = sample_create(SIZE);
    assert_in_child(read_on_one_core, &sample);
    sample_destroy(&sample);
}

static bool read_without_memlock(void *argument)
{
    /* Root would be exempt from the limit. */
    return setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}) == 0 &&
           (geteuid() != 0 || setuid(65534) == 0) && reads_on_the_host(argument);
}

static void a_memlock_limit_of_zero_stops_nothing(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    assert_ok(hr_configure("cache", "bypass"));
    assert_ok(hr_read(sample.file, sample.bytes, 1, 0, NULL, NULL));
    assert_in_child(read_without_memlock, &sample);
    sample_destroy(&sample);
}

static hr_request *last_request;

/* Stands for CUDA's own exit handler, by which time nothing may be running. */
static void check_nothing_runs(void)
{
    if (!hr_request_done(last_request) && fault_stalled_calls() == 0) {
        _exit(3);
    }
}

/* The whole life of a careless program, which used the host before it started CUDA. */
static int leave_work_pending(const char *scenario)
{
    static struct sample sample;
    sample = sample_create(SIZE);
    unlink(sample.path);
    assert_ok(hr_read(sample.file, sample.bytes, 1, 0, NULL, NULL));
    gpu_start(NULL);
    atexit(check_nothing_runs);
    struct memory memory = memory_create(PLAIN, SIZE);
    if (strcmp(scenario, "stalled file") == 0) {
        fault_stall_file(sample.fd);
    }
    for (int i = 0; i < 200; i++) {
        assert_ok(hr_submit_read(sample.file, memory.data, SIZE, 0, NULL,
                                 i == 199 ? &last_request : NULL));
    }
    usleep(3000);
    return 0;
}

static void returning_from_main_with_requests_pending_exits_with_0(void **state)
{
    (void)state;
    static const char *const scenarios[] = {"busy", "busy", "busy", "stalled file"};
#ifdef __SANITIZE_THREAD__
    SKIP_UNLESS(false, "the requests overlap on purpose");
#endif
    for (size_t i = 0; i < HR_COUNT_OF(scenarios); i++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(30);
            execl("/proc/self/exe", "test_process", scenarios[i], NULL);
            _exit(127);
        }
        int status = -1;
        assert_int_equal(waitpid(child, &status, 0), child);
        assert_int_equal(status, 0);
    }
}

static void *count_cores_while_pinned(void *cores)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    *(unsigned *)cores = hr_usable_cores();
    return NULL;
}

static bool sees_all_cores(void *expected)
{
    unsigned cores = 0;
    pthread_t thread;
    return pthread_create(&thread, NULL, count_cores_while_pinned, &cores) == 0 &&
           pthread_join(thread, NULL) == 0 && cores == *(unsigned *)expected;
}

static void one_pinned_thread_does_not_shrink_the_pool(void **state)
{
    (void)state;
    unsigned cores = hr_usable_cores();
    assert_in_child(sees_all_cores, &cores);
}

static bool fork_and_release(void *child, uint64_t nbytes)
{
    (void)nbytes;
    if (*(pid_t *)child < 0) {
        *(pid_t *)child = fork();
    }
    stream_release();
    return true;
}

static void a_child_forked_by_the_progress_callback_gets_an_error(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    struct memory memory = memory_create(PLAIN, 100);
    pid_t child = -1;
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = fork_and_release;
    options.user_data = &child;
    stream_hold(NULL);
    int rc = hr_read(sample.file, memory.data, 100, 0, &options, NULL);
    if (child == 0) {
        _exit(rc == -ECHILD ? 0 : 1);
    }
    assert_ok(rc);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        return leave_work_pending(argv[1]);
    }
    const struct CMUnitTest tests[] = {
        TEST(a_child_forked_in_mid_transfer_has_host_io_and_clear_errors),
        TEST(the_thread_count_follows_the_usable_cores),
        TEST(a_memlock_limit_of_zero_stops_nothing),
        TEST(returning_from_main_with_requests_pending_exits_with_0),
        TEST(one_pinned_thread_does_not_shrink_the_pool),
        TEST(a_child_forked_by_the_progress_callback_gets_an_error),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
