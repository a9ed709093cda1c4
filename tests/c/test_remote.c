/* Reads of URLs, from a server that fails in the ways that real ones do. */
#include <ftw.h>
#include <stdio.h>
#include <sys/mman.h>

#include "support/readers.h"
#include "support/server.h"

#define SIZE ((3 * HR_MIB) + 4321)
#define GAP (128 * HR_KIB)

struct served {
    struct server *server;
    struct sample sample;
    char cache_dir[32]; /* empty without one */
};

static void reopen(struct served *served)
{
    hr_remote *remote;
    assert_ok(hr_remote_new(NULL, &remote));
    assert_ok(hr_remote_set(remote, "cache_dir", served->cache_dir));
    assert_ok(hr_close(served->sample.file));
    served->sample.file = server_open(served->server, remote);
    hr_remote_free(remote);
}

static struct served serve(size_t size)
{
    struct served served = {.sample = {.size = size, .bytes = random_bytes(size)}};
    served.server = server_start(served.sample.bytes, size);
    reopen(&served);
    return served;
}

static struct served serve_through_cache(size_t size)
{
    struct served served = serve(size);
    snprintf(served.cache_dir, sizeof served.cache_dir, "remote-cache-XXXXXX");
    assert_non_null(mkdtemp(served.cache_dir));
    reopen(&served);
    return served;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status;
    (void)type;
    (void)place;
    return remove(path);
}

