/*
 * Takes any number of extents, in any files and memory, and moves them in bounded memory. It makes
 * one list of as many as it can in a row that share a context, and runs that as a step of its call.
 */
#ifndef HR_ENGINE_EXTENT_BATCH_H
#define HR_ENGINE_EXTENT_BATCH_H

#include "engine/step.h"

/* Zero at first, but for the call and what the list should say about all its extents. */
struct hr_extent_batch {
    struct hr_call *call;
    struct hr_extents extents;
    struct hr_array seams;
    hr_file *file; /* of the buffer that is being added */
    uint64_t seam; /* that buffer's position */
};

/* Precedes each buffer's extents, and may move earlier ones. `context` is hr_call_follow's. */
int hr_extent_batch_start_buffer(struct hr_extent_batch *batch, hr_file *file,
                                 struct hr_context *context, const void *buffer, size_t size);

/* Adds rows from `address` in the current buffer, unless they are empty. May move earlier ones. */
int hr_extent_batch_add(struct hr_extent_batch *batch, struct hr_rows rows, const char *address);

/*
 * Moves the rest unless `rc` is an error, and frees the list. Returns the first error, whose file
 * the list names if that is known.
 */
int hr_extent_batch_finish(struct hr_extent_batch *batch, int rc);

#endif
