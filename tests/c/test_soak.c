/*
 * Threads mix every kind of transfer for HEADRACE_TEST_SOAK_SECONDS. They pause between rounds, so
 * that what the process holds then does not depend on what happens to be in flight.
 */
#include <inttypes.h>

#include "support/soak_worker.h"
#include "support/usage.h"

#define THREADS 32
#define ROUNDS (IS_SANITIZED ? 4 : 10)
#define WARM_UP_ROUNDS 2
#define DEFAULT_SECONDS (IS_SANITIZED ? 1.0 : 2.0)
/* A shorter run would spend its time on making large files. */
#define LONG_RUN_SECONDS 20.0
#define HANG_SECONDS 120

/* The library's pools grow with the busiest moment so far, which may come at any time. */
#define MAX_POOL_WORKERS ((2 * 16) + 2)
#define MAX_LIBRARY_THREADS                                                                        \
    (MAX_POOL_WORKERS + THREADS + 2) /* one for each stream; two that poll */
#define MAX_RINGS (THREADS + MAX_LIBRARY_THREADS)
/* For those pools, the driver's, and requests that have completed but are not yet torn down. */
#define DESCRIPTOR_SLACK THREADS
/* The allocator's cache in each thread counts as in use. */
#define HEAP_SLACK (8 * HR_MIB)
#define RESIDENT_SLACK (48 * HR_MIB)

static const char *const tally_names[TALLY_COUNT] = {
    [READS] = "reads",
    [WRITES] = "writes",
    [RANGE_READS] = "range reads",
    [RANGE_WRITES] = "range writes",
    [SUBMITS] = "of all those, plain submits",
    [ORDERED_SUBMITS] = "of all those, stream-ordered submits",
    [CANCELLATIONS_ASKED] = "cancellations asked for",
    [CANCELLATIONS] = "cancellations that took effect",
    [CLOSES] = "closes with a request pending",
    [VERIFIED_BYTES] = "bytes verified",
    [DIRECT_BYTES] = "bytes moved with O_DIRECT",
};

static struct soak soak = {.constant_lock = PTHREAD_MUTEX_INITIALIZER};
static struct worker workers[THREADS];

static double soak_seconds(void)
{
    const char *text = getenv("HEADRACE_TEST_SOAK_SECONDS");
    char *end = NULL;
    double seconds = text != NULL ? strtod(text, &end) : DEFAULT_SECONDS;
    if (!(seconds > 0 && seconds <= 1e6) || (end != NULL && *end != '\0')) {
        fail_msg("HEADRACE_TEST_SOAK_SECONDS must be above 0 and at most 1e6, not '%s'", text);
    }
    return seconds;
}

/* The first is the largest. All are odd, so that neighbours in the shared file share a page. */
static size_t part_size(size_t index, bool is_long)
{
    if (is_long) {
        return (index % 4 == 0 ? 40 * HR_MIB : 2 * HR_MIB) + 1235;
    }
    return (index == 0 ? 5 * HR_MIB : 192 * HR_KIB) + 1235;
}

static void *run_worker(void *argument)
{
    gpu_start(NULL);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&soak.barrier);
        do {
            worker_step(argument);
        } while (hr_now() < soak.round_end);
        pthread_barrier_wait(&soak.barrier);
    }
    /* It stays for the last sample. */
    pthread_barrier_wait(&soak.barrier);
    return NULL;
}

static void start_workers(bool is_long)
{
    uint64_t seed = test_seed();
    size_t shared_size = 0;
    pthread_barrier_init(&soak.barrier, NULL, THREADS + 1);
    for (size_t i = 0; i < THREADS; i++) {
        size_t size = part_size(i, is_long);
        workers[i] = (struct worker){.soak = &soak,
                                     .own = sample_create(size),
                                     .shared_start = shared_size,
                                     .random = seed + i,
                                     .download = memory_create(PINNED, size + MARGIN),
                                     .stream = stream_create(CU_STREAM_NON_BLOCKING)};
        for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind++) {
            workers[i].memory[kind] = memory_create(kind, size + MARGIN);
        }
        shared_size += size;
        assert_int_equal(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]), 0);
    }
    soak.shared = sample_create(shared_size);
    soak.constant = sample_create(part_size(0, is_long));
    soak.noise = memory_create(PINNED, part_size(0, is_long) + MARGIN + NOISE_STARTS);
}

static void verify_and_destroy(struct sample *sample)
{
    assert_file_holds(sample, sample->bytes, sample->size);
    sample_destroy(sample);
}

