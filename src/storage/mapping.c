#include "storage/mapping.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/pages.h"
#include "storage/page_cache.h"

/* Below this, the four calls cost more than the wait for one. */
#define MIN_OPERATION (256 * HR_KIB)

#define SAMPLE_COUNT 8

/* Since Linux 5.11. It needs no privilege, and a fault in the kernel fails in place of waiting. */
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

static char *map(int fd, uint64_t start, size_t size, int access)
{
    /* Without access until it is unlocked: after mlockall, Linux would bring in every page. */
    char *pages = fd < 0 ? MAP_FAILED : mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, (off_t)start);
    if (pages == MAP_FAILED) {
        return NULL;
    }
    if (munlock(pages, size) < 0 || mprotect(pages, size, access) < 0) {
        munmap(pages, size);
        return NULL;
    }
    madvise(pages, size, MADV_DONTFORK);
    return pages;
}

static long count_faults(void)
{
    struct rusage usage;
    return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_minflt + usage.ru_majflt : 0;
}

/* No call tells the size of a folio, but only a huge one is mapped by a single fault. */
static bool is_huge(char *page)
{
    long before = count_faults();
    return madvise(page, HR_HUGE_PAGE_SIZE, MADV_POPULATE_READ) == 0 &&
           count_faults() == before + 1;
}

/* One sample may be small, as the folios are wherever one write ended and the next began. */
static bool seems_cached_in_huge_pages(const struct hr_mapping *mapping, struct hr_local *file)
{
    uint64_t first = hr_divide_up(mapping->start, HR_HUGE_PAGE_SIZE);
    uint64_t count = hr_max(mapping->end / HR_HUGE_PAGE_SIZE, first) - first;
    unsigned small = 0;
    for (uint64_t i = 0; i < SAMPLE_COUNT && small <= 1; i++) {
        uint64_t offset = (first + (count * ((2 * i) + 1) / 2 / SAMPLE_COUNT)) * HR_HUGE_PAGE_SIZE;
        if (count < SAMPLE_COUNT ||
            hr_page_cache_residency(file, offset, HR_HUGE_PAGE_SIZE) != HR_RESIDENCY_CACHED) {
            return false;
        }
        small += !is_huge(mapping->pages + (offset - mapping->start));
    }
    return small <= 1;
}

static struct uffdio_range range_of(const struct hr_mapping *mapping)
{
    return (struct uffdio_range){(uintptr_t)mapping->pages,
                                 hr_align_up(mapping->end - mapping->start, hr_page_size())};
}

static int open_filler(const struct hr_mapping *mapping)
{
    int filler = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register entry = {.range = range_of(mapping),
                                    .mode = UFFDIO_REGISTER_MODE_MISSING};
    if (filler >= 0 &&
        (ioctl(filler, UFFDIO_API, &api) < 0 || ioctl(filler, UFFDIO_REGISTER, &entry) < 0)) {
        close(filler);
        return -1;
    }
    return filler;
}

bool hr_mapping_open(struct hr_mapping *mapping, struct hr_local *file, enum hr_direction direction,
                     uint64_t start, uint64_t end)
{
    uint64_t size;
    bool is_all_new = direction == HR_WRITE && hr_local_size(file, &size) == 0 && size <= start;
    start = hr_align_down(start, hr_page_size());
    *mapping = (struct hr_mapping){NULL, start, end, -1};
    if (direction == HR_WRITE) {
        mapping->pages =
            map(hr_local_mappable_descriptor(file), start, end - start, PROT_READ | PROT_WRITE);
    } else if (hr_mount_is_local(hr_local_mount(file))) {
        int fd = hr_local_descriptor_to_map(file);
        mapping->pages = map(fd, start, end - start, PROT_READ);
        if (fd >= 0 && fd != file->fd) {
            close(fd);
        }
    }
    if (mapping->pages == NULL ||
        (direction == HR_READ && !seems_cached_in_huge_pages(mapping, file))) {
        hr_mapping_close(mapping);
    } else if (is_all_new) {
        mapping->filler = open_filler(mapping);
    }
    return mapping->pages != NULL;
}

/* The kernel pins each stretch of the "remote" side, so that is the side with few of them. */
bool hr_mapping_read(const struct hr_mapping *mapping, const struct hr_span *spans, size_t count)
{
    struct iovec from[HR_MAX_SPANS];
    struct iovec to[HR_MAX_SPANS];
    size_t to_count = 0;
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        from[i] =
            (struct iovec){mapping->pages + (spans[i].offset - mapping->start), spans[i].length};
        if (i > 0 && spans[i].memory == spans[i - 1].memory + spans[i - 1].length) {
            to[to_count - 1].iov_len += spans[i].length;
        } else {
            to[to_count++] = (struct iovec){spans[i].memory, spans[i].length};
        }
        total += spans[i].length;
    }
    return (size_t)process_vm_writev(getpid(), from, count, to, to_count, 0) == total;
}

