/* Which route the bytes take, checked against the page cache itself. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "storage/ring.h"
#include "support/gpu.h"

#define SIZE (64 * HR_MIB)

static hr_report read_and_check(const struct sample *sample, enum memory_kind kind)
{
    struct memory memory = memory_create(kind, sample->size);
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read(sample->file, memory.data, memory.size, 0, NULL, &report));
    assert_int_equal(report.nbytes, sample->size);
    assert_memory_holds(&memory, sample->bytes);
    memory_destroy(&memory);
    return report;
}

/* Locks the half in, as some machines reclaim the page cache unasked. The caller unmaps it. */
static void *warm_first_half(const struct sample *sample)
{
    /* Ordinary reads leave readahead marks, which must not drag the cold half in. */
    char piece[65536];
    for (size_t at = 0; at < SIZE; at += sizeof piece) {
        assert_int_equal(pread(sample->fd, piece, sizeof piece, (off_t)at), sizeof piece);
    }
    void *half = mmap(NULL, SIZE / 2, PROT_READ, MAP_SHARED | MAP_POPULATE, sample->fd, 0);
    assert_ptr_not_equal(half, MAP_FAILED);
    /* The sanitizers replace mlock with nothing. */
    syscall(SYS_mlock, half, SIZE / 2);
    assert_int_equal(posix_fadvise(sample->fd, SIZE / 2, 0, POSIX_FADV_DONTNEED), 0);
    return half;
}

static void a_file_that_fits_is_warm_the_second_time(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE + 1);
    /* Some machines reclaim the page cache unasked. */
    bool is_warm = false;
    for (int attempt = 0; !is_warm && attempt < 10; attempt++) {
        sample_evict(&sample);
        hr_report report = read_and_check(&sample, PLAIN);
        assert_int_equal(report.routes[HR_ROUTE_BUFFERED], sample.size);
        assert_true(report_mentions(&report, "fits in memory"));
        is_warm = sample_cached_bytes(&sample) >= sample.size;
    }
    assert_true(is_warm);
    sample_destroy(&sample);
}

static void a_file_too_large_for_memory_stays_out_of_the_cache(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    assert_int_equal(ftruncate(sample.fd, 8 * HR_TIB), 0);
    hr_report report = read_and_check(&sample, PLAIN);
    assert_int_equal(report.routes[HR_ROUTE_ODIRECT], SIZE);
    assert_true(report_mentions(&report, "crowd out"));
    assert_int_equal(sample_cached_bytes(&sample), 0);
    sample_destroy(&sample);
}

static void a_half_cached_file_reads_only_its_cold_half_from_the_disk(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE);
    void *half = warm_first_half(&sample);
    assert_ok(hr_configure("cache", "bypass"));
    hr_report report = read_and_check(&sample, PLAIN);
    assert_int_equal(report.routes[HR_ROUTE_BUFFERED], SIZE / 2);
    assert_int_equal(report.routes[HR_ROUTE_ODIRECT], SIZE / 2);
    assert_true(report_mentions(&report, "already in the page cache"));
    munmap(half, SIZE / 2);
    sample_destroy(&sample);
}

static bool read_as_another_user(void *argument)
{
    const struct sample *sample = argument;
    hr_file *file;
    hr_report report = HR_REPORT_INIT;
    char *memory = random_bytes(SIZE);
    return hr_open(sample->path, "r", &file) == 0 && setuid(65534) == 0 &&
           hr_read(file, memory, SIZE, 0, NULL, &report) == 0 &&
           memcmp(memory, sample->bytes, SIZE) == 0 && report_mentions(&report, "estimated") &&
           report.routes[HR_ROUTE_BUFFERED] >= SIZE / 2 &&
           report.routes[HR_ROUTE_ODIRECT] >= SIZE / 4;
}

static void another_users_cold_data_is_not_taken_for_cached(void **state)
{
    (void)state;
    SKIP_UNLESS(geteuid() == 0, "only root can become another user");
    struct sample sample = sample_create_cold(SIZE);
    assert_int_equal(fchmod(sample.fd, 0644), 0);
    void *half = warm_first_half(&sample);
    assert_ok(hr_configure("cache", "bypass"));
    assert_in_child(read_as_another_user, &sample);
    munmap(half, SIZE / 2);
    sample_destroy(&sample);
}

static void pinned_memory_is_read_in_place(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE + 100);
    assert_ok(hr_configure("cache", "bypass"));
    hr_report report = read_and_check(&sample, PINNED);
    assert_int_equal(report.routes[HR_ROUTE_ODIRECT], sample.size);
    assert_int_equal(report.staged_bytes, 100);
    assert_ok(hr_configure("cache", "keep"));
    assert_int_equal(read_and_check(&sample, PINNED).staged_bytes, 0);
    assert_int_equal(read_and_check(&sample, PLAIN).staged_bytes, sample.size);
    sample_destroy(&sample);
}

static void direct_io_uses_io_uring_unless_it_is_off(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(SIZE + 100);
    assert_ok(hr_configure("cache", "bypass"));
    assert_ok(hr_configure("io_uring", "off"));
    hr_report report = read_and_check(&sample, PLAIN);
    assert_int_equal(report.routes[HR_ROUTE_ODIRECT], sample.size);
    assert_int_equal(report.io_uring_bytes, 0);
    assert_true(report_mentions(&report, "io_uring=off"));

    assert_ok(hr_configure("io_uring", "auto"));
    report = read_and_check(&sample, PLAIN);
    sample_destroy(&sample);
    SKIP_UNLESS(hr_ring_refusal_since(0) == 0, "this machine forbids io_uring");
    assert_int_equal(report.io_uring_bytes, sample.size);
}

static void a_direct_read_sees_dirty_pages_and_a_direct_write_replaces_cached_ones(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(8 * HR_MIB);
    assert_ok(hr_configure("cache", "bypass"));
    memset(sample.bytes + 5000, 'x', 10);
    assert_int_equal(pwrite(sample.fd, sample.bytes + 5000, 10, 5000), 10);
    assert_int_equal(read_and_check(&sample, PLAIN).routes[HR_ROUTE_ODIRECT], sample.size);

    assert_file_holds(&sample, sample.bytes, sample.size);
    char *fresh = random_bytes(sample.size);
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_write(sample.file, fresh, sample.size, 0, NULL, &report));
    assert_int_equal(report.routes[HR_ROUTE_ODIRECT], sample.size);
    assert_file_holds(&sample, fresh, sample.size);
    free(fresh);
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_file_that_fits_is_warm_the_second_time),
        TEST(a_file_too_large_for_memory_stays_out_of_the_cache),
        TEST(a_half_cached_file_reads_only_its_cold_half_from_the_disk),
        TEST(another_users_cold_data_is_not_taken_for_cached),
        TEST(pinned_memory_is_read_in_place),
        TEST(direct_io_uses_io_uring_unless_it_is_off),
        TEST(a_direct_read_sees_dirty_pages_and_a_direct_write_replaces_cached_ones),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
