#include "storage/page_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/pages.h"

/* Newer than some C libraries' headers. */
#ifndef SYS_cachestat
#define SYS_cachestat 451
#endif

#define HUGE_FOLIO_SIZE (2 * HR_MIB)

/* What one fault on a huge-page mapping reads, where it reads huge folios. */
#define HUGE_FAULT_SIZE (2 * HUGE_FOLIO_SIZE)

/* The kernel cuts each POSIX_FADV_WILLNEED to a device's readahead, which is this by default. */
#define MIN_ADVICE (128 * HR_KIB)

/* From the cheapest to the last resort. */
enum method {
    UNDECIDED,
    ALWAYS_CACHED,
    BY_CACHESTAT,
    BY_MINCORE,
    BY_SAMPLING
};

/* These two count the cached pages of a page-aligned range, or return -1. */
static int64_t count_by_cachestat(int fd, uint64_t offset, uint64_t length)
{
    uint64_t range[2] = {offset, length};
    uint64_t counts[5] = {0}; /* cached, dirty, in writeback, evicted, recently evicted */
    return syscall(SYS_cachestat, fd, range, counts, 0) < 0 ? -1 : (int64_t)counts[0];
}

static int64_t count_by_mincore(int fd, uint64_t offset, uint64_t length)
{
    char *mapping = mmap(NULL, length, PROT_READ, MAP_SHARED, fd, (off_t)offset);
    if (mapping == MAP_FAILED) {
        return -1;
    }
    unsigned char states[1024];
    size_t page_size = hr_page_size();
    int64_t cached = 0;
    for (uint64_t at = 0; at < length; at += sizeof states * page_size) {
        size_t pages = hr_min(sizeof states, (length - at) / page_size);
        if (mincore(mapping + at, pages * page_size, states) < 0) {
            cached = -1;
            break;
        }
        for (size_t i = 0; i < pages; i++) {
            cached += states[i] & 1;
        }
    }
    munmap(mapping, length);
    return cached;
}

/* A miss starts a little readahead, so the spot varies, lest the next probe find that. */
static enum hr_residency sample(int fd, uint64_t offset, uint64_t length)
{
    uint64_t scrambled = (hr_now() * 0x9E3779B97F4A7C15U) >> 16;
    char byte;
    struct iovec target = {.iov_base = &byte, .iov_len = 1};
    if (preadv2(fd, &target, 1, (off_t)(offset + (scrambled % length)), RWF_NOWAIT) >= 0) {
        return HR_RESIDENCY_CACHED;
    }
    return errno == EAGAIN ? HR_RESIDENCY_COLD : HR_RESIDENCY_UNKNOWN;
}

static enum method choose_method(struct hr_local *file)
{
    if (hr_local_is_in_memory(file)) {
        return ALWAYS_CACHED;
    }
    /* An overlay's own inode caches nothing, and that is the one that cachestat looks at. */
    if (hr_local_mount(file) != HR_MOUNT_OVERLAY &&
        count_by_cachestat(file->fd, 0, hr_page_size()) >= 0) {
        return BY_CACHESTAT;
    }
    /* For another user's file mincore calls every page resident, even one far past the end. */
    uint64_t size;
    if (hr_local_size(file, &size) == 0 &&
        count_by_mincore(file->fd, hr_align_up(size, HR_GIB) + HR_GIB, hr_page_size()) == 0) {
        return BY_MINCORE;
    }
    return BY_SAMPLING;
}

static enum method method_for(struct hr_local *file)
{
    enum method method = atomic_load(&file->residency_method);
    if (method == UNDECIDED) {
        method = choose_method(file);
        atomic_store(&file->residency_method, method);
    }
    return method;
}

bool hr_page_cache_is_hidden(struct hr_local *file)
{
    return atomic_load(&file->residency_method) == BY_SAMPLING;
}

