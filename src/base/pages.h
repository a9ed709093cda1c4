/* Host memory straight from the kernel. */
#ifndef HR_BASE_PAGES_H
#define HR_BASE_PAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/mman.h>

/* Newer than some C libraries' headers. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#define MADV_POPULATE_WRITE 23
#endif

#define HR_HUGE_PAGE_SIZE ((size_t)2 << 20)

#define HR_ANY_NODE (-1)

size_t hr_page_size(void);

/* Untouched memory, in huge pages and on NUMA node `node` where possible. NULL if there is none. */
void *hr_pages_map(size_t size, int node);
void hr_pages_unmap(void *memory, size_t size);

/* As malloc and free, but a large block is in huge pages, which spare it most of its faults. */
void *hr_pages_allocate(size_t size);
void hr_pages_free(void *memory, size_t size);

/* Asks for a mapped file's huge pages, if they have HR_HUGE_PAGE_SIZE. Returns as madvise does. */
int hr_pages_advise_huge_file(void *mapping, size_t size);

/* Faults the memory in. */
void hr_pages_touch(void *memory, size_t size);

/*
 * Copies between our memory and a caller's. If that is read-only, or maps a part of a file that is
 * gone, the result is EFAULT as from a plain read or write, and not a signal.
 */
int hr_copy_to_caller(void *theirs, const void *ours, size_t size);
int hr_copy_from_caller(void *ours, const void *theirs, size_t size);

/* Faults a caller's memory in. True if it can then be written, and false also before Linux 5.14. */
bool hr_pages_prepare_write(void *theirs, size_t size);

/* The same for reading. */
bool hr_pages_prepare_read(const void *theirs, size_t size);

/* Whether the CPU can read the byte, found out without a fault. */
bool hr_pages_readable(const void *address);

/* Whether every page of a range is in the page tables. True also if the kernel will not say. */
bool hr_pages_are_mapped(const void *memory, size_t size);

#endif
