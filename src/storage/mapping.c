#include "storage/mapping.h"

#include <sys/uio.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/pages.h"

/* Below this, the four calls cost more than the wait for one. */
#define MIN_OPERATION (256 * HR_KIB)

bool hr_mapping_open(struct hr_mapping *mapping, struct hr_local *file, uint64_t start,
                     uint64_t end)
{
    start = hr_align_down(start, hr_page_size());
    int fd = hr_local_mappable_descriptor(file);
    size_t size = end - start;
    /* Without access until it is unlocked: after mlockall, Linux would fill the file's holes. */
    char *pages = fd < 0 ? MAP_FAILED : mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, (off_t)start);
    if (pages == MAP_FAILED) {
        return false;
    }
    if (munlock(pages, size) < 0 || mprotect(pages, size, PROT_READ | PROT_WRITE) < 0) {
        munmap(pages, size);
        return false;
    }
    madvise(pages, size, MADV_DONTFORK);
    *mapping = (struct hr_mapping){pages, start, end};
    return true;
}

static bool write_last_byte(const struct hr_local *file, const struct hr_operation *operation)
{
    size_t last = operation->length - 1;
    return pwrite(file->fd, operation->memory + last, 1, (off_t)(operation->offset + last)) == 1;
}

/* The kernel copies, so that a full or shortened file gives an error and not SIGBUS. */
static bool copy_in(const struct hr_mapping *mapping, const struct hr_operation *operation)
{
    size_t place = operation->offset - mapping->start;
    struct iovec from = {.iov_base = operation->memory, .iov_len = operation->length};
    struct iovec to = {.iov_base = mapping->pages + place, .iov_len = operation->length};
    ssize_t copied = process_vm_writev(getpid(), &from, 1, &to, 1, 0);
    /* The pages stay in the file. They would count as ours, and be unmapped by one thread. */
    size_t skew = place % hr_page_size();
    madvise(mapping->pages + place - skew, skew + operation->length, MADV_DONTNEED);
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
     * The first extends the file and, unlike ftruncate, can never cut off another writer's bytes.
     * The second sets its time and wakes its watchers once the rest is there.
     */
    return write_last_byte(file, operation) && copy_in(mapping, operation) &&
           write_last_byte(file, operation);
}

void hr_mapping_close(struct hr_mapping *mapping)
{
    if (mapping->pages != NULL) {
        munmap(mapping->pages, mapping->end - mapping->start);
    }
    *mapping = (struct hr_mapping){0};
}
