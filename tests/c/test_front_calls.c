/* The cuFile front end: its driver, handles, buffers, blocking transfers and parameters. */
#include <pthread.h>
#include <sys/uio.h>

#include "support/front.h"

#define SIZE ((5 * HR_MIB) + 123)

ssize_t read_vectors(CUfileHandle_t, const struct iovec *, size_t, off_t,
                     unsigned) __asm__("cuFileReadv");
ssize_t write_vectors(CUfileHandle_t, const struct iovec *, size_t, off_t,
                      unsigned) __asm__("cuFileWritev");

static void any_memory_goes_out_and_comes_back_at_odd_offsets(void **state)
{
    (void)state;
    for (enum memory_kind kind = 0; kind < MEMORY_KIND_COUNT; kind++) {
        struct sample sample = sample_create(SIZE);
        struct memory memory = memory_create(kind, SIZE + 100);
        char *expected = memory_snapshot(&memory);
        int fd = open(sample.path, O_RDWR | O_DIRECT);
        fd = fd >= 0 ? fd : open(sample.path, O_RDWR);
        CUfileHandle_t handle = register_file(fd);
        if (kind % 2) {
            assert_cufile(cuFileBufRegister(memory.data, memory.size, 0));
        }
        assert_int_equal(cuFileWrite(handle, memory.data, SIZE - 50, 7, 33), SIZE - 50);
        memcpy(sample.bytes + 7, expected + 33, SIZE - 50);
        assert_file_holds(&sample, sample.bytes, SIZE);

        assert_int_equal(cuFileRead(handle, memory.data, SIZE, 11, 9), SIZE - 11);
        memcpy(expected + 9, sample.bytes + 11, SIZE - 11);
        assert_int_equal(cuFileRead(handle, memory.data, 1, SIZE + 1, 0), 0);
        assert_int_equal(cuFileRead(handle, memory.data, 0, 0, 0), 0);
        assert_memory_holds(&memory, expected);
        assert_gives(cuFileBufDeregister(memory.data),
                     kind % 2 ? CU_FILE_SUCCESS : CU_FILE_MEMORY_NOT_REGISTERED);
        cuFileHandleDeregister(handle);
        assert_int_equal(close(fd), 0);
        free(expected);
        memory_destroy(&memory);
        sample_destroy(&sample);
    }
}

