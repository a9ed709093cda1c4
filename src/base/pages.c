#include "base/pages.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"

#define MAX_NODES 1024
#define BITS_PER_WORD (sizeof(unsigned long) * CHAR_BIT)

size_t hr_page_size(void)
{
    return (size_t)getpagesize();
}

/* Only a preference, and containers often forbid the call, so failure is ignored. */
static void prefer_node(void *memory, size_t size, int node)
{
    if (node < 0 || node >= MAX_NODES) {
        return;
    }
    unsigned long mask[MAX_NODES / BITS_PER_WORD] = {0};
    mask[(size_t)node / BITS_PER_WORD] = 1UL << ((size_t)node % BITS_PER_WORD);
    syscall(SYS_mbind, memory, size, MPOL_PREFERRED, mask, MAX_NODES + 1UL, 0U);
}

void *hr_pages_map(size_t size, int node)
{
    if (size > SIZE_MAX / 2) {
        return NULL;
    }
    size = hr_align_up(size, hr_page_size());
    size_t slack = size >= HR_HUGE_PAGE_SIZE ? HR_HUGE_PAGE_SIZE : 0;
    char *mapping =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) {
        return NULL;
    }
    char *memory = mapping;
    if (slack > 0) {
        size_t head = hr_align_up((uintptr_t)mapping, HR_HUGE_PAGE_SIZE) - (uintptr_t)mapping;
        memory += head;
        if (head > 0) {
            munmap(mapping, head);
        }
        munmap(memory + size, slack - head);
        madvise(memory, size, MADV_HUGEPAGE);
    }
    prefer_node(memory, size, node);
    return memory;
}

void hr_pages_unmap(void *memory, size_t size)
{
    munmap(memory, size);
}

void *hr_pages_allocate(size_t size)
{
    return size < HR_HUGE_PAGE_SIZE ? malloc(size) : hr_pages_map(size, HR_ANY_NODE);
}

void hr_pages_free(void *memory, size_t size)
{
    if (size < HR_HUGE_PAGE_SIZE) {
        free(memory);
    } else if (memory != NULL) {
        hr_pages_unmap(memory, size);
    }
}

/* With 64 KiB pages a huge one has 512 MiB, and some kernels would read two at the first fault. */
int hr_pages_advise_huge_file(void *mapping, size_t size)
{
    size_t pages_in_a_table = hr_page_size() / sizeof(uint64_t);
    bool is_usual = pages_in_a_table * hr_page_size() == HR_HUGE_PAGE_SIZE;
    return is_usual ? madvise(mapping, size, MADV_HUGEPAGE) : 0;
}

void hr_pages_touch(void *memory, size_t size)
{
    size_t page_size = hr_page_size();
    for (size_t at = 0; at < size; at += page_size) {
        ((volatile char *)memory)[at] = 0;
    }
}

/* The kernel pins the "remote" side, so that is ours, and treats the other as any call's buffer. */
static int copy_in_kernel(void *ours, void *theirs, size_t size, bool to_caller)
{
    struct iovec local = {.iov_base = theirs, .iov_len = size};
    struct iovec remote = {.iov_base = ours, .iov_len = size};
    ssize_t copied =
        (to_caller ? process_vm_readv : process_vm_writev)(getpid(), &local, 1, &remote, 1, 0);
    if (copied < 0 && errno != EFAULT) {
        /* Some sandboxes forbid the call. */
        memcpy(to_caller ? theirs : ours, to_caller ? ours : theirs, size);
        return 0;
    }
    return (size_t)copied == size ? 0 : hr_fail_errno(EFAULT);
}

int hr_copy_to_caller(void *theirs, const void *ours, size_t size)
{
    return copy_in_kernel((void *)ours, theirs, size, true);
}

int hr_copy_from_caller(void *ours, const void *theirs, size_t size)
{
    return copy_in_kernel(ours, (void *)theirs, size, false);
}

static bool populate(const void *memory, size_t size, int advice)
{
    size_t skew = (uintptr_t)memory % hr_page_size();
    return madvise((char *)memory - skew, size + skew, advice) == 0;
}

bool hr_pages_prepare_write(void *theirs, size_t size)
{
    return populate(theirs, size, MADV_POPULATE_WRITE);
}

bool hr_pages_prepare_read(const void *theirs, size_t size)
{
    return populate(theirs, size, MADV_POPULATE_READ);
}

bool hr_pages_readable(const void *address)
{
    /* A requeue of no waiters only reads the word, and no sandbox can afford to forbid futexes. */
    uintptr_t word = hr_align_down((uintptr_t)address, sizeof(uint32_t));
    uint32_t other = 0;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, &other, 0) >= 0 ||
           errno != EFAULT;
}

bool hr_pages_are_mapped(const void *memory, size_t size)
{
    int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    uint64_t end = hr_divide_up((uintptr_t)memory + size, hr_page_size());
    uint64_t entries[2048];
    uint64_t all = UINT64_MAX;
    for (uint64_t page = (uintptr_t)memory / hr_page_size(); fd >= 0 && page < end;
         page += HR_COUNT_OF(entries)) {
        size_t wanted = hr_min(end - page, HR_COUNT_OF(entries)) * sizeof entries[0];
        ssize_t got = pread(fd, entries, wanted, (off_t)(page * sizeof entries[0]));
        for (ssize_t i = 0; i < got / (ssize_t)sizeof entries[0]; i++) {
            all &= entries[i];
        }
    }
    if (fd >= 0) {
        close(fd);
    }
    return all >> 63 != 0; /* the bit for "present" */
}
