/* One file from a copy in memory, one on disk and two servers, any of which may fail. */
#include <stdatomic.h>
#include <stdio.h>

#include "support/readers.h"
#include "support/server.h"

/* More than one replica may claim at first. */
#define LARGE ((6 * HR_MIB) + 4321)
#define SMALL ((2 * HR_MIB) + 4321)

enum place {
    MEMORY,
    DISK,
    SERVER,
    MIRROR,
    PLACE_COUNT
};

struct copies {
    struct sample local;
    struct server *server;
    struct server *mirror;
    hr_replica replicas[PLACE_COUNT];
    atomic_int releases[PLACE_COUNT];
    struct sample all; /* its file is the replicas' */
};

static void count_release(void *count)
{
    ++*(atomic_int *)count;
}

static void make_copies(struct copies *copies, size_t size)
{
    *copies = (struct copies){.local = sample_create(size)};
    copies->all = (struct sample){.size = size, .bytes = copies->local.bytes};
    copies->server = server_start(copies->all.bytes, size);
    copies->mirror = server_start(copies->all.bytes, size);
    const char *paths[] = {NULL, copies->local.path, server_url(copies->server),
                           server_url(copies->mirror)};
    for (size_t i = 0; i < PLACE_COUNT; i++) {
        copies->replicas[i] = (hr_replica){.size = sizeof(hr_replica),
                                           .path = paths[i],
                                           .release = count_release,
                                           .user_data = &copies->releases[i]};
    }
    copies->replicas[MEMORY].memory = copies->all.bytes;
    copies->replicas[MEMORY].memory_size = size;
    /* Only pread can be made to fail. */
    assert_ok(hr_configure("cache", "keep"));
}

static int open_places(struct copies *copies, enum place first, enum place last)
{
    assert_ok(hr_close(copies->all.file));
    return hr_open_replicas(&copies->replicas[first], last - first + 1, NULL, &copies->all.file);
}

static void destroy_copies(struct copies *copies)
{
    assert_ok(hr_close(copies->all.file));
    server_stop(copies->server);
    server_stop(copies->mirror);
    sample_destroy(&copies->local);
}

static void assert_releases(const struct copies *copies, int count)
{
    for (size_t i = 0; i < PLACE_COUNT; i++) {
        assert_int_equal(copies->releases[i], count);
    }
}

static void each_kind_serves_random_ranges_alone(void **state)
{
    (void)state;
    static const hr_route routes[] = {HR_ROUTE_MEMORY, HR_ROUTE_BUFFERED, HR_ROUTE_REMOTE};
    uint64_t random = test_seed();
    struct copies copies;
    make_copies(&copies, SMALL);
    for (enum place place = MEMORY; place <= SERVER; place++) {
        assert_ok(open_places(&copies, place, place));
        for (enum memory_kind kind = PAGEABLE; kind <= POOL; kind++) {
            assert_ok(hr_configure("staging_size", random_below(&random, 2) ? "64KiB" : "128MiB"));
            struct range_case *test = range_case_create(&random, SMALL, ANYWHERE);
            hr_report report = range_case_read(test, &copies.all, kind);
            assert_int_equal(report.routes[routes[place]], report.nbytes);
            assert_int_equal(report.replicas[0], report.nbytes);
            range_case_free(test);
        }
    }
    destroy_copies(&copies);
}

static void a_read_of_one_chunk_prefers_memory_and_then_the_disk(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, LARGE);
    for (enum place best = MEMORY; best <= DISK; best++) {
        assert_ok(open_places(&copies, best, MIRROR));
        assert_int_equal(read_and_check(&copies.all, PAGEABLE, HR_MIB, 10).replicas[0], 10);
        /* Whatever rates that measures. */
        read_and_check(&copies.all, PAGEABLE, 0, LARGE);
        assert_int_equal(read_and_check(&copies.all, PAGEABLE, HR_MIB, 10).replicas[0], 10);
    }
    destroy_copies(&copies);
}