static void stop_serving(struct served *served)
{
    assert_ok(hr_close(served->sample.file));
    server_stop(served->server);
    free(served->sample.bytes);
    if (served->cache_dir[0] != '\0') {
        assert_int_equal(nftw(served->cache_dir, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
    }
}

static int read_all(const struct served *served, const hr_options *options)
{
    char *buffer = malloc(served->sample.size);
    int rc = hr_read(served->sample.file, buffer, served->sample.size, 0, options, NULL);
    free(buffer);
    return rc;
}

static void objects_of_any_size_arrive_whole_and_end_where_they_do(void **state)
{
    (void)state;
    static const size_t sizes[] = {0, 1, 16 * HR_KIB, (16 * HR_KIB) + 1, HR_MIB, HR_MIB + 1};
    for (size_t i = 0; i < HR_COUNT_OF(sizes); i++) {
        struct served served = serve(sizes[i]);
        uint64_t size;
        assert_ok(hr_file_size(served.sample.file, &size));
        assert_int_equal(size, sizes[i]);
        hr_report report = read_and_check(&served.sample, i, 0, size + 10);
        assert_int_equal(report.routes[HR_ROUTE_REMOTE], size);
        assert_int_equal(report.requests == 0, size <= 16 * HR_KIB);
        assert_int_equal(report.requests, server_counts(served.server).requests - 1);
        assert_int_equal(read_and_check(&served.sample, i, size, 10).requests, 0);
        stop_serving(&served);
    }
}

static void random_ranges_reach_every_kind_of_memory(void **state)
{
    (void)state;
    static const char *const task_sizes[] = {"auto", "50000", "2MiB"};
    uint64_t random = test_seed();
    struct served served = serve(SIZE);
    for (int i = 0; i < 2 * MEMORY_KIND_COUNT; i++) {
        assert_ok(hr_configure("task_size", task_sizes[random_below(&random, 3)]));
        assert_ok(hr_configure("staging_size", random_below(&random, 2) ? "64KiB" : "128MiB"));
        struct range_case *test = range_case_create(&random, SIZE, ANYWHERE);
        hr_report report = range_case_read(test, &served.sample, i % MEMORY_KIND_COUNT);
        assert_int_equal(report.routes[HR_ROUTE_REMOTE], report.nbytes);
        range_case_free(test);
    }
    stop_serving(&served);
}

/* What the server sees of two ranges of 100 bytes, given in reverse order. */
static struct server_counts cost_of_pair(struct served *served, size_t first, size_t second)
{
    int64_t offsets[] = {(int64_t)second, (int64_t)first};
    hr_ranges ranges = {.size = sizeof ranges, .count = 2, .offsets = offsets, .uniform_size = 100};
    char buffer[200];
    struct server_counts before = server_counts(served->server);
    assert_ok(hr_read_ranges(served->sample.file, buffer, sizeof buffer, &ranges, NULL, NULL));
    assert_memory_equal(buffer, served->sample.bytes + second, 100);
    assert_memory_equal(buffer + 100, served->sample.bytes + first, 100);
    struct server_counts after = server_counts(served->server);
    return (struct server_counts){.requests = after.requests - before.requests,
                                  .served = after.served - before.served};
}

static void ranges_share_a_request_up_to_the_gap(void **state)
{
    (void)state;
    struct served served = serve(SIZE);
    /* The second pair lies in two cells of the planner's grid. */
    static const size_t starts[] = {50000, HR_MIB - 1000};
    for (size_t i = 0; i < HR_COUNT_OF(starts); i++) {
        struct server_counts near = cost_of_pair(&served, starts[i], starts[i] + 100 + GAP);
        assert_int_equal(near.requests, 1);
        assert_int_equal(near.served, 200 + GAP);
        struct server_counts far = cost_of_pair(&served, starts[i], starts[i] + 101 + GAP);
        assert_int_equal(far.requests, 2);
        assert_int_equal(far.served, 200);
    }
    assert_int_equal(cost_of_pair(&served, HR_MIB - 70, HR_MIB - 30).served, 140);
    stop_serving(&served);
}

static void later_reads_reuse_the_connection(void **state)
{
    (void)state;
    struct served served = serve(SIZE);
    for (size_t i = 1; i <= 5; i++) {
        assert_int_equal(read_and_check(&served.sample, PAGEABLE, i * 100000, 5000).requests, 1);
    }
    assert_int_equal(server_counts(served.server).connections, 1);
    stop_serving(&served);
}

static void each_brief_mishap_costs_one_more_request(void **state)
{
    (void)state;
    struct served served = serve(HR_MIB);
    for (enum mishap mishap = MISHAP_CUT_BODY; mishap <= MISHAP_LAST_BRIEF; mishap++) {
        struct server_counts before = server_counts(served.server);
        server_fail(served.server, mishap, 0, 1);
        read_and_check(&served.sample, mishap % 2 ? PLAIN : PAGEABLE, 0, HR_MIB);
        struct server_counts after = server_counts(served.server);
        assert_int_equal(after.requests - before.requests, 2);
        if (mishap == MISHAP_CUT_BODY) {
            assert_int_equal(after.served - before.served, HR_MIB + (HR_MIB / 2));
        }
    }
    stop_serving(&served);
}

static void lasting_mishaps_are_errors_that_leave_the_file_usable(void **state)
{
    (void)state;
    static const struct {
        enum mishap mishap;
        int errnum;
        const char *words;
    } cases[] = {{MISHAP_BUSY, EIO, "503 Service Unavailable: SlowDown (tried 2 times)"},
                 {MISHAP_FORBIDDEN, EACCES, "403"},
                 {MISHAP_MISSING, ENOENT, "404"},
                 {MISHAP_WRONG_RANGE, EPROTO, "Content-Range"}};
    struct served served = serve(SIZE);
    assert_ok(hr_configure("remote_retries", "1"));
    for (size_t i = 0; i < HR_COUNT_OF(cases); i++) {
        server_fail(served.server, cases[i].mishap, 0, ALWAYS);
        assert_error(read_all(&served, NULL), cases[i].errnum, cases[i].words);
    }
    server_heal(served.server);
    read_and_check(&served.sample, PAGEABLE, 0, SIZE);
    stop_serving(&served);
}

static void no_byte_of_a_newer_version_is_used(void **state)
{
    (void)state;
    struct served served = serve(SIZE);
    char *newer = random_bytes(SIZE);
    struct memory memory = memory_create(PAGEABLE, SIZE - HR_MIB);
    char *before = memory_snapshot(&memory);
    server_replace(served.server, newer, SIZE);
    assert_error(hr_read(served.sample.file, memory.data, memory.size, HR_MIB, NULL, NULL), ESTALE,
                 "ETag");
    assert_memory_holds(&memory, before);
    free(before);
    free(newer);
    memory_destroy(&memory);
    stop_serving(&served);
}

static void a_server_that_ignores_ranges_gets_one_request_a_read(void **state)
{
    (void)state;
    uint64_t random = test_seed();
    struct served served = serve(SIZE);
    server_ignore_ranges(served.server);
    reopen(&served);
    for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind++) {
        struct range_case *test = range_case_create(&random, SIZE, ANYWHERE);
        assert_true(range_case_read(test, &served.sample, kind).requests <= 1);
        range_case_free(test);
    }
    server_fail(served.server, MISHAP_CUT_BODY, 0, 1);
    assert_int_equal(read_and_check(&served.sample, PLAIN, 12345, SIZE).retries, 1);
    stop_serving(&served);
}

static bool until_stalled(void *server, uint64_t nbytes)
{
    (void)nbytes;
    return server_counts(server).stalled == 0;
}

static void whatever_waits_for_a_server_can_be_cancelled(void **state)
{
    (void)state;
    struct served served = serve(SIZE);
    server_fail(served.server, MISHAP_STALL, 0, ALWAYS);
    char *buffer = malloc(SIZE);
    hr_request *request;
    assert_ok(hr_submit_read(served.sample.file, buffer, SIZE, 0, NULL, &request));
    server_await_stalled(served.server);
    assert_true(hr_request_cancel(request));
    assert_error(hr_request_wait(request, HR_FOREVER, NULL), ECANCELED, "cancelled");
    hr_request_free(request);
    free(buffer);

    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = until_stalled;
    options.user_data = served.server;
    assert_error(read_all(&served, &options), ECANCELED, "cancelled");
    hr_file *file;
    assert_error(hr_open_with(server_url(served.server), "r", &options, &file), ECANCELED,
                 "cancelled");
    assert_null(file);
    stop_serving(&served);
}

static void a_stalled_read_leaves_the_only_slot_to_others(void **state)
{
    (void)state;
    assert_ok(hr_configure("staging_size", "64KiB"));
    struct served stalled = serve(HR_MIB);
    struct served other = serve(HR_MIB);
    struct memory memory = memory_create(PLAIN, HR_MIB);
    hr_request *request;
    server_fail(stalled.server, MISHAP_STALL, 0, 1);
    assert_ok(hr_submit_read(stalled.sample.file, memory.data, HR_MIB, 0, NULL, &request));
    server_await_stalled(stalled.server);
    assert_int_equal(read_and_check(&other.sample, PLAIN, 0, HR_MIB).staged_bytes, HR_MIB);
    assert_false(hr_request_done(request));

    /* The request has its own reference. */
    assert_ok(hr_close(stalled.sample.file));
    stalled.sample.file = NULL;
    server_heal(stalled.server);
    assert_ok(hr_request_wait(request, HR_FOREVER, NULL));
    assert_memory_holds(&memory, stalled.sample.bytes);
    hr_request_free(request);
    memory_destroy(&memory);
    stop_serving(&stalled);
    stop_serving(&other);
}

static void bad_memory_is_an_error_and_is_not_retried(void **state)
{
    (void)state;
    struct served served = serve(HR_MIB);
    char *memory = mmap(NULL, HR_MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_error(hr_read(served.sample.file, memory, HR_MIB, 0, NULL, NULL), EFAULT, "object");
    assert_int_equal(server_counts(served.server).requests, 2);
    munmap(memory, HR_MIB);
    stop_serving(&served);
}

static void a_failed_copy_to_the_gpu_fails_the_read(void **state)
{
    (void)state;
    const struct double_controls *controls = need_double();
    assert_ok(hr_configure("staging_size", "64KiB"));
    struct served served = serve(HR_MIB);
    struct memory memory = memory_create(PLAIN, HR_MIB);
    controls->fail_call("cuMemcpyHtoDAsync", 2, 1, CUDA_ERROR_INVALID_VALUE);
    assert_true(hr_read(served.sample.file, memory.data, HR_MIB, 0, NULL, NULL) < 0);
    assert_int_equal(hr_last_error()->kind, HR_ERROR_GPU);
    read_and_check(&served.sample, PLAIN, 0, HR_MIB);
    memory_destroy(&memory);
    stop_serving(&served);
}

static void threads_share_a_file_through_mishaps_and_cancellations(void **state)
{
    (void)state;
    uint64_t seed = test_seed();
    struct served served = serve(SIZE);
    assert_ok(hr_configure("threads", "4"));
    assert_ok(hr_configure("task_size", "256KiB"));
    assert_ok(hr_configure("remote_retries", "20"));
    server_fail_at_random(served.server, seed, 16);
    read_on_many_threads(&served.sample, seed, 3);
    stop_serving(&served);
}

static void threads_share_one_slot_and_one_connection(void **state)
{
    (void)state;
    struct served served = serve(SIZE);
    assert_ok(hr_configure("threads", "4"));
    assert_ok(hr_configure("staging_size", "64KiB"));
    assert_ok(hr_configure("remote_connections", "1"));
    read_on_many_threads(&served.sample, test_seed() + 100, 2);
    read_and_check(&served.sample, PLAIN, 0, SIZE);
    assert_int_equal(hr_staging_in_use(), 64 * HR_KIB);
    stop_serving(&served);
}

static void a_list_mixes_urls_with_paths_through_one_slot(void **state)
{
    (void)state;
    struct served served = serve(100001);
    struct sample local = sample_create(3001);
    const char *paths[12];
    struct memory memory = memory_create(PLAIN, HR_MIB);
    char *expected = memory_snapshot(&memory);
    size_t total = 0;
    for (size_t i = 0; i < HR_COUNT_OF(paths); i++) {
        const struct sample *sample = i % 3 == 0 ? &local : &served.sample;
        paths[i] = sample == &local ? local.path : server_url(served.server);
        memcpy(expected + total, sample->bytes, sample->size);
        total += sample->size;
    }
    hr_file_list files = HR_FILE_LIST_INIT;
    files.count = HR_COUNT_OF(paths);
    files.paths = paths;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_configure("staging_size", "64KiB"));
    assert_ok(hr_read_files(&files, memory.data, memory.size, NULL, &report));
    assert_memory_holds(&memory, expected);
    assert_int_equal(report.nbytes, total);
    assert_int_equal(report.routes[HR_ROUTE_REMOTE], 8 * served.sample.size);

    server_fail(served.server, MISHAP_FORBIDDEN, 12, ALWAYS);
    assert_error(hr_read_files(&files, memory.data, memory.size, NULL, NULL), EACCES, paths[1]);
    assert_ptr_equal(paths[files.failed], paths[1]);
    free(expected);
    memory_destroy(&memory);
    sample_destroy(&local);
    stop_serving(&served);
}

static void a_submit_in_a_streams_order_is_over_when_it_returns(void **state)
{
    (void)state;
    struct served served = serve(HR_MIB);
    struct memory memory = memory_create(PLAIN, HR_MIB);
    hr_options options = HR_OPTIONS_INIT;
    options.stream = stream_create(CU_STREAM_NON_BLOCKING);
    options.flags = HR_STREAM_ORDERED;
    hr_request *request;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_submit_read(served.sample.file, memory.data, HR_MIB, 0, &options, &request));
    assert_ok(hr_request_wait(request, 0, &report));
    assert_true(report_mentions(&report, "by blocking"));
    assert_memory_holds(&memory, served.sample.bytes);
    hr_request_free(request);
    memory_destroy(&memory);
    stop_serving(&served);
}