static void a_files_error_is_in_errno_and_any_other_is_negated(void **state)
{
    (void)state;
    struct sample sample = sample_create(SIZE);
    struct memory memory = memory_create(PLAIN, 2 * HR_MIB);
    int fd = open(sample.path, O_RDONLY);
    CUfileHandle_t handle = register_file(fd);
    assert_int_equal(cuFileWrite(handle, memory.data, 1, 0, 0), -1);
    assert_int_equal(errno, EBADF);
    fault_fail(CALL_BUFFERED_IO, 0, 1, EIO);
    assert_int_equal(cuFileRead(handle, memory.data, 1, 0, 0), -1);
    assert_int_equal(errno, EIO);
    assert_int_equal(cuFileRead(handle, NULL, 1, 0, 0), -CU_FILE_INVALID_VALUE);
    assert_int_equal(cuFileRead(handle, memory.data, 1, -1, 0), -CU_FILE_INVALID_VALUE);
    assert_int_equal(cuFileRead(handle, memory.data, 1, 0, -1), -CU_FILE_INVALID_VALUE);
    assert_int_equal(cuFileRead(handle, memory.data, SIZE_MAX, 0, 0), -CU_FILE_INVALID_VALUE);
    assert_int_equal(cuFileRead(handle, memory.data, SIZE, 0, 0),
                     -CU_FILE_CUDA_POINTER_RANGE_ERROR);
    assert_int_equal(cuFileRead(NULL, memory.data, 1, 0, 0), -CU_FILE_HANDLE_NOT_REGISTERED);

    cuFileHandleDeregister(handle);
    CUfileHandle_t second = register_file(fd);
    cuFileHandleDeregister(handle);
    assert_int_equal(cuFileRead(handle, memory.data, 1, 0, 0), -CU_FILE_HANDLE_NOT_REGISTERED);
    assert_int_equal(cuFileRead(second, memory.data, 1, 0, 0), 1);
    close(fd);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void what_cannot_be_registered_gets_cufiles_code(void **state)
{
    (void)state;
    struct sample sample = sample_create(1);
    struct memory memory = memory_create(PLAIN, 2 * HR_MIB);
    CUfileHandle_t handle = register_file(sample.fd);
    int descriptors = count_entries("/proc/self/fd");
    assert_gives(try_to_register(sample.fd, &handle), CU_FILE_HANDLE_ALREADY_REGISTERED);
    assert_gives(try_to_register(-1, &handle), CU_FILE_INVALID_VALUE);
    assert_gives(try_to_register(sample.fd, NULL), CU_FILE_INVALID_VALUE);
    int appending = open(sample.path, O_WRONLY | O_APPEND);
    int folder = open(".", O_RDONLY);
    assert_gives(try_to_register(appending, &handle), CU_FILE_INVALID_FILE_OPEN_FLAG);
    assert_gives(try_to_register(folder, &handle), CU_FILE_INVALID_FILE_TYPE);
    close(appending);
    close(folder);
    CUfileDescr_t foreign = {.type = CU_FILE_HANDLE_TYPE_USERSPACE_FS};
    assert_gives(cuFileHandleRegister(&handle, &foreign), CU_FILE_IO_NOT_SUPPORTED);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);

    assert_gives(cuFileBufRegister(NULL, 1, 0), CU_FILE_INVALID_VALUE);
    assert_gives(cuFileBufRegister(memory.data, SIZE, 0), CU_FILE_CUDA_POINTER_RANGE_ERROR);
    assert_cufile(cuFileBufRegister(memory.data, memory.size, 0));
    assert_gives(cuFileBufRegister(memory.data, 1, 0), CU_FILE_MEMORY_ALREADY_REGISTERED);
    assert_cufile(cuFileBufDeregister(memory.data));
    memory_destroy(&memory);
    sample_destroy(&sample);
}

/* As an open file that has taken no lock sees it. */
static bool is_locked(int observer)
{
    struct flock lock = {.l_type = F_WRLCK};
    assert_int_equal(fcntl(observer, F_OFD_GETLK, &lock), 0);
    return lock.l_type != F_UNLCK;
}

static void a_lock_outlasts_the_handles_of_its_file(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    int descriptors = count_entries("/proc/self/fd");
    int fd = open(sample.path, O_RDWR);
    int read_only = open(sample.path, O_RDONLY);
    assert_int_equal(fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = 50}), 0);
    for (int i = 0; i < 100; i++) {
        char byte = 0;
        CUfileHandle_t handle = register_file(i % 2 ? read_only : fd);
        assert_int_equal(cuFileRead(handle, &byte, 1, i, 0), 1);
        assert_int_equal(byte, sample.bytes[i]);
        assert_int_equal(cuFileWrite(handle, &byte, 1, i, 0), i % 2 ? -1 : 1);
        cuFileHandleDeregister(handle);
        assert_true(is_locked(sample.fd));
    }
    assert_in_range(count_entries("/proc/self/fd") - descriptors, 0, 10);
    CUfileHandle_t handle = register_file(sample.fd);
    assert_gives(try_to_register(sample.fd, &handle), CU_FILE_HANDLE_ALREADY_REGISTERED);
    assert_cufile(cuFileDriverClose());
    assert_true(is_locked(sample.fd));

    descriptors = count_entries("/proc/self/fd");
    close(fd);
    close(read_only);
    cuFileHandleDeregister(register_file(sample.fd));
    /* Those two, and two for each of the kept files, of which there were at least two. */
    assert_true(count_entries("/proc/self/fd") <= descriptors - 6);
    sample_destroy(&sample);
}

