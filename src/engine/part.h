/*
 * A read of another file that does part of a transfer's work. It is a transfer of its own, so it
 * gets every route and all the threads. It stops when the whole does, and counts in its report.
 */
#ifndef HR_ENGINE_PART_H
#define HR_ENGINE_PART_H

#include "engine/transfer.h"

/* Options whose on_progress stops a call once the whole has stopped. */
hr_options hr_part_options(struct hr_transfer *whole);

/* -ESTALE unless the file has exactly `size` bytes. */
int hr_part_read_file(struct hr_transfer *whole, hr_file *file, char *memory, size_t size);

/* Into the whole's buffer. -ESTALE if the file ends before they do. */
int hr_part_read_ranges(struct hr_transfer *whole, hr_file *file, const struct hr_range *ranges,
                        size_t count);

#endif
