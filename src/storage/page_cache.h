/* Asks what the page cache holds of a file, and fills it. */
#ifndef HR_STORAGE_PAGE_CACHE_H
#define HR_STORAGE_PAGE_CACHE_H

#include "storage/local.h"

enum hr_residency {
    HR_RESIDENCY_UNKNOWN,
    HR_RESIDENCY_COLD,
    HR_RESIDENCY_CACHED, /* at least half of it */
};

/* The range lies inside the file. */
enum hr_residency hr_page_cache_residency(struct hr_local *file, uint64_t offset, uint64_t length);

/* A cheaper guess from the range's last byte, which readahead reaches last. */
bool hr_page_cache_ends_cold(struct hr_local *file, uint64_t offset, uint64_t length);

/* Whether the kernel has refused to count this file's pages, so that the answers are guesses. */
bool hr_page_cache_is_hidden(struct hr_local *file);

/* The rest are only optimisations, so they cannot fail. */

/* Ahead of a read, brings a large cold range in as huge folios where there are any. The kernel may
 * read on for several MiB past its end. */
void hr_page_cache_fault_in(struct hr_local *file, uint64_t offset, uint64_t length);

/* Starts the reading of all that is cold in a range, ahead of a mapping's faults. */
void hr_page_cache_prefetch(struct hr_local *file, uint64_t offset, uint64_t end);

#endif