static void the_last_close_ends_all_registrations(void **state)
{
    (void)state;
    struct sample sample = sample_create(1);
    char byte = 0;
    int descriptors = count_entries("/proc/self/fd");
    assert_gives(cuFileDriverClose(), CU_FILE_DRIVER_NOT_INITIALIZED);
    CUfileHandle_t handle = register_file(sample.fd);
    assert_cufile(cuFileBufRegister(&byte, 1, 0));
    assert_cufile(cuFileDriverOpen());
    assert_int_equal(cuFileUseCount(), 2);
    assert_cufile(cuFileDriverClose());
    assert_int_equal(cuFileRead(handle, &byte, 1, 0, 0), 1);
    assert_cufile(cuFileDriverClose());
    assert_int_equal(cuFileRead(handle, &byte, 1, 0, 0), -CU_FILE_HANDLE_NOT_REGISTERED);
    assert_gives(cuFileBufDeregister(&byte), CU_FILE_MEMORY_NOT_REGISTERED);
    assert_int_equal(count_entries("/proc/self/fd"), descriptors);
    sample_destroy(&sample);
}

static void vectors_follow_each_other_in_the_file(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    struct memory memory = memory_create(PLAIN, 60);
    char first[30];
    char beyond = 'x';
    struct iovec vectors[] = {{first, 30}, {NULL, 0}, {memory.data, 60}, {&beyond, 1}};
    CUfileHandle_t handle = register_file(sample.fd);
    assert_int_equal(read_vectors(handle, vectors, 4, 10, 0), 90);
    assert_memory_equal(first, sample.bytes + 10, 30);
    assert_memory_holds(&memory, sample.bytes + 40);
    assert_int_equal(write_vectors(handle, vectors, 4, 0, 0), 91);
    memmove(sample.bytes, sample.bytes + 10, 90);
    sample.bytes[90] = 'x';
    assert_file_holds(&sample, sample.bytes, 100);
    assert_int_equal(read_vectors(handle, vectors, 4, 0, 1), -CU_FILE_INVALID_VALUE);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

static void parameters_are_kept_and_fixed_by_the_open(void **state)
{
    (void)state;
    size_t value;
    size_t most;
    char text[6];
    assert_cufile(cuFileSetParameterSizeT(CUFILE_PARAM_PROPERTIES_IO_BATCHSIZE, 200));
    assert_cufile(cuFileSetParameterString(CUFILE_PARAM_LOGGING_LEVEL, "DEBUG"));
    assert_cufile(cuFileSetParameterPosixPoolSlabArray(&(size_t){8}, &(size_t){9}, 1));
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): that is the fault. */
    assert_gives(cuFileSetParameterSizeT(99, 1), CU_FILE_INVALID_VALUE);
    assert_cufile(cuFileDriverOpen());
    assert_gives(cuFileSetParameterSizeT(CUFILE_PARAM_PROPERTIES_IO_BATCHSIZE, 1),
                 CU_FILE_DRIVER_ALREADY_OPEN);
    assert_cufile(cuFileGetParameterSizeT(CUFILE_PARAM_PROPERTIES_IO_BATCHSIZE, &value));
    assert_int_equal(value, 200);
    assert_cufile(
        cuFileGetParameterMinMaxValue(CUFILE_PARAM_PROPERTIES_IO_BATCHSIZE, &value, &most));
    assert_true(value == 1 && most == 256);
    assert_gives(cuFileGetParameterString(CUFILE_PARAM_LOGGING_LEVEL, text, 5),
                 CU_FILE_INVALID_VALUE);
    assert_cufile(cuFileGetParameterString(CUFILE_PARAM_LOGGING_LEVEL, text, 6));
    assert_string_equal(text, "DEBUG");
    assert_cufile(cuFileGetParameterPosixPoolSlabArray(&value, &most, 1));
    assert_true(value == 8 && most == 9);

    assert_gives(cuFileDriverSetMaxDirectIOSize(1022), CU_FILE_INVALID_VALUE);
    assert_cufile(cuFileDriverSetMaxDirectIOSize(1024));
    assert_cufile(cuFileDriverSetPollMode(true, 8));
    CUfileDrvProps_t properties;
    assert_cufile(cuFileDriverGetProperties(&properties));
    assert_int_equal(properties.nvfs.max_direct_io_size, 1024);
    assert_int_equal(properties.nvfs.dcontrolflags, 3);
    assert_int_equal(properties.max_batch_io_size, 200);
    int version;
    assert_cufile(cuFileGetVersion(&version));
    assert_int_equal(version, 1170);
    assert_gives(cuFileStatsStart(), CU_FILE_PLATFORM_NOT_SUPPORTED);
}

