/*
 * Memory for programs that have no CUDA code of their own. Transfers take any memory, wherever it
 * came from, so none of this is required.
 */
#ifndef HEADRACE_MEMORY_H
#define HEADRACE_MEMORY_H

#include "common.h"

/* A device is a GPU's ordinal or one of these. */
#define HR_DEVICE_HOST (-1)
#define HR_DEVICE_PINNED (-2) /* host memory, page-locked for every GPU */

typedef struct hr_buffer hr_buffer;

/*
 * Turns "cpu", "cuda" or "cuda:N" into a device. "cuda" is the calling thread's current GPU, and
 * NULL is the same, or the host where there is no GPU. Initialises CUDA unless `text` is "cpu".
 * Thread-safe. Errors: -EINVAL for other text, -ENODEV if that GPU is absent.
 */
HR_API int hr_device_parse(const char *text, int *device);

/* Copies a GPU's product name into `name`. Thread-safe. Errors: -ENODEV, -EIO. */
HR_API int hr_device_name(int device, char *name, size_t capacity);

/*
 * Allocates `size` uninitialised bytes, in the primary context if on a GPU. Host memory is aligned
 * to a page. The caller frees it with hr_buffer_free. Thread-safe.
 * Errors: -ENOMEM, -ENODEV, -EIO.
 */
HR_API int hr_buffer_alloc(int device, size_t size, hr_buffer **buffer);

/* The address of the first byte, valid until the buffer is freed. Thread-safe; cannot fail. */
HR_API void *hr_buffer_data(const hr_buffer *buffer);

/* Frees it, or ignores NULL. Call it once. CUDA may first wait for the GPU's queued work. */
HR_API void hr_buffer_free(hr_buffer *buffer);

/*
 * Copies between any two kinds of memory with one plain CUDA copy, after the work queued on the
 * legacy default stream, and waits for it. Thread-safe. Errors: -EINVAL, -ENODEV, -EIO.
 */
HR_API int hr_copy(void *destination, const void *source, size_t size);

/* The bytes of staging memory that the process holds now. Thread-safe; cannot fail. */
HR_API uint64_t hr_staging_in_use(void);

#endif
