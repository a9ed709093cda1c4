/* Opening, closing and the arguments of a transfer. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "source/file.h"
#include "support/files.h"

static void what_cannot_be_opened_is_named_with_the_cause(void **state)
{
    (void)state;
    hr_file *file;
    assert_error(hr_open("missing/x", "r", &file), ENOENT, "cannot open 'missing/x': No such file");
    assert_null(file);
    assert_error(hr_open(".", "r", &file), EISDIR, "'.'");
    assert_error(hr_open("/dev/zero", "r", &file), EINVAL, "character device");
    assert_error(hr_open("/proc/self/status", "r", &file), EINVAL, "no true size");
    assert_error(hr_open_fd(-1, "r", &file), EBADF, "<descriptor -1>");
    assert_error(hr_open(NULL, "r", &file), EINVAL, "NULL");
    unlink("fifo");
    assert_int_equal(mkfifo("fifo", 0600), 0);
    assert_error(hr_open("fifo", "r", &file), EINVAL, "pipe");
    unlink("fifo");
}

static void only_the_w_modes_truncate(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    hr_file *file;
    static const char *const bad_modes[] = {"", "a", "rw", "wr", "w++", "wbb", "wt"};
    for (size_t i = 0; i < HR_COUNT_OF(bad_modes); i++) {
        assert_error(hr_open(sample.path, bad_modes[i], &file), EINVAL, "mode must be");
    }
    assert_error(hr_open(sample.path, "x", &file), EEXIST, sample.path);
    assert_ok(hr_open(sample.path, "rb", &file));
    assert_error(hr_write(file, "x", 1, 0, NULL, NULL), EBADF, "not open for writing");
    assert_ok(hr_close(file));
    assert_file_holds(&sample, sample.bytes, 100);

    char byte;
    assert_ok(hr_open(sample.path, "wb", &file));
    assert_error(hr_read(file, &byte, 1, 0, NULL, NULL), EBADF, "not open for reading");
    assert_ok(hr_close(file));
    assert_file_holds(&sample, "", 0);
    sample_destroy(&sample);
}

static void a_descriptor_stays_the_callers_and_its_flags_do_not_bend_offsets(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(8192);
    static const int flags[] = {O_RDWR, O_RDWR | O_APPEND, O_RDWR | O_DIRECT};
    for (size_t i = 0; i < HR_COUNT_OF(flags); i++) {
        int fd = open(sample.path, flags[i]);
        hr_file *file;
        assert_ok(hr_open_fd(fd, "w+", &file));
        assert_ok(hr_write(file, "abc", 3, 5 * i, NULL, NULL));
        memmove(sample.bytes + (5 * i), "abc", 3);
        assert_ok(hr_close(file));
        assert_int_equal(fcntl(fd, F_GETFL) & (O_ACCMODE | O_APPEND | O_DIRECT), flags[i]);
        assert_int_equal(close(fd), 0);
        assert_file_holds(&sample, sample.bytes, sample.size);
    }
    int fd = open(sample.path, O_RDONLY);
    hr_file *file;
    assert_error(hr_open_fd(fd, "r+", &file), EBADF, "does not allow mode r+");
    close(fd);
    sample_destroy(&sample);
}

static void direct_io_follows_the_file_and_not_its_name(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(8192);
    struct sample other = sample_create(8192);
    assert_int_equal(rename(other.path, sample.path), 0);
    assert_ok(hr_configure("cache", "bypass"));
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read(sample.file, other.bytes, 8192, 0, NULL, &report));
    assert_int_equal(report.routes[HR_ROUTE_ODIRECT], 8192);
    assert_memory_equal(other.bytes, sample.bytes, 8192);
    sample_destroy(&other);
    sample_destroy(&sample);
}

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    char buffer[8];
    hr_options options = {0};
    hr_report report = {0};
    hr_request *request;
    assert_error(hr_read(NULL, buffer, 8, 0, NULL, NULL), EINVAL, "file is NULL");
    assert_error(hr_read(sample.file, NULL, 8, 0, NULL, NULL), EINVAL, "buffer is NULL");
    assert_error(hr_read(sample.file, buffer, 8, INT64_MAX, NULL, NULL), EINVAL, "largest");
    assert_error(hr_write(sample.file, buffer, 8, UINT64_MAX - 3, NULL, NULL), EINVAL, sample.path);
    assert_error(hr_read(sample.file, buffer, 8, 0, &options, NULL), EINVAL, "HR_OPTIONS_INIT");
    assert_error(hr_read(sample.file, buffer, 8, 0, NULL, &report), EINVAL, "HR_REPORT_INIT");
    options = (hr_options)HR_OPTIONS_INIT;
    options.flags = 0x80;
    assert_error(hr_submit_read(sample.file, buffer, 8, 0, &options, &request), EINVAL, "lacks");
    assert_null(request);
    assert_error(hr_write(sample.file, (void *)4096, 8, 0, NULL, NULL), EFAULT, sample.path);
    assert_file_holds(&sample, sample.bytes, sample.size);
    sample_destroy(&sample);
}

static void empty_transfers_succeed(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    char buffer[8];
    hr_report report = HR_REPORT_INIT;
    assert_ok(hr_read(sample.file, buffer, 8, 100, NULL, &report));
    assert_int_equal(report.nbytes, 0);
    assert_ok(hr_configure("cache", "bypass"));
    assert_ok(hr_write(sample.file, NULL, 0, 5000, NULL, &report));
    assert_int_equal(report.nbytes, 0);
    assert_file_holds(&sample, sample.bytes, sample.size);
    sample_destroy(&sample);
}

static void twenty_thousand_files_pass_under_a_limit_of_256_descriptors(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    struct rlimit before;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, before.rlim_max}), 0);
    assert_ok(hr_configure("cache", "bypass"));
    static hr_request *requests[20000];
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        hr_file *file;
        char buffer[100];
        assert_ok(hr_open(sample.path, "r", &file));
        assert_ok(hr_submit_read(file, buffer, 100, 0, NULL, &requests[i]));
        assert_ok(hr_close(file));
        assert_ok(hr_request_wait(requests[i], HR_FOREVER, NULL));
        assert_memory_equal(buffer, sample.bytes, 100);
    }
    for (size_t i = 0; i < HR_COUNT_OF(requests); i++) {
        hr_request_free(requests[i]);
    }
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &before), 0);
    sample_destroy(&sample);
}

static void a_descriptors_durability_flag_is_kept(void **state)
{
    (void)state;
    struct sample sample = sample_create_cold(8192);
    int fd = open(sample.path, O_RDWR | O_DIRECT | O_DSYNC);
    hr_file *file;
    assert_ok(hr_open_fd(fd, "r+", &file));
    int refusal;
    assert_int_not_equal(hr_local_enable_direct(&file->local, &refusal), 0);
    assert_true(
        (fcntl(file->local.fd, F_GETFL) & fcntl(file->local.direct_fd, F_GETFL) & O_DSYNC) != 0);
    assert_ok(hr_close(file));
    close(fd);
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(what_cannot_be_opened_is_named_with_the_cause),
        TEST(only_the_w_modes_truncate),
        TEST(a_descriptor_stays_the_callers_and_its_flags_do_not_bend_offsets),
        TEST(direct_io_follows_the_file_and_not_its_name),
        TEST(bad_arguments_are_refused),
        TEST(empty_transfers_succeed),
        TEST(twenty_thousand_files_pass_under_a_limit_of_256_descriptors),
        TEST(a_descriptors_durability_flag_is_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
