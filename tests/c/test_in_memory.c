/* Writes to a file that is in memory, as on tmpfs. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "headrace/ranges.h"
#include "storage/mapping.h"
#include "support/faults.h"
#include "support/gpu.h"

#define SIZE ((17 * HR_MIB) + 123)
#define OLD_SIZE (9 * HR_MIB)
#define ROOM (48 * HR_MIB)

/* Its bytes are those that the file should have, with zeros after its end. */
static struct sample create_in_memory(int access)
{
    struct sample sample = {.fd = memfd_create("sample", 0), .size = OLD_SIZE};
    sample.bytes = random_bytes(ROOM);
    memset(sample.bytes + OLD_SIZE, 0, ROOM - OLD_SIZE);
    assert_int_equal(pwrite(sample.fd, sample.bytes, OLD_SIZE, 0), OLD_SIZE);
    int fd = open(hr_path_of_descriptor(sample.fd).text, access);
    assert_ok(hr_open_fd(fd, access == O_RDWR ? "r+" : "w", &sample.file));
    close(fd);
    assert_ok(hr_configure("threads", "4"));
    return sample;
}

static void check_and_destroy(struct sample *sample, size_t size)
{
    assert_file_holds(sample, sample->bytes, size);
    sample_destroy(sample);
}

/* Over some old bytes and past the end, at no page's boundary. Returns whether it was mapped. */
static bool write_and_check(struct sample sample, enum memory_kind kind, uint32_t flags)
{
    const size_t offset = (5 * HR_MIB) + 7;
    struct memory memory = memory_create(kind, SIZE);
    char *fresh = memory_snapshot(&memory);
    memcpy(sample.bytes + offset, fresh, SIZE);
    hr_options options = HR_OPTIONS_INIT;
    options.flags = flags;
    hr_request *request;
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_submit_write(sample.file, memory.data, SIZE, offset, &options, &request));
    assert_ok(hr_request_wait(request, HR_FOREVER, &report));
    hr_request_free(request);
    assert_int_equal(report.routes[HR_ROUTE_BUFFERED], SIZE);
    assert_true(report_mentions(&report, "O_DIRECT was refused"));
    check_and_destroy(&sample, offset + SIZE);
    memory_destroy(&memory);
    free(fresh);
    return report_mentions(&report, "through a mapping");
}

static void a_large_write_goes_through_a_mapping(void **state)
{
    (void)state;
    assert_true(write_and_check(create_in_memory(O_RDWR), PAGEABLE, 0));
    assert_true(write_and_check(create_in_memory(O_RDWR), PLAIN, 0));
    assert_true(write_and_check(create_in_memory(O_RDWR), PLAIN, HR_STREAM_ORDERED));
    int descriptors = count_entries("/proc/self/fd");
    assert_true(write_and_check(create_in_memory(O_WRONLY), PLAIN, 0));
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static void few_threads_or_low_cpu_leave_it_to_pwrite(void **state)
{
    (void)state;
    struct sample sample = create_in_memory(O_RDWR);
    assert_ok(hr_configure("threads", "3"));
    assert_false(write_and_check(sample, PAGEABLE, 0));
    assert_ok(hr_configure("prefer", "low_cpu"));
    assert_false(write_and_check(create_in_memory(O_RDWR), PAGEABLE, 0));
}

static void a_refused_copy_is_made_up_for(void **state)
{
    (void)state;
    fault_fail(CALL_MAPPED_COPY, 0, ALWAYS, EPERM);
    assert_false(write_and_check(create_in_memory(O_RDWR), PAGEABLE, 0));
    fault_fail(CALL_MAPPED_COPY, 1, 2, EFAULT);
    assert_true(write_and_check(create_in_memory(O_RDWR), PAGEABLE, 0));
    assert_int_equal(fault_hits(CALL_MAPPED_COPY), 2);
}

static bool has_userfaultfd(void)
{
    int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | 1); /* for faults in user mode only */
    return fd >= 0 && close(fd) == 0;
}

/* Writes from that offset of a file that ends there or before. Returns whether it was mapped. */
static bool extend_and_check(struct sample sample, enum memory_kind kind, size_t offset)
{
    struct memory memory = memory_create(kind, SIZE);
    char *fresh = memory_snapshot(&memory);
    memcpy(sample.bytes + offset, fresh, SIZE);
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_write(sample.file, memory.data, SIZE, offset, NULL, &report));
    check_and_destroy(&sample, offset + SIZE);
    memory_destroy(&memory);
    free(fresh);
    return report_mentions(&report, "through a mapping");
}

