/* Threads share one file and a small arena, each with a lane of the file that abuts the next. */
#include <pthread.h>

#include "support/gpu.h"

#define THREADS 12
/* Large enough for threads to share its chunks. */
#define LANE ((4 * HR_MIB) + 1234)
#define STEPS 50

struct lane {
    const struct sample *sample;
    uint64_t start;
    uint64_t random;
    struct memory memory;
    char *model;
    pthread_t thread;
};

static hr_override *random_override(uint64_t *random)
{
    hr_override *override;
    assert_ok(hr_override_new(NULL, &override));
    assert_ok(hr_override_set(override, "cache", random_below(random, 2) ? "bypass" : "keep"));
    assert_ok(hr_override_set(override, "threads", random_below(random, 2) ? "1" : "6"));
    assert_ok(hr_override_set(override, "task_size", random_below(random, 2) ? "auto" : "128KiB"));
    return override;
}

static void write_somewhere(struct lane *lane, const hr_options *options)
{
    size_t at = random_size(&lane->random, LANE);
    size_t size =
        random_below(&lane->random, 2) ? LANE - at : random_size(&lane->random, LANE - at);
    char *bytes = random_bytes(LANE);
    memory_put(&lane->memory, bytes);
    assert_ok(
        hr_write(lane->sample->file, lane->memory.data, size, lane->start + at, options, NULL));
    memcpy(lane->model + at, bytes, size);
    free(bytes);
}

static void read_and_maybe_cancel(struct lane *lane, const hr_options *options)
{
    hr_request *request;
    assert_ok(hr_submit_read(lane->sample->file, lane->memory.data, LANE, lane->start, options,
                             &request));
    bool cancelled =
        random_below(&lane->random, 2) &&
        hr_request_wait(request, 1e-6 * (double)random_below(&lane->random, 3000), NULL) >= 0 &&
        hr_request_cancel(request);
    assert_int_equal(hr_request_wait(request, HR_FOREVER, NULL), cancelled ? -ECANCELED : 0);
    hr_request_free(request);
    if (cancelled) {
        assert_ok(hr_read(lane->sample->file, lane->memory.data, LANE, lane->start, options, NULL));
    }
    assert_memory_holds(&lane->memory, lane->model);
}

static void *run_lane(void *argument)
{
    struct lane *lane = argument;
    gpu_start(NULL);
    for (int step = 0; step < STEPS; step++) {
        hr_override *override = random_override(&lane->random);
        hr_options options = HR_OPTIONS_INIT;
        options.override = override;
        (random_below(&lane->random, 3) == 0 ? write_somewhere : read_and_maybe_cancel)(lane,
                                                                                        &options);
        hr_override_free(override);
    }
    return NULL;
}

static void mixed_reads_writes_and_cancellations_keep_every_byte(void **state)
{
    (void)state;
    /* cmocka cannot unwind another thread. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    uint64_t seed = test_seed();
    struct sample sample = sample_create(THREADS * LANE);
    struct lane lanes[THREADS];
    assert_ok(hr_configure("staging_size", "4MiB"));
    for (size_t i = 0; i < THREADS; i++) {
        lanes[i] = (struct lane){.sample = &sample,
                                 .start = i * LANE,
                                 .random = seed + i,
                                 .memory = memory_create(i % MEMORY_KIND_COUNT, LANE),
                                 .model = sample.bytes + (i * LANE)};
        assert_int_equal(pthread_create(&lanes[i].thread, NULL, run_lane, &lanes[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++) {
        pthread_join(lanes[i].thread, NULL);
        memory_destroy(&lanes[i].memory);
    }
    assert_ok(hr_sync(sample.file));
    assert_file_holds(&sample, sample.bytes, sample.size);
    assert_staging_returns_to(4 * HR_MIB);
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(mixed_reads_writes_and_cancellations_keep_every_byte),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