static void forbidding_compatibility_mode_demands_gds(void **state)
{
    (void)state;
    struct sample sample = sample_create(HR_MIB);
    struct memory memory = memory_create(PLAIN, HR_MIB);
    assert_ok(hr_configure("compat_mode", "on"));
    assert_cufile(cuFileSetParameterBool(CUFILE_PARAM_PROPERTIES_ALLOW_COMPAT_MODE, false));
    assert_int_equal(cuFileRead(register_file(sample.fd), memory.data, HR_MIB, 0, 0),
                     -CU_FILE_IO_NOT_SUPPORTED);
    assert_cufile(cuFileDriverClose());
    assert_cufile(cuFileSetParameterBool(CUFILE_PARAM_PROPERTIES_ALLOW_COMPAT_MODE, true));
    assert_int_equal(cuFileRead(register_file(sample.fd), memory.data, HR_MIB, 0, 0), HR_MIB);
    memory_destroy(&memory);
    sample_destroy(&sample);
}

/* Returns its argument if every read was right. */
static void *open_read_and_close(void *argument)
{
    const struct sample *sample = argument;
    bool is_right = true;
    for (off_t at = 0; at < 100; at++) {
        char byte = 0;
        CUfileHandle_t handle = NULL;
        int fd = open(sample->path, O_RDONLY);
        is_right &= cuFileDriverOpen().err == CU_FILE_SUCCESS &&
                    try_to_register(fd, &handle).err == CU_FILE_SUCCESS &&
                    cuFileRead(handle, &byte, 1, at, 0) == 1 && byte == sample->bytes[at];
        cuFileHandleDeregister(handle);
        is_right &= cuFileDriverClose().err == CU_FILE_SUCCESS && close(fd) == 0;
    }
    return is_right ? argument : NULL;
}

static void threads_open_and_close_it_side_by_side(void **state)
{
    (void)state;
    struct sample sample = sample_create(100);
    pthread_t threads[8];
    for (size_t i = 0; i < HR_COUNT_OF(threads); i++) {
        assert_int_equal(pthread_create(&threads[i], NULL, open_read_and_close, &sample), 0);
    }
    for (size_t i = 0; i < HR_COUNT_OF(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        assert_non_null(result);
    }
    assert_int_equal(cuFileUseCount(), 0);
    sample_destroy(&sample);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        FRONT_TEST(any_memory_goes_out_and_comes_back_at_odd_offsets),
        FRONT_TEST(a_files_error_is_in_errno_and_any_other_is_negated),
        FRONT_TEST(what_cannot_be_registered_gets_cufiles_code),
        FRONT_TEST(a_lock_outlasts_the_handles_of_its_file),
        FRONT_TEST(the_last_close_ends_all_registrations),
        FRONT_TEST(vectors_follow_each_other_in_the_file),
        FRONT_TEST(parameters_are_kept_and_fixed_by_the_open),
        FRONT_TEST(forbidding_compatibility_mode_demands_gds),
        FRONT_TEST(threads_open_and_close_it_side_by_side),
    };
    return cmocka_run_group_tests(tests, gpu_start, NULL);
}