static void new_pages_are_made_with_their_bytes(void **state)
{
    (void)state;
    SKIP_UNLESS(has_userfaultfd(), "userfaultfd is not allowed here");
    struct sample sample = create_in_memory(O_RDWR);
    struct stat status;
    assert_int_equal(fstat(sample.fd, &status), 0);
    sample_destroy(&sample);
    SKIP_UNLESS(status.st_blksize == getpagesize(), "files in memory have huge pages here");
    int descriptors = count_entries("/proc/self/fd");
    fault_fail(CALL_MAPPED_COPY, 0, ALWAYS, EPERM);
    assert_true(extend_and_check(create_in_memory(O_RDWR), PAGEABLE, OLD_SIZE));
    assert_true(extend_and_check(create_in_memory(O_RDWR), PLAIN, OLD_SIZE + 1));
    assert_true(extend_and_check(create_in_memory(O_WRONLY), PAGEABLE, OLD_SIZE + 8191));
    assert_int_equal(fault_hits(CALL_MAPPED_COPY), 0);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
}

static void pages_that_exist_past_the_end_are_written_too(void **state)
{
    (void)state;
    struct sample sample = create_in_memory(O_RDWR);
    assert_int_equal(fallocate(sample.fd, FALLOC_FL_KEEP_SIZE, OLD_SIZE + (5 * HR_MIB), 1), 0);
    assert_true(extend_and_check(sample, PAGEABLE, OLD_SIZE));
}

static void ranges_leave_the_bytes_between_them_alone(void **state)
{
    (void)state;
    const int64_t offsets[] = {30 * HR_MIB, 1, HR_MIB + 9, (2 * HR_MIB) + 9, 45 * HR_MIB};
    const int64_t sizes[] = {12 * HR_MIB, 99, HR_MIB, (4 * HR_MIB) + 1, 23};
    hr_ranges ranges = HR_RANGES_INIT;
    ranges.count = HR_COUNT_OF(offsets);
    ranges.offsets = offsets;
    ranges.sizes = sizes;
    struct sample sample = create_in_memory(O_RDWR);
    struct memory memory = memory_create(PLAIN, SIZE);
    char *fresh = memory_snapshot(&memory);
    for (size_t i = 0, used = 0; i < ranges.count; used += (size_t)sizes[i++]) {
        memcpy(sample.bytes + offsets[i], fresh + used, (size_t)sizes[i]);
    }
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_write_ranges(sample.file, memory.data, SIZE, &ranges, NULL, &report));
    assert_true(report_mentions(&report, "through a mapping"));
    check_and_destroy(&sample, (45 * HR_MIB) + 23);
    memory_destroy(&memory);
    free(fresh);
}

static void a_process_that_locks_its_memory_fills_no_holes(void **state)
{
    (void)state;
    const size_t size = 32 * HR_KIB;
    int fd = memfd_create("holes", 0);
    struct hr_local file;
    struct hr_mapping mapping = {0};
    assert_int_equal(ftruncate(fd, size), 0);
    assert_ok(hr_local_open_fd(&file, fd, "r+"));
    assert_int_equal(mlockall(MCL_FUTURE), 0);
    bool is_mapped = hr_mapping_open(&mapping, &file, HR_WRITE, 0, size);
    munlockall();
    assert_true(is_mapped);
    assert_int_equal(lseek(fd, 0, SEEK_DATA), -1);
    hr_mapping_close(&mapping);
    assert_ok(hr_local_close(&file));
    close(fd);
}

static void a_callers_lease_is_kept(void **state)
{
    (void)state;
    struct sample sample = create_in_memory(O_RDWR);
    struct hr_descriptor_path path = hr_path_of_descriptor(sample.fd);
    assert_ok(hr_close(sample.file));
    int fd = open(path.text, O_WRONLY | O_APPEND);
    SKIP_UNLESS(fcntl(fd, F_SETLEASE, F_WRLCK) == 0, "this kernel gives no lease on a memfd");
    assert_error(hr_open_fd(fd, "w", &sample.file), EBUSY, "lease");
    assert_int_equal(fcntl(fd, F_SETFL, 0), 0);
    assert_ok(hr_open_fd(fd, "w", &sample.file));
    assert_ok(hr_write(sample.file, sample.bytes, SIZE, 0, NULL, NULL));
    assert_int_equal(fcntl(fd, F_GETLEASE), F_WRLCK);
    assert_int_equal(fcntl(fd, F_SETLEASE, F_UNLCK), 0);
    close(fd);
    check_and_destroy(&sample, SIZE);
}

static void a_buffer_that_cannot_be_read_is_an_error_and_no_signal(void **state)
{
    (void)state;
    struct sample sample = create_in_memory(O_RDWR);
    char *buffer = mmap(NULL, SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(buffer + (10 * HR_MIB), 64 * HR_KIB, PROT_NONE), 0);
    assert_error(hr_write(sample.file, buffer, SIZE, 0, NULL, NULL), EFAULT, "cannot write");
    munmap(buffer, SIZE);
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_large_write_goes_through_a_mapping),
        TEST(few_threads_or_low_cpu_leave_it_to_pwrite),
        TEST(a_refused_copy_is_made_up_for),
        TEST(new_pages_are_made_with_their_bytes),
        TEST(pages_that_exist_past_the_end_are_written_too),
        TEST(ranges_leave_the_bytes_between_them_alone),
        TEST(a_process_that_locks_its_memory_fills_no_holes),
        TEST(a_callers_lease_is_kept),
        TEST(a_buffer_that_cannot_be_read_is_an_error_and_no_signal),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
