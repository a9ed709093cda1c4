#include "ceilings.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "scratch.h"

#define LINK_TRIES 5
#define BLOCK_SIZE (4 * MIB)
#define MAX_DEPTH 16
#define SECTOR_SIZE 4096

static const unsigned depths[] = {1, 4, MAX_DEPTH};

static double larger_rate(double a, double b)
{
    return a > b ? a : b;
}

static int best_copy_rate(void *destination, const void *source, uint64_t size, double *rate)
{
    int rc = 0;
    *rate = 0;
    for (int i = 0; rc == 0 && i < LINK_TRIES; i++) {
        double start = seconds_on(CLOCK_MONOTONIC);
        rc = hr_copy(destination, source, size);
        *rate = larger_rate(*rate, gigabytes_per(size, seconds_on(CLOCK_MONOTONIC) - start));
    }
    return rc;
}

enum status measure_link(void *gpu_memory, uint64_t size, double *to_gpu, double *from_gpu)
{
    size = smaller(size, GIB);
    hr_buffer *pinned;
    int rc = hr_buffer_alloc(HR_DEVICE_PINNED, size, &pinned);
    if (rc == 0) {
        fill_random(hr_buffer_data(pinned), size, 0);
        rc = best_copy_rate(gpu_memory, hr_buffer_data(pinned), size, to_gpu);
    }
    if (rc == 0) {
        rc = best_copy_rate(hr_buffer_data(pinned), gpu_memory, size, from_gpu);
    }
    enum status status = rc < 0 ? library_failure("cannot measure the link") : SUCCESS;
    hr_buffer_free(pinned);
    return status;
}

struct raw_run {
    int fd;
    bool is_write;
    uint64_t size;
    char *blocks; /* one for each thread */
    atomic_uint next_thread;
    _Atomic uint64_t next_offset;
    atomic_int errnum;
};

static void *move_blocks(void *argument)
{
    struct raw_run *run = argument;
    char *block = run->blocks + (run->next_thread++ * BLOCK_SIZE);
    for (uint64_t at;
         run->errnum == 0 && (at = atomic_fetch_add(&run->next_offset, BLOCK_SIZE)) < run->size;) {
        size_t length = smaller(BLOCK_SIZE, run->size - at);
        ssize_t count = run->is_write ? pwrite(run->fd, block, length, (off_t)at)
                                      : pread(run->fd, block, length, (off_t)at);
        if (count != (ssize_t)length) {
            run->errnum = count < 0 ? errno : EIO;
        }
    }
    return NULL;
}

/* Returns 0 or an errno. */
static int time_raw_run(struct raw_run *run, unsigned depth, double *rate)
{
    if (run->is_write && ftruncate(run->fd, 0) < 0) {
        return errno;
    }
    run->next_thread = 0;
    run->next_offset = 0;
    double start = seconds_on(CLOCK_MONOTONIC);
    if (run->is_write) {
        fallocate(run->fd, 0, 0, (off_t)run->size);
    }
    pthread_t threads[MAX_DEPTH];
    unsigned started = 0;
    while (started + 1 < depth && pthread_create(&threads[started], NULL, move_blocks, run) == 0) {
        started++;
    }
    move_blocks(run);
    while (started > 0) {
        pthread_join(threads[--started], NULL);
    }
    if (run->is_write && fsync(run->fd) < 0) {
        return errno;
    }
    *rate = larger_rate(*rate, gigabytes_per(run->size, seconds_on(CLOCK_MONOTONIC) - start));
    return run->errnum;
}

static enum status measure_raw(int fd, bool is_write, uint64_t size, double *rate)
{
    hr_buffer *blocks;
    if (hr_buffer_alloc(HR_DEVICE_HOST, MAX_DEPTH * BLOCK_SIZE, &blocks) < 0) {
        return library_failure("cannot measure the disk");
    }
    struct raw_run run = {.fd = fd,
                          .is_write = is_write,
                          .size = size - (size % SECTOR_SIZE),
                          .blocks = hr_buffer_data(blocks)};
    fill_random(run.blocks, MAX_DEPTH * BLOCK_SIZE, 0);
    *rate = 0;
    int errnum = fcntl(fd, F_SETFL, O_DIRECT) < 0 ? errno : 0;
    for (size_t i = 0; errnum == 0 && i < sizeof depths / sizeof depths[0]; i++) {
        errnum = time_raw_run(&run, depths[i], rate);
    }
    fcntl(fd, F_SETFL, 0);
    hr_buffer_free(blocks);
    if (errnum == EINVAL) {
        *rate = 0;
    } else if (errnum != 0) {
        complain("cannot measure the disk: %s", strerror(errnum));
        return FAILURE;
    }
    return SUCCESS;
}

enum status measure_raw_read(int fd, uint64_t size, double *rate)
{
    return measure_raw(fd, false, size, rate);
}

enum status measure_raw_write(const char *folder, uint64_t size, double *rate)
{
    int fd;
    enum status status = scratch_create(folder, &fd);
    if (status == SUCCESS) {
        status = measure_raw(fd, true, size, rate);
        close(fd);
    }
    return status;
}