static void threads_fill_a_cache_that_then_serves_alone(void **state)
{
    (void)state;
    uint64_t seed = test_seed() + 200;
    struct served served = serve_through_cache(SIZE);
    assert_ok(hr_configure("threads", "4"));
    assert_ok(hr_configure("remote_retries", "20"));
    server_fail_at_random(served.server, seed, 4);
    read_on_many_threads(&served.sample, seed, 2);
    server_heal(served.server);
    read_and_check(&served.sample, PAGEABLE, 0, SIZE);
    reopen(&served);
    hr_report report = read_and_check(&served.sample, PLAIN, 0, SIZE);
    assert_int_equal(report.requests, 0);
    assert_int_equal(report.routes[HR_ROUTE_REMOTE], 0);
    stop_serving(&served);
}

static void a_cancelled_read_caches_no_half_block(void **state)
{
    (void)state;
    struct served served = serve_through_cache(HR_MIB);
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = until_stalled;
    options.user_data = served.server;
    server_fail(served.server, MISHAP_STALL, 0, 1);
    assert_error(read_all(&served, &options), ECANCELED, "cancelled");
    assert_int_equal(read_and_check(&served.sample, PAGEABLE, 0, HR_MIB).routes[HR_ROUTE_REMOTE],
                     HR_MIB);
    stop_serving(&served);
}

