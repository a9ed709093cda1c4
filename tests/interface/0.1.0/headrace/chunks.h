/* Streams a file of any size through a few buffers, reading ahead while the caller computes. */
#ifndef HEADRACE_CHUNKS_H
#define HEADRACE_CHUNKS_H

#include "io.h"

typedef struct hr_chunks hr_chunks;

/*
 * Will read up to `size` bytes from `offset`, as far as the file reaches now, in chunks of
 * `chunk_size` on `device`. It holds a reference to the file and a copy of `override`, which may be
 * NULL. The caller ends it with hr_chunks_close. Thread-safe.
 * Errors: -EINVAL, -ENOMEM, and those of hr_file_size.
 */
HR_API int hr_chunks_open(hr_file *file, size_t chunk_size, int device, uint64_t offset,
                          uint64_t size, const hr_override *override, hr_chunks **chunks);

/*
 * Waits as hr_request_wait does for the next chunk, whose size is the report's nbytes. Returns 0,
 * HR_PENDING, or HR_END after the last.
 *
 * The caller owns `*chunk` and frees it with hr_buffer_free, which hands it back for reuse. It is
 * filled again only after the work that is on `stream` at a later call, so it may be freed as soon
 * as its kernels are queued there. Four buffers are in use besides those that the caller holds.
 *
 * One thread at a time. Errors: those of hr_buffer_alloc and hr_read. A failed read is final.
 */
HR_API int hr_chunks_next(hr_chunks *chunks, void *stream, double timeout, hr_buffer **chunk,
                          hr_report *report);

/* Stops reading, or ignores NULL. Chunks that the caller holds stay valid. Call it once. */
HR_API void hr_chunks_close(hr_chunks *chunks);

#endif
