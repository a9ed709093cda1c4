/* Random transfers on every kind of memory, checked against a model of the file and the memory. */
#include <stdio.h>

#include "support/gpu.h"

#define MEMORY_SIZE (10 * HR_MIB)
#define MAX_FILE_SIZE (20 * HR_MIB)

static void configure_one_of(uint64_t *random, const char *name, const char *const values[3])
{
    assert_ok(hr_configure(name, values[random_below(random, 3)]));
}

static void randomise_settings(uint64_t *random)
{
    configure_one_of(random, "cache", (const char *[]){"auto", "bypass", "bypass"});
    configure_one_of(random, "threads", (const char *[]){"auto", "1", "7"});
    configure_one_of(random, "task_size", (const char *[]){"auto", "100000", "8MiB"});
    configure_one_of(random, "staging_size", (const char *[]){"128MiB", "3MiB", "64KiB"});
    configure_one_of(random, "io_uring", (const char *[]){"auto", "auto", "off"});
}

static hr_report move(hr_file *file, bool is_write, bool submits, char *data, size_t size,
                      uint64_t offset)
{
    hr_report report = HR_REPORT_INIT;
    if (submits) {
        hr_request *request;
        assert_ok(is_write ? hr_submit_write(file, data, size, offset, NULL, &request)
                           : hr_submit_read(file, data, size, offset, NULL, &request));
        assert_ok(hr_request_wait(request, HR_FOREVER, &report));
        hr_request_free(request);
    } else {
        assert_ok(is_write ? hr_write(file, data, size, offset, NULL, &report)
                           : hr_read(file, data, size, offset, NULL, &report));
    }
    assert_int_equal(report.routes[HR_ROUTE_BUFFERED] + report.routes[HR_ROUTE_ODIRECT],
                     report.nbytes);
    return report;
}

static void exercise(enum memory_kind kind, uint64_t random)
{
    struct sample sample = sample_create(random_size(&random, MEMORY_SIZE));
    char *file_model = calloc(MAX_FILE_SIZE, 1);
    memcpy(file_model, sample.bytes, sample.size);
    size_t file_size = sample.size;
    struct memory memory = memory_create(kind, MEMORY_SIZE);
    char *memory_model = memory_snapshot(&memory);

    for (int step = 0; step < 40; step++) {
        randomise_settings(&random);
        if (random_below(&random, 2) == 0) {
            sample_evict(&sample);
        }
        size_t skew = random_size(&random, HR_MIB);
        size_t size = random_size(&random, MEMORY_SIZE - skew);
        uint64_t offset = random_size(&random, MAX_FILE_SIZE - MEMORY_SIZE);
        bool is_write = random_below(&random, 3) == 0;
        hr_report report = move(sample.file, is_write, step % 2, memory.data + skew, size, offset);
        if (is_write) {
            assert_int_equal(report.nbytes, size);
            memcpy(file_model + offset, memory_model + skew, size);
            file_size = size > 0 ? hr_max(file_size, offset + size) : file_size;
            assert_file_holds(&sample, file_model, file_size);
        } else {
            assert_int_equal(report.nbytes, hr_min(size, file_size - hr_min(file_size, offset)));
            memcpy(memory_model + skew, file_model + offset, report.nbytes);
        }
        assert_memory_holds(&memory, memory_model);
    }
    free(memory_model);
    free(file_model);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void every_kind_of_memory_matches_the_model(void **state)
{
    (void)state;
    uint64_t seed = test_seed();
    for (int kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        exercise(kind, seed + kind);
    }
}

static void a_write_of_28824001_bytes_keeps_its_tail(void **state)
{
    (void)state;
    struct sample sample = sample_create(0);
    struct memory memory = memory_create(PLAIN, 28824001);
    char *bytes = memory_snapshot(&memory);
    assert_int_equal(move(sample.file, true, false, memory.data, memory.size, 0).nbytes,
                     memory.size);
    assert_ok(hr_sync(sample.file));
    assert_file_holds(&sample, bytes, memory.size);
    free(bytes);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void offsets_and_sizes_above_4_gib_do_not_wrap(void **state)
{
    (void)state;
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    SKIP_UNLESS(false, "a sanitizer's shadow of 4 GiB takes too much memory");
#endif
    struct sample sample = sample_create(4096);
    struct memory mark = memory_create(PLAIN, 5 * HR_MIB);
    char *mark_bytes = memory_snapshot(&mark);
    uint64_t mark_offset = (4 * HR_GIB) + 3;
    move(sample.file, true, false, mark.data, mark.size, mark_offset);

    CUdeviceptr whole;
    size_t size = mark_offset + mark.size;
    assert_cuda(cuMemAlloc(&whole, size));
    assert_ok(hr_configure("cache", "bypass"));
    assert_int_equal(move(sample.file, false, false, (char *)whole, size, 0).nbytes, size);
    assert_memory_holds(&(struct memory){PLAIN, (char *)whole, 4096}, sample.bytes);
    assert_memory_holds(&(struct memory){PLAIN, (char *)whole + mark_offset, mark.size},
                        mark_bytes);
    assert_cuda(cuMemFree(whole));
    free(mark_bytes);
    memory_destroy(&mark);
    sample_destroy(&sample);
}

static void gpu_memory_that_is_too_small_is_refused_untouched(void **state)
{
    (void)state;
    struct sample sample = sample_create(8 * HR_MIB);
    for (int kind = PLAIN; kind < MEMORY_KIND_COUNT; kind++) {
        struct memory memory = memory_create(kind, 2 * VMM_PIECE);
        char *before = memory_snapshot(&memory);
        assert_error(hr_read(sample.file, memory.data + 1, memory.size, 0, NULL, NULL), EINVAL,
                     "too small");
        assert_memory_holds(&memory, before);
        free(before);
        memory_destroy(&memory);
    }
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_kind_of_memory_matches_the_model),
        TEST(a_write_of_28824001_bytes_keeps_its_tail),
        TEST(offsets_and_sizes_above_4_gib_do_not_wrap),
        TEST(gpu_memory_that_is_too_small_is_refused_untouched),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
