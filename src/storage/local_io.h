/* Carries out operations on a local file in full, repeating short reads and writes. */
#ifndef HR_STORAGE_LOCAL_IO_H
#define HR_STORAGE_LOCAL_IO_H

#include "storage/local.h"
#include "storage/operation.h"

/*
 * Runs up to HR_MAX_BATCH operations, which are all direct or all buffered. Direct ones need
 * hr_local_enable_direct to have succeeded. A read that meets the end of the file is an error.
 */
int hr_local_run(struct hr_local *file, enum hr_direction direction, bool use_ring,
                 struct hr_operation *operations, size_t count);

/* Call these around I/O, to keep direct and buffered writes apart; see write_lock. */
void hr_local_begin_exclusion(struct hr_local *file, enum hr_direction direction, bool direct);
void hr_local_end_exclusion(struct hr_local *file, enum hr_direction direction);

/* The error for a call that moved nothing at `offset`. */
int hr_local_fail_to_move(enum hr_direction direction, uint64_t offset);

#endif