void hr_mapping_drop(const struct hr_mapping *mapping, uint64_t start, uint64_t end)
{
    /* Outside the mapping, the call would wipe the process's own memory. */
    start = hr_align_up(hr_clamp(start, mapping->start, mapping->end), HR_HUGE_PAGE_SIZE);
    end = hr_align_down(hr_min(end, mapping->end), HR_HUGE_PAGE_SIZE);
    if (start < end) {
        madvise(mapping->pages + (start - mapping->start), end - start, MADV_DONTNEED);
    }
}

bool hr_mapping_is_whole(const struct hr_mapping *mapping, const struct hr_local *file)
{
    uint64_t size;
    return hr_local_size(file, &size) == 0 && size >= mapping->end;
}

/* The bytes from `start` up to `end` of the operation. */
static bool write_part(const struct hr_local *file, const struct hr_operation *operation,
                       size_t start, size_t end)
{
    return start == end || (size_t)pwrite(file->fd, operation->memory + start, end - start,
                                          (off_t)(operation->offset + start)) == end - start;
}

static bool write_last_byte(const struct hr_local *file, const struct hr_operation *operation)
{
    return write_part(file, operation, operation->length - 1, operation->length);
}

/* The pages stay in the file. They would count as ours, and be unmapped by one thread. */
static void unmap_written(const struct hr_mapping *mapping, const struct hr_operation *operation)
{
    size_t place = operation->offset - mapping->start;
    size_t skew = place % hr_page_size();
    madvise(mapping->pages + place - skew, skew + operation->length, MADV_DONTNEED);
}

/* Only a whole page that does not exist can be filled, and the last byte has made the last page. */
static bool fill_in(const struct hr_mapping *mapping, const struct hr_local *file,
                    const struct hr_operation *operation)
{
    size_t place = operation->offset - mapping->start;
    size_t start = hr_align_up(place, hr_page_size()) - place;
    size_t end = hr_align_down(place + operation->length - 1, hr_page_size()) - place;
    struct uffdio_copy copy = {.dst = (uintptr_t)mapping->pages + place + start,
                               .src = (uintptr_t)operation->memory + start,
                               .len = end - start,
                               .mode = UFFDIO_COPY_MODE_DONTWAKE};
    if (ioctl(mapping->filler, UFFDIO_COPY, &copy) == 0) {
        unmap_written(mapping, operation);
        return write_part(file, operation, 0, start) &&
               write_part(file, operation, end, operation->length);
    }
    /*
     * Some page exists, as where the mount has huge ones, or there is no room. Faults serve from
     * now on, and every later attempt ends at once with ENOENT.
     */
    if (errno != ENOENT) {
        struct uffdio_range range = range_of(mapping);
        ioctl(mapping->filler, UFFDIO_UNREGISTER, &range);
    }
    return false;
}

static bool copy_in(const struct hr_mapping *mapping, const struct hr_operation *operation)
{
    size_t place = operation->offset - mapping->start;
    struct iovec from = {.iov_base = operation->memory, .iov_len = operation->length};
    struct iovec to = {.iov_base = mapping->pages + place, .iov_len = operation->length};
    ssize_t copied = process_vm_writev(getpid(), &from, 1, &to, 1, 0);
    unmap_written(mapping, operation);
    return (size_t)copied == operation->length;
}

bool hr_mapping_write(const struct hr_mapping *mapping, struct hr_local *file,
                      const struct hr_operation *operation)
{
    if (operation->length < MIN_OPERATION || operation->offset < mapping->start ||
        operation->offset + operation->length > mapping->end) {
        return false;
    }
    /*
     * Writing the last byte beforehand extends the file and, unlike ftruncate, can never cut off
     * another writer's bytes. Writing it again sets the file's time and wakes its watchers.
     */
    return write_last_byte(file, operation) &&
           ((mapping->filler >= 0 && fill_in(mapping, file, operation)) ||
            (copy_in(mapping, operation) && write_last_byte(file, operation)));
}

void hr_mapping_close(struct hr_mapping *mapping)
{
    if (mapping->pages != NULL) {
        munmap(mapping->pages, mapping->end - mapping->start);
    }
    if (mapping->pages != NULL && mapping->filler >= 0) {
        close(mapping->filler);
    }
    *mapping = (struct hr_mapping){0};
}
