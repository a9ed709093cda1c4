#include "support/readers.h"

#include <pthread.h>

#define GUARD 37

struct reader {
    const struct sample *sample;
    enum memory_kind kind;
    int steps;
    uint64_t random;
    pthread_t thread;
};

void assert_report_adds_up(const hr_report *report)
{
    uint64_t by_route = 0;
    uint64_t by_replica = 0;
    for (size_t i = 0; i < HR_MAX_ROUTES; i++) {
        by_route += report->routes[i];
    }
    for (size_t i = 0; i < report->replica_count; i++) {
        by_replica += report->replicas[i];
    }
    assert_int_equal(by_route, report->nbytes);
    assert_int_equal(by_replica, report->replica_count > 0 ? report->nbytes : 0);
    assert_true(report->retries <= report->requests);
}

hr_report read_and_check(const struct sample *sample, enum memory_kind kind, size_t offset,
                         size_t size)
{
    struct memory memory = memory_create(kind, GUARD + size + GUARD);
    char *expected = memory_snapshot(&memory);
    size_t start = hr_min(offset, sample->size);
    size_t count = hr_min(size, sample->size - start);
    memcpy(expected + GUARD, sample->bytes + start, count);
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read(sample->file, memory.data + GUARD, size, offset, NULL, &report));
    assert_int_equal(report.nbytes, count);
    assert_report_adds_up(&report);
    assert_memory_holds(&memory, expected);
    free(expected);
    memory_destroy(&memory);
    return report;
}

static void read_ranges(struct reader *reader)
{
    struct range_case *test = range_case_create(&reader->random, reader->sample->size, ANYWHERE);
    hr_report report = range_case_read(test, reader->sample, reader->kind);
    assert_report_adds_up(&report);
    range_case_free(test);
}

/* The cancelled one's memory is freed first, so that a sanitizer sees any late store. */
static void submit_two_and_cancel_one(struct reader *reader, size_t offset, size_t size)
{
    const struct sample *sample = reader->sample;
    struct memory memories[2];
    hr_request *requests[2];
    for (size_t i = 0; i < 2; i++) {
        memories[i] = memory_create(reader->kind, size);
        assert_ok(hr_submit_read(sample->file, memories[i].data, size, offset, NULL, &requests[i]));
    }
    hr_request_wait(requests[1], 1e-6 * (double)random_below(&reader->random, 3000), NULL);
    bool cancelled = hr_request_cancel(requests[1]);
    assert_int_equal(hr_request_wait(requests[1], HR_FOREVER, NULL), cancelled ? -ECANCELED : 0);
    assert_true(hr_request_progress(requests[1]) <= size);
    memory_destroy(&memories[1]);
    assert_ok(hr_request_wait(requests[0], HR_FOREVER, NULL));
    assert_int_equal(hr_request_progress(requests[0]), size);
    assert_memory_holds(&memories[0], sample->bytes + offset);
    memory_destroy(&memories[0]);
    hr_request_free(requests[0]);
    hr_request_free(requests[1]);
}

static void *run_reader(void *argument)
{
    struct reader *reader = argument;
    gpu_start(NULL);
    for (int step = 0; step < reader->steps; step++) {
        size_t offset = random_size(&reader->random, reader->sample->size - 1);
        size_t size = 1 + random_below(&reader->random, reader->sample->size - offset);
        switch ((reader->kind + step) % 3) {
        case 0:
            read_and_check(reader->sample, reader->kind, offset, size);
            break;
        case 1:
            read_ranges(reader);
            break;
        default:
            submit_two_and_cancel_one(reader, offset, size);
        }
    }
    return NULL;
}

void read_on_many_threads(const struct sample *sample, uint64_t seed, int steps)
{
    /* cmocka cannot unwind another thread. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    struct reader readers[MEMORY_KIND_COUNT];
    for (size_t i = 0; i < MEMORY_KIND_COUNT; i++) {
        readers[i] =
            (struct reader){.sample = sample, .kind = i, .steps = steps, .random = seed + i};
        assert_int_equal(pthread_create(&readers[i].thread, NULL, run_reader, &readers[i]), 0);
    }
    for (size_t i = 0; i < MEMORY_KIND_COUNT; i++) {
        pthread_join(readers[i].thread, NULL);
    }
    unsetenv("CMOCKA_TEST_ABORT");
}