static void finish_workers(void)
{
    pthread_barrier_wait(&soak.barrier);
    for (struct worker *worker = workers; worker < workers + THREADS; worker++) {
        pthread_join(worker->thread, NULL);
        verify_and_destroy(&worker->own);
        memory_destroy(&worker->download);
        for (enum memory_kind kind = PAGEABLE; kind <= PLAIN; kind++) {
            memory_destroy(&worker->memory[kind]);
        }
    }
    verify_and_destroy(&soak.shared);
    verify_and_destroy(&soak.constant);
    memory_destroy(&soak.noise);
    pthread_barrier_destroy(&soak.barrier);
}

/* The cap hides a slot that was never given back, but a lower cap frees only those that were. */
static void assert_staging_can_be_freed(void)
{
    char cap[HR_SETTING_VALUE_MAX];
    assert_ok(hr_setting_get(NULL, "staging_size", cap));
    assert_staging_returns_to(strtoull(cap, NULL, 10));
    assert_ok(hr_configure("staging_size", "64KiB"));
    /* A stream's thread gives its slots back just after its last request has completed. */
    uint64_t deadline = hr_now() + (10 * HR_SECOND);
    do {
        assert_ok(hr_read(soak.constant.file, workers[0].memory[PLAIN].data, 1, 0, NULL, NULL));
    } while (hr_staging_in_use() > 64 * HR_KIB && hr_now() < deadline);
    assert_true(hr_staging_in_use() <= 64 * HR_KIB);
    assert_ok(hr_configure("staging_size", cap));
}

static struct usage measure_at_rest(double seconds)
{
    uint64_t staging = hr_staging_in_use();
    assert_staging_can_be_freed();
    /* A new handle has one descriptor, and a used one may have more. */
    reopen(&soak.shared);
    reopen(&soak.constant);
    for (size_t i = 0; i < THREADS; i++) {
        reopen(&workers[i].own);
    }
    struct usage usage = usage_measure();
    uint64_t operations = soak.tallies[READS] + soak.tallies[WRITES] + soak.tallies[RANGE_READS] +
                          soak.tallies[RANGE_WRITES];
    print_message("%7.1f %10" PRIu64 " %11" PRIu64 " %5" PRIu64 " %7" PRIu64 " %11" PRIu64
                  " %9" PRIu64 " %12" PRIu64 "\n",
                  seconds, operations, usage.descriptors, usage.rings, usage.threads,
                  staging / HR_KIB, usage.heap / HR_KIB, usage.resident / HR_KIB);
    return usage;
}

static void assert_at_most(const char *what, uint64_t amount, uint64_t limit)
{
    if (amount > limit) {
        fail_msg("%s grew to %" PRIu64 ", above the limit of %" PRIu64, what, amount, limit);
    }
}

static void assert_flat(const struct usage *now, const struct usage *warm)
{
    assert_at_most("descriptors", now->descriptors, warm->descriptors + DESCRIPTOR_SLACK);
    assert_at_most("rings", now->rings, MAX_RINGS);
    assert_at_most("threads", now->threads, warm->threads + MAX_LIBRARY_THREADS);
    assert_at_most("the heap", now->heap, warm->heap + HEAP_SLACK);
    /* A sanitizer's own records of freed memory and past accesses keep growing. */
    if (!IS_SANITIZED) {
        assert_at_most("resident memory", now->resident, warm->resident + RESIDENT_SLACK);
    }
}

static void a_long_mix_keeps_every_byte_and_leaks_nothing(void **state)
{
    (void)state;
    double seconds = soak_seconds();
    /* cmocka cannot unwind another thread. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    start_workers(seconds >= LONG_RUN_SECONDS);
    print_message(
        "seconds operations descriptors rings threads staging KiB  heap KiB resident KiB\n");
    struct usage warm = {0};
    uint64_t start = hr_now();
    for (int round = 1; round <= ROUNDS; round++) {
        alarm((unsigned)(seconds / ROUNDS) + HANG_SECONDS);
        soak.round_end = start + (uint64_t)(seconds * HR_SECOND * round / ROUNDS);
        pthread_barrier_wait(&soak.barrier);
        pthread_barrier_wait(&soak.barrier);
        struct usage now = measure_at_rest((double)(hr_now() - start) / HR_SECOND);
        if (round <= WARM_UP_ROUNDS) {
            warm = now;
        }
        assert_flat(&now, &warm);
    }
    alarm(0);
    finish_workers();
    for (enum tally kind = 0; kind < TALLY_COUNT; kind++) {
        print_message("%14" PRIu64 " %s\n", soak.tallies[kind], tally_names[kind]);
        /* Not every file system has O_DIRECT. */
        assert_true(soak.tallies[kind] > 0 || kind == DIRECT_BYTES);
    }
}

int main(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    const struct CMUnitTest tests[] = {
        TEST(a_long_mix_keeps_every_byte_and_leaks_nothing),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
