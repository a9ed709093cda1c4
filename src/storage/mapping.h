/*
 * Reads and writes through a mapping, where that beats a system call for each operation. The kernel
 * does the copying, so that a full or shortened file gives an error and not SIGBUS.
 *
 * - Linux runs one pwrite at a time on a file that is in memory, but many page faults. Where
 *   userfaultfd is allowed, new pages are made with their bytes: no fault, and no zeroing first.
 * - One call gathers hundreds of small spans.
 */
#ifndef HR_STORAGE_MAPPING_H
#define HR_STORAGE_MAPPING_H

#include "storage/local.h"
#include "storage/operation.h"
#include "storage/spans.h"

/* Zeroed, it is closed. */
struct hr_mapping {
    char *pages;
    uint64_t start;
    uint64_t end;
    int filler; /* a userfaultfd for its missing pages, or -1 */
};

/*
 * Maps a range, which for a write may lie beyond the file's end. False if it cannot, and then it is
 * closed. For a read also unless the range seems cached in huge pages: small ones cost more to map
 * and unmap than they save.
 */
bool hr_mapping_open(struct hr_mapping *mapping, struct hr_local *file, enum hr_direction direction,
                     uint64_t start, uint64_t end);

/* Reads spans that lie inside it. After false it may have read a part. Thread-safe. */
bool hr_mapping_read(const struct hr_mapping *mapping, const struct hr_span *spans, size_t count);

/*
 * Unmaps the whole huge pages between two offsets of the file, which may lie outside the mapping. A
 * later read maps them again. Thread-safe.
 */
void hr_mapping_drop(const struct hr_mapping *mapping, uint64_t start, uint64_t end);

/* Whether the file still reaches its end. If not, a read may have given zeros. Thread-safe. */
bool hr_mapping_is_whole(const struct hr_mapping *mapping, const struct hr_local *file);

/*
 * Carries out a buffered write, if that is large and inside the mapping. After false it may have
 * done a part, and the caller writes all of it the usual way, which also finds the true error.
 * Thread-safe.
 */
bool hr_mapping_write(const struct hr_mapping *mapping, struct hr_local *file,
                      const struct hr_operation *operation);

void hr_mapping_close(struct hr_mapping *mapping);

#endif
