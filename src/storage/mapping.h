/*
 * Lets several threads write a file that is in memory. Linux runs one pwrite at a time on a file,
 * but many page faults.
 */
#ifndef HR_STORAGE_MAPPING_H
#define HR_STORAGE_MAPPING_H

#include "storage/local.h"
#include "storage/operation.h"

/* Zeroed, it is closed. */
struct hr_mapping {
    char *pages;
    uint64_t start;
    uint64_t end;
};

/* Maps a range, which may lie beyond the file's end. False if it cannot, and then it is closed. */
bool hr_mapping_open(struct hr_mapping *mapping, struct hr_local *file, uint64_t start,
                     uint64_t end);

/*
 * Carries out a buffered write, if that is large and inside the mapping. After false it may have
 * done a part, and the caller writes all of it the usual way, which also finds the true error.
 * Thread-safe.
 */
bool hr_mapping_write(const struct hr_mapping *mapping, struct hr_local *file,
                      const struct hr_operation *operation);

void hr_mapping_close(struct hr_mapping *mapping);

#endif