static void a_disk_that_fails_in_mid_read_is_dropped_and_rests(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, SMALL);
    assert_ok(hr_configure("threads", "1"));
    assert_ok(hr_configure("task_size", "256KiB"));
    assert_ok(open_places(&copies, DISK, SERVER));
    fault_fail(CALL_BUFFERED_IO, 1, ALWAYS, EIO);
    hr_report report = read_and_check(&copies.all, PLAIN, 0, SMALL);
    assert_true(report_mentions(&report, copies.local.path));
    assert_true(report_mentions(&report, "Input/output error"));
    assert_int_equal(report.replicas[1], report.routes[HR_ROUTE_REMOTE]);
    faults_clear();
    report = read_and_check(&copies.all, PAGEABLE, 0, SMALL);
    assert_int_equal(report.replicas[0], 0);
    assert_true(report_mentions(&report, "earlier read"));

    server_fail(copies.server, MISHAP_MISSING, 0, ALWAYS);
    assert_int_equal(read_and_check(&copies.all, PAGEABLE, 0, SMALL).replicas[0], SMALL);
    destroy_copies(&copies);
}

static void a_copy_that_shrank_or_changed_its_version_is_dropped(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, SMALL);
    assert_ok(open_places(&copies, DISK, MIRROR));
    char *newer = random_bytes(SMALL);
    server_replace(copies.server, newer, SMALL);
    assert_int_equal(ftruncate(copies.local.fd, 1000), 0);
    hr_report report = read_and_check(&copies.all, PLAIN, 0, SMALL);
    assert_int_equal(report.replicas[2], SMALL);
    assert_true(report_mentions(&report, "dropped"));
    free(newer);
    destroy_copies(&copies);
}

static void a_server_that_fails_in_mid_body_leaves_its_chunks_to_another(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, SMALL);
    assert_ok(hr_configure("remote_retries", "0"));
    for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind++) {
        assert_ok(open_places(&copies, SERVER, MIRROR));
        server_fail(copies.server, MISHAP_CUT_BODY, 0, ALWAYS);
        hr_report report = read_and_check(&copies.all, kind, 0, SMALL);
        assert_true(report_mentions(&report, server_url(copies.server)));
        server_heal(copies.server);
    }
    destroy_copies(&copies);
}

static void a_silent_server_loses_its_chunks_long_before_the_timeout(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, SMALL);
    assert_ok(open_places(&copies, SERVER, MIRROR));
    server_fail(copies.server, MISHAP_STALL, 0, ALWAYS);
    hr_report report = read_and_check(&copies.all, PLAIN, 0, SMALL);
    assert_true(report_mentions(&report, "it is silent or too slow"));
    assert_int_equal(report.retries, 0);
    destroy_copies(&copies);
}

static void the_last_replicas_failure_is_the_reads(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, SMALL);
    assert_ok(open_places(&copies, DISK, SERVER));
    fault_fail(CALL_BUFFERED_IO, 0, ALWAYS, EACCES);
    server_fail(copies.server, MISHAP_FORBIDDEN, 0, ALWAYS);
    char *buffer = malloc(SMALL);
    assert_error(hr_read(copies.all.file, buffer, SMALL, 0, NULL, NULL), EACCES, "replica");
    free(buffer);
    server_heal(copies.server);
    assert_int_equal(read_and_check(&copies.all, PAGEABLE, 0, SMALL).replicas[1], SMALL);
    destroy_copies(&copies);
}

static void a_server_that_ignores_ranges_is_the_last_resort(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, LARGE);
    server_ignore_ranges(copies.mirror);
    assert_ok(open_places(&copies, SERVER, MIRROR));
    assert_int_equal(read_and_check(&copies.all, PAGEABLE, 0, SMALL).replicas[1], 0);
    server_fail(copies.server, MISHAP_MISSING, 0, ALWAYS);
    assert_int_equal(read_and_check(&copies.all, PAGEABLE, HR_MIB, 10).replicas[1], 10);
    assert_int_equal(read_and_check(&copies.all, PAGEABLE, 0, LARGE).requests, 1);
    destroy_copies(&copies);
}