static void the_server_makes_up_for_a_cache_that_cannot_be_read(void **state)
{
    (void)state;
    struct served served = serve_through_cache(SIZE);
    assert_ok(hr_configure("cache", "keep"));
    assert_int_equal(read_and_check(&served.sample, PAGEABLE, HR_MIB + 5, 10).requests, 1);
    assert_int_equal(read_and_check(&served.sample, PAGEABLE, HR_MIB, HR_MIB).requests, 0);
    fault_fail(CALL_BUFFERED_IO, 0, ALWAYS, EIO);
    hr_report report = read_and_check(&served.sample, PLAIN, 0, SIZE);
    assert_int_equal(report.routes[HR_ROUTE_REMOTE], SIZE);
    assert_true(report_mentions(&report, "Input/output error"));
    faults_clear();
    read_and_check(&served.sample, PLAIN, 0, SIZE);
    stop_serving(&served);
}

static bool read_in_child(void *argument)
{
    const struct sample *sample = argument;
    char *buffer = malloc(sample->size);
    bool is_right = hr_read(sample->file, buffer, sample->size, 0, NULL, NULL) == 0 &&
                    memcmp(buffer, sample->bytes, sample->size) == 0;
    free(buffer);
    return is_right;
}

static void a_forked_child_reads_over_its_own_connection(void **state)
{
    (void)state;
#ifdef __SANITIZE_THREAD__
    SKIP_UNLESS(false, "ThreadSanitizer cannot follow threads started after a fork");
#endif
    struct served served = serve(HR_MIB);
    assert_in_child(read_in_child, &served.sample);
    read_and_check(&served.sample, PAGEABLE, 0, HR_MIB);
    assert_int_equal(server_counts(served.server).connections, 2);
    stop_serving(&served);
}

