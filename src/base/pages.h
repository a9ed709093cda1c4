/* Host memory straight from the kernel. */
#ifndef HR_BASE_PAGES_H
#define HR_BASE_PAGES_H

#include <stdbool.h>
#include <stddef.h>

#define HR_ANY_NODE (-1)

size_t hr_page_size(void);

/* Untouched memory, in huge pages and on NUMA node `node` where possible. NULL if there is none. */
void *hr_pages_map(size_t size, int node);
void hr_pages_unmap(void *memory, size_t size);

/* Faults the memory in. */
void hr_pages_touch(void *memory, size_t size);

/* Whether the CPU can read the byte, found out without a fault. */
bool hr_pages_readable(const void *address);

#endif