static void a_fast_replica_that_stands_by_holds_up_no_chunk(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, SMALL);
    server_ignore_ranges(copies.mirror);
    assert_ok(open_places(&copies, SERVER, MIRROR));
    server_fail(copies.server, MISHAP_MISSING, 0, ALWAYS);
    assert_int_equal(read_and_check(&copies.all, PAGEABLE, 0, SMALL).replicas[1], SMALL);

    /* The retries make it the slower. Both have then been dropped, so both are tried again. */
    server_fail(copies.server, MISHAP_HANG_UP, 0, 2);
    server_fail(copies.mirror, MISHAP_MISSING, 0, 1);
    assert_int_equal(read_and_check(&copies.all, PAGEABLE, 0, HR_MIB).replicas[0], HR_MIB);

    char *buffer = malloc(SMALL);
    hr_request *request;
    assert_ok(hr_submit_read(copies.all.file, buffer, SMALL, 0, NULL, &request));
    assert_int_equal(hr_request_wait(request, 20, NULL), 0);
    assert_memory_equal(buffer, copies.all.bytes, SMALL);
    hr_request_free(request);
    free(buffer);
    destroy_copies(&copies);
}

static void threads_share_replicas_through_mishaps_and_cancellations(void **state)
{
    (void)state;
    uint64_t seed = test_seed();
    struct copies copies;
    make_copies(&copies, SMALL);
    assert_ok(hr_configure("threads", "2"));
    assert_ok(hr_configure("task_size", "128KiB"));
    assert_ok(hr_configure("remote_retries", "0"));
    for (enum place first = MEMORY; first <= DISK; first++) {
        assert_ok(hr_configure("staging_size", first == MEMORY ? "64KiB" : "128MiB"));
        assert_ok(open_places(&copies, first, MIRROR));
        fault_fail(CALL_BUFFERED_IO, 20, 3, EIO);
        server_fail_at_random(copies.server, seed, 4);
        read_on_many_threads(&copies.all, seed + (10 * (uint64_t)first), 2);
        server_heal(copies.server);
        faults_clear();
    }
    destroy_copies(&copies);
}

static void release_comes_once_when_the_file_is_closed_and_idle(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, SMALL);
    server_fail(copies.mirror, MISHAP_MISSING, 0, ALWAYS);
    assert_ok(open_places(&copies, MEMORY, MIRROR));
    struct memory memory = memory_create(PLAIN, SMALL);
    CUstream stream = stream_create(CU_STREAM_NON_BLOCKING);
    hr_options options = HR_OPTIONS_INIT;
    options.stream = stream;
    hr_request *request;
    stream_hold(stream);
    assert_ok(hr_submit_read(copies.all.file, memory.data, SMALL, 0, &options, &request));
    assert_ok(hr_close(copies.all.file));
    copies.all.file = NULL;
    assert_releases(&copies, 0);

    stream_release();
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_request_wait(request, HR_FOREVER, &report));
    assert_releases(&copies, 1);
    assert_int_equal(report.replica_count, PLACE_COUNT);
    assert_int_equal(report.replicas[MIRROR], 0);
    assert_true(report_mentions(&report, "404"));
    assert_memory_holds(&memory, copies.all.bytes);
    hr_request_free(request);
    memory_destroy(&memory);
    destroy_copies(&copies);
}

static void copies_that_differ_are_refused_and_nothing_is_released(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, SMALL);
    static const size_t places[] = {0, SMALL - 1};
    for (size_t i = 0; i < HR_COUNT_OF(places); i++) {
        copies.all.bytes[places[i]] ^= 1;
        server_replace(copies.mirror, copies.all.bytes, SMALL);
        copies.all.bytes[places[i]] ^= 1;
        char words[48];
        snprintf(words, sizeof words, "differ at byte %zu", places[i]);
        assert_error(open_places(&copies, MEMORY, MIRROR), EINVAL, words);
    }
    server_replace(copies.mirror, copies.all.bytes, SMALL - 1);
    assert_error(open_places(&copies, MEMORY, MIRROR), EINVAL, "differ in size");

    server_fail(copies.server, MISHAP_MISSING, 0, ALWAYS);
    server_fail(copies.mirror, MISHAP_MISSING, 0, ALWAYS);
    assert_error(open_places(&copies, SERVER, MIRROR), ENOENT, "404");
    assert_null(copies.all.file);
    assert_releases(&copies, 0);
    destroy_copies(&copies);
}

