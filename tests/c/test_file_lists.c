/* Many files into one buffer, and one file through a few. */
#include "headrace/chunks.h"
#include "support/faults.h"
#include "support/ranges.h"

#define COUNT 60

static struct sample samples[COUNT];
static const char *paths[COUNT];
static int64_t offsets[COUNT];
static int64_t sizes[COUNT];
static size_t total;

static int set_up(void **state)
{
    uint64_t random = test_seed();
    for (size_t i = 0; i < COUNT; i++) {
        size_t size = i % 20 == 5 ? (4 * HR_MIB) + i - 25 : random_size(&random, 300000);
        samples[i] = sample_create(i % 17 == 0 ? 0 : size);
        total += samples[i].size;
    }
    return gpu_start(state);
}

static int tear_down(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT; i++) {
        sample_destroy(&samples[i]);
    }
    return 0;
}

static hr_file_list all_files(void)
{
    for (size_t i = 0; i < COUNT; i++) {
        paths[i] = samples[i].path;
    }
    return (hr_file_list){sizeof(hr_file_list), COUNT, paths, false, offsets, sizes, 0};
}

static void files_of_any_size_land_in_order_and_missing_ones_can_be_skipped(void **state)
{
    (void)state;
    for (int round = 0; round < 2 * MEMORY_KIND_COUNT; round++) {
        assert_ok(hr_configure("threads", round % 2 ? "1" : "8"));
        assert_ok(hr_configure("cache", round % 3 ? "auto" : "bypass"));
        assert_ok(hr_configure("staging_size", round % 4 == 3 ? "1MiB" : "128MiB"));
        sample_evict(&samples[45]);
        struct memory memory = memory_create(round / 2, total + 10);
        char *expected = memory_snapshot(&memory);
        hr_file_list files = all_files();
        files.skip_missing = true;
        paths[round] = "absent";
        hr_report report = HR_REPORT_INIT;
        assert_ok(hr_read_files(&files, memory.data, memory.size, NULL, &report));
        size_t at = 0;
        for (int i = 0; i < COUNT; i++) {
            size_t size = i == round ? 0 : samples[i].size;
            assert_int_equal(offsets[i], at);
            assert_int_equal(sizes[i], i == round ? -1 : (int64_t)size);
            memcpy(expected + at, samples[i].bytes, size);
            at += size;
        }
        assert_int_equal(report.nbytes, at);
        assert_memory_holds(&memory, expected);
        free(expected);
        memory_destroy(&memory);
    }
}

static void the_first_bad_file_is_named_before_anything_moves(void **state)
{
    (void)state;
    struct memory memory = memory_create(PLAIN, total);
    char *old = memory_snapshot(&memory);
    hr_file_list files = all_files();
    assert_error(hr_read_files(&files, memory.data, total - 1, NULL, NULL), EINVAL, "too small");
    assert_int_equal(files.failed, COUNT);
    paths[40] = "absent";
    paths[50] = ".";
    assert_error(hr_read_files(&files, memory.data, total, NULL, NULL), ENOENT, "'absent'");
    assert_int_equal(files.failed, 40);
    files.skip_missing = true;
    assert_error(hr_read_files(&files, memory.data, total, NULL, NULL), EISDIR, "'.'");
    paths[50] = NULL;
    assert_error(hr_read_files(&files, memory.data, total, NULL, NULL), EINVAL, "NULL");
    assert_memory_holds(&memory, old);
    free(old);
    memory_destroy(&memory);
}

static void a_failed_read_names_its_file_and_leaks_nothing(void **state)
{
    (void)state;
    struct memory memory = memory_create(PLAIN, total);
    int descriptors = count_entries("/proc/self/fd");
    for (int skip = 0; skip < 60; skip += 7) {
        hr_file_list files = all_files();
        fault_fail(CALL_BUFFERED_IO, skip, 1, EIO);
        assert_int_equal(hr_read_files(&files, memory.data, total, NULL, NULL), -EIO);
        assert_non_null(strstr(hr_last_error()->message, paths[files.failed]));
    }
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    memory_destroy(&memory);
}

static bool refuse(void *unused, uint64_t nbytes)
{
    (void)unused;
    (void)nbytes;
    return false;
}

static void a_large_file_can_be_cancelled_midway(void **state)
{
    (void)state;
    const struct double_controls *driver = need_double();
    struct memory memory = memory_create(PLAIN, total);
    assert_ok(hr_configure("threads", "1"));
    assert_ok(hr_configure("staging_size", "64KiB"));
    driver->delay_copies(5000);
    hr_file_list files = all_files();
    files.paths += 5;
    files.count = 1;
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = refuse;
    assert_error(hr_read_files(&files, memory.data, total, &options, NULL), ECANCELED, "cancelled");
    memory_destroy(&memory);
}

static void chunks_arrive_in_order_through_five_buffers(void **state)
{
    (void)state;
    const struct sample *sample = &samples[5];
    hr_chunks *chunks;
    hr_buffer *previous = NULL;
    hr_buffer *chunk;
    hr_report report = HR_REPORT_INIT;
    const void *seen[8] = {NULL};
    size_t at = 10;
    assert_ok(hr_chunks_open(sample->file, 100000, 0, at, UINT64_MAX, NULL, &chunks));
    while (hr_chunks_next(chunks, NULL, HR_FOREVER, &chunk, &report) == 0) {
        assert_memory_holds(&(struct memory){PLAIN, hr_buffer_data(chunk), report.nbytes},
                            sample->bytes + at);
        size_t index = 0;
        while (index < 5 && seen[index] != NULL && seen[index] != hr_buffer_data(chunk)) {
            index++;
        }
        assert_true(index < 5);
        seen[index] = hr_buffer_data(chunk);
        at += report.nbytes;
        hr_buffer_free(previous);
        previous = chunk;
    }
    assert_int_equal(at, sample->size);
    hr_chunks_close(chunks);
    hr_buffer_free(previous);
}

static void a_chunk_is_not_refilled_before_its_stream_has_used_it(void **state)
{
    (void)state;
    const struct sample *sample = &samples[5];
    struct memory copy = memory_create(PLAIN, sample->size);
    CUstream stream = stream_create(CU_STREAM_NON_BLOCKING);
    hr_chunks *chunks;
    hr_buffer *chunk;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_chunks_open(sample->file, 300000, 0, 0, UINT64_MAX, NULL, &chunks));
    size_t at = 0;
    for (int rc; (rc = hr_chunks_next(chunks, stream, 0.1, &chunk, &report)) != HR_END;) {
        if (rc == HR_PENDING) {
            stream_release();
            continue;
        }
        assert_ok(rc);
        if (at == 0) {
            stream_hold(stream);
        }
        assert_cuda(cuMemcpyAsync((CUdeviceptr)copy.data + at, (CUdeviceptr)hr_buffer_data(chunk),
                                  report.nbytes, stream));
        at += report.nbytes;
        hr_buffer_free(chunk);
    }
    assert_cuda(cuStreamSynchronize(stream));
    assert_memory_holds(&copy, sample->bytes);
    hr_chunks_close(chunks);
    memory_destroy(&copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(files_of_any_size_land_in_order_and_missing_ones_can_be_skipped),
        TEST(the_first_bad_file_is_named_before_anything_moves),
        TEST(a_failed_read_names_its_file_and_leaks_nothing),
        TEST(a_large_file_can_be_cancelled_midway),
        TEST(chunks_arrive_in_order_through_five_buffers),
        TEST(a_chunk_is_not_refilled_before_its_stream_has_used_it),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