static void redaction_drops_the_user_and_the_query(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"https://user:secret@host:8443/a/b?sig=secret#secret", "https://host:8443/a/b"},
        {"HTTP://user:se@cret@[::1]:80/a@b", "HTTP://[::1]:80/a@b"},
        {"http://user:sec/ret@host/a", "http://host/a"},
        {"http://host?token=secret", "http://host"},
        {"webhdfs://host/a?delegation=secret", "webhdfs://host/a"},
        {"s3://key:sec/ret@bucket/a", "s3://bucket/a"},
        {"s3://bucket/a?b#c@d", "s3://bucket/a?b#c@d"},
        {"folder/a:b@c?d", "folder/a:b@c?d"},
        {"", ""},
    };
    for (size_t i = 0; i < HR_COUNT_OF(cases); i++) {
        char text[64];
        hr_redact(cases[i][0], text, sizeof text);
        assert_string_equal(text, cases[i][1]);
        assert_int_equal(hr_is_url(cases[i][0]), strstr(cases[i][0], "://") != NULL);
    }
    char cut[10];
    hr_redact("http://user:secret@host/a", cut, sizeof cut);
    assert_string_equal(cut, "http://ho");
    assert_false(hr_is_url(NULL));
}

static void errors_show_no_secret(void **state)
{
    (void)state;
    struct served served = serve(SIZE);
    const char *plain = server_url(served.server);
    char url[128];
    snprintf(url, sizeof url, "http://user:secret@%s?sig=secret", plain + strlen("http://"));
    assert_ok(hr_close(served.sample.file));
    assert_ok(hr_open(url, "r", &served.sample.file));
    server_fail(served.server, MISHAP_MISSING, 0, ALWAYS);
    assert_error(read_all(&served, NULL), ENOENT, plain);
    assert_null(strstr(hr_last_error()->message, "secret"));
    hr_file *file;
    assert_error(hr_open(url, "r", &file), ENOENT, plain);
    assert_null(strstr(hr_last_error()->message, "secret"));
    stop_serving(&served);
}

