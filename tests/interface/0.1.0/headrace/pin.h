/* Pins a file's cached pages, so that GPUs read them with no CPU copy: the resident route. */
#ifndef HEADRACE_PIN_H
#define HEADRACE_PIN_H

#include "io.h"

typedef struct hr_pin hr_pin;

/*
 * Reads the range into the page cache and pins it. Reads into GPU memory through this handle then
 * take it from there, and its writes go through the page cache. Each read checks the file's size
 * and change time, and pins it afresh if they differ, which waits for the GPU's queued work.
 *
 * A refusal, as for want of a GPU or over the setting pin_limit, is no error: reads take the other
 * routes and their reports give the reason. The caller ends it with hr_unpin; until then it holds a
 * reference to the file. Thread-safe. Errors: -EINVAL, -ENOMEM, -EBADF if the file is not readable.
 */
HR_API int hr_pin_file(hr_file *file, uint64_t offset, uint64_t size, hr_pin **pin);

/* The bytes of the file that it has pinned now; 0 after a refusal. Thread-safe; cannot fail. */
HR_API uint64_t hr_pin_size(hr_pin *pin);

/*
 * Ends it, or ignores NULL. Reads that are using it finish first, and CUDA may wait for the GPU's
 * queued work. Call it once. Thread-safe.
 */
HR_API void hr_unpin(hr_pin *pin);

#endif