static void empty_copies_make_an_empty_file(void **state)
{
    (void)state;
    struct copies copies;
    make_copies(&copies, 0);
    assert_ok(open_places(&copies, MEMORY, MIRROR));
    hr_report report = read_and_check(&copies.all, PAGEABLE, 0, 10);
    assert_false(report_mentions(&report, "dropped"));
    destroy_copies(&copies);
}

static void bad_replicas_are_refused(void **state)
{
    (void)state;
    hr_replica replicas[HR_MAX_REPLICAS + 1];
    for (size_t i = 0; i < HR_COUNT_OF(replicas); i++) {
        replicas[i] = (hr_replica){.size = sizeof(hr_replica), .memory = "abc", .memory_size = 3};
    }
    hr_file *file;
    assert_ok(hr_open_replicas(replicas, HR_MAX_REPLICAS, NULL, &file));
    assert_error(hr_write(file, "x", 1, 0, NULL, NULL), EBADF, "writing");
    assert_ok(hr_close(file));
    assert_error(hr_open_replicas(replicas, HR_MAX_REPLICAS + 1, NULL, &file), EINVAL, "1 to 16");
    assert_error(hr_open_replicas(replicas, 0, NULL, &file), EINVAL, "1 to 16");
    assert_error(hr_open_replicas(NULL, 1, NULL, &file), EINVAL, "1 to 16");
    assert_error(hr_open_replicas(replicas, 1, NULL, NULL), EINVAL, "a place for the file");

    struct memory on_gpu = memory_create(PLAIN, 3);
    const struct {
        hr_replica replica;
        const char *words;
    } cases[] = {
        {{.memory = "abc", .memory_size = 3}, "HR_REPLICA_INIT"},
        {{.size = sizeof(hr_replica), .path = "a", .memory = "abc"}, "a path and memory"},
        {{.size = sizeof(hr_replica), .memory_size = 3}, "neither"},
        {{.size = sizeof(hr_replica), .memory = on_gpu.data, .memory_size = 3}, "GPU memory"},
    };
    for (size_t i = 0; i < HR_COUNT_OF(cases); i++) {
        replicas[1] = cases[i].replica;
        assert_error(hr_open_replicas(replicas, 2, NULL, &file), EINVAL, cases[i].words);
    }
    memory_destroy(&on_gpu);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        REMOTE_TEST(each_kind_serves_random_ranges_alone),
        REMOTE_TEST(a_read_of_one_chunk_prefers_memory_and_then_the_disk),
        REMOTE_TEST(a_disk_that_fails_in_mid_read_is_dropped_and_rests),
        REMOTE_TEST(a_copy_that_shrank_or_changed_its_version_is_dropped),
        REMOTE_TEST(a_server_that_fails_in_mid_body_leaves_its_chunks_to_another),
        REMOTE_TEST(a_silent_server_loses_its_chunks_long_before_the_timeout),
        REMOTE_TEST(the_last_replicas_failure_is_the_reads),
        REMOTE_TEST(a_server_that_ignores_ranges_is_the_last_resort),
        REMOTE_TEST(a_fast_replica_that_stands_by_holds_up_no_chunk),
        REMOTE_TEST(threads_share_replicas_through_mishaps_and_cancellations),
        REMOTE_TEST(release_comes_once_when_the_file_is_closed_and_idle),
        REMOTE_TEST(copies_that_differ_are_refused_and_nothing_is_released),
        REMOTE_TEST(empty_copies_make_an_empty_file),
        REMOTE_TEST(bad_replicas_are_refused),
    };
    return cmocka_run_group_tests(tests, remote_start, NULL);
}