static void bad_arguments_are_refused_before_any_request(void **state)
{
    (void)state;
    struct served served = serve(1);
    hr_file *file;
    assert_error(hr_open(server_url(served.server), "r+", &file), EINVAL, "r or w");
    assert_error(hr_open(server_url(served.server), "w", &file), EROFS, "only s3://");
    assert_error(hr_write(served.sample.file, "x", 1, 0, NULL, NULL), EBADF, "writing");
    assert_error(hr_read(served.sample.file, NULL, 1, 0, NULL, NULL), EINVAL, "NULL");
    assert_int_equal(server_counts(served.server).requests, 1);
    stop_serving(&served);

    hr_remote *remote;
    assert_ok(hr_remote_new(NULL, &remote));
    assert_error(hr_remote_set(remote, "regoin", "x"), EINVAL, "regoin");
    assert_error(hr_remote_set(remote, NULL, "x"), EINVAL, "no remote option");
    assert_error(hr_remote_set(remote, "anonymous", "perhaps"), EINVAL, "true or false");
    assert_error(hr_remote_set(remote, "session_token", "a\nb"), EINVAL, "control character");
    assert_error(hr_remote_set_header(remote, "RANGE", "bytes=0-"), EINVAL, "own to set");
    assert_error(hr_remote_set_header(remote, "X-A", "b\r\nc: d"), EINVAL, "control character");
    assert_error(hr_remote_set_header(remote, "Authorization: secret", ""), EINVAL, "name");
    assert_null(strstr(hr_last_error()->message, "secret"));
    assert_error(hr_remote_set_credentials(remote, NULL, NULL, NULL), EINVAL, "NULL");
    assert_error(hr_remote_set_token_source(remote, "s3", NULL, NULL, NULL), EINVAL, "gs or azure");
    hr_remote_free(remote);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        REMOTE_TEST(objects_of_any_size_arrive_whole_and_end_where_they_do),
        REMOTE_TEST(random_ranges_reach_every_kind_of_memory),
        REMOTE_TEST(ranges_share_a_request_up_to_the_gap),
        REMOTE_TEST(later_reads_reuse_the_connection),
        REMOTE_TEST(each_brief_mishap_costs_one_more_request),
        REMOTE_TEST(lasting_mishaps_are_errors_that_leave_the_file_usable),
        REMOTE_TEST(no_byte_of_a_newer_version_is_used),
        REMOTE_TEST(a_server_that_ignores_ranges_gets_one_request_a_read),
        REMOTE_TEST(whatever_waits_for_a_server_can_be_cancelled),
        REMOTE_TEST(a_stalled_read_leaves_the_only_slot_to_others),
        REMOTE_TEST(bad_memory_is_an_error_and_is_not_retried),
        REMOTE_TEST(a_failed_copy_to_the_gpu_fails_the_read),
        REMOTE_TEST(threads_share_a_file_through_mishaps_and_cancellations),
        REMOTE_TEST(threads_share_one_slot_and_one_connection),
        REMOTE_TEST(a_list_mixes_urls_with_paths_through_one_slot),
        REMOTE_TEST(a_submit_in_a_streams_order_is_over_when_it_returns),
        REMOTE_TEST(threads_fill_a_cache_that_then_serves_alone),
        REMOTE_TEST(a_cancelled_read_caches_no_half_block),
        REMOTE_TEST(the_server_makes_up_for_a_cache_that_cannot_be_read),
        REMOTE_TEST(a_forked_child_reads_over_its_own_connection),
        REMOTE_TEST(redaction_drops_the_user_and_the_query),
        REMOTE_TEST(errors_show_no_secret),
        REMOTE_TEST(bad_arguments_are_refused_before_any_request),
    };
    return cmocka_run_group_tests(tests, remote_start, NULL);
}