enum hr_residency hr_page_cache_residency(struct hr_local *file, uint64_t offset, uint64_t length)
{
    enum method method = method_for(file);
    if (method == ALWAYS_CACHED) {
        return HR_RESIDENCY_CACHED;
    }
    if (method == BY_SAMPLING) {
        uint64_t half = hr_divide_up(length, 2);
        enum hr_residency first = sample(file->fd, offset, half);
        return first == HR_RESIDENCY_CACHED ? sample(file->fd, offset + length - half, half)
                                            : first;
    }
    uint64_t start = hr_align_down(offset, hr_page_size());
    uint64_t span = hr_align_up(offset + length, hr_page_size()) - start;
    int64_t cached = method == BY_CACHESTAT ? count_by_cachestat(file->fd, start, span)
                                            : count_by_mincore(file->fd, start, span);
    if (cached < 0) {
        return HR_RESIDENCY_UNKNOWN;
    }
    return 2 * (uint64_t)cached * hr_page_size() >= span ? HR_RESIDENCY_CACHED : HR_RESIDENCY_COLD;
}

bool hr_page_cache_ends_cold(struct hr_local *file, uint64_t offset, uint64_t length)
{
    return hr_page_cache_residency(file, offset + length - 1, 1) == HR_RESIDENCY_COLD;
}

/*
 * Other file systems gain nothing from a fault. Some cache its pages twice, and NFS may wait for
 * its server in mmap, with the process's address space locked.
 */
static bool may_have_huge_folios(struct hr_local *file)
{
    enum hr_mount_kind mount = hr_local_mount(file);
    return mount == HR_MOUNT_DISK || mount == HR_MOUNT_OVERLAY || !file->is_regular;
}

/*
 * Readers that share a file look random to the kernel, which then reads in small folios, at well
 * under the disk's rate. A fault on a huge-page mapping reads two huge folios instead.
 *
 * Where the kernel or the file system has none, MADV_SEQUENTIAL makes it ordinary readahead; under
 * MADV_RANDOM it would read one page. That advice also keeps newer kernels from counting the fault
 * as a miss, after a hundred of which they stop reading ahead. Only one page is touched, and the
 * read that follows does the rest. Populating reports errors rather than raise SIGBUS.
 */
static void fault_in(struct hr_local *file, uint64_t offset, uint64_t length)
{
    if (length < HUGE_FOLIO_SIZE || !may_have_huge_folios(file)) {
        return;
    }
    uint64_t start = hr_align_up(offset, HUGE_FOLIO_SIZE);
    size_t size = hr_align_up(offset + length - start, HUGE_FAULT_SIZE);
    char *mapping = mmap(NULL, size, PROT_READ, MAP_SHARED, file->fd, (off_t)start);
    if (mapping == MAP_FAILED) {
        return;
    }
    bool is_advised = hr_pages_advise_huge_file(mapping, size) == 0 &&
                      madvise(mapping, size, MADV_SEQUENTIAL) == 0;
    for (size_t at = 0; is_advised && at < size; at += HUGE_FAULT_SIZE) {
        madvise(mapping + at, hr_page_size(), MADV_POPULATE_READ);
    }
    munmap(mapping, size);
}

void hr_page_cache_fault_in(struct hr_local *file, uint64_t offset, uint64_t length)
{
    if (length >= HUGE_FOLIO_SIZE && hr_page_cache_ends_cold(file, offset, length)) {
        fault_in(file, offset, length);
    }
}

/* Only cachestat counts pages that are still on their way, and so shows how much was taken. */
static void advise(struct hr_local *file, uint64_t offset, uint64_t end)
{
    bool can_count = method_for(file) == BY_CACHESTAT;
    while (offset < end) {
        uint64_t length = end - offset;
        posix_fadvise(file->fd, (off_t)offset, (off_t)length, POSIX_FADV_WILLNEED);
        int64_t taken = can_count ? count_by_cachestat(file->fd, offset, length) : 0;
        offset += hr_max(MIN_ADVICE, taken > 0 ? (uint64_t)taken * hr_page_size() : 0);
    }
}

void hr_page_cache_prefetch(struct hr_local *file, uint64_t offset, uint64_t end)
{
    for (uint64_t next; offset < end; offset = next) {
        next = hr_min(end, hr_align_down(offset, HUGE_FAULT_SIZE) + HUGE_FAULT_SIZE);
        if (hr_page_cache_residency(file, next - 1, 1) != HR_RESIDENCY_CACHED) {
            fault_in(file, offset, next - offset);
            advise(file, offset, next);
        }
    }
}
