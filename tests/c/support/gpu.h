/* CUDA as a program would use it, on the real driver or its double. */
#ifndef TESTS_SUPPORT_GPU_H
#define TESTS_SUPPORT_GPU_H

#include <cuda.h>

#include "double/control.h"
#include "support/files.h"

#define assert_cuda(call) assert_int_equal(call, CUDA_SUCCESS)

/* A group's setup: makes GPU 0's primary context current. */
int gpu_start(void **state);
void gpu_restore(void);

/* The double's controls. */
struct double_controls {
    __typeof__(double_fail) *fail_call;
    __typeof__(double_failures) *failures;
    __typeof__(double_delay_copies) *delay_copies;
    __typeof__(double_count) *count;
};

/* NULL on the real driver. */
const struct double_controls *find_double(void);

/* Skips the test on the real driver. */
const struct double_controls *need_double(void);

enum memory_kind {
    PAGEABLE,
    PINNED,
    PLAIN,
    POOL,
    VMM,
    MANAGED,
    MEMORY_KIND_COUNT
};

/* VMM memory is mapped in pieces of this size, with an unmapped one reserved after them. */
#define VMM_PIECE (2 * HR_MIB)

struct memory {
    enum memory_kind kind;
    char *data;
    size_t size;
};

/* On the current GPU, and filled with random bytes. */
struct memory memory_create(enum memory_kind kind, size_t size);
void memory_destroy(struct memory *memory);

/* These use a stream that waits for no other. */
void memory_put(const struct memory *memory, const char *bytes);
char *memory_snapshot(const struct memory *memory); /* the caller frees it */
void assert_memory_holds(const struct memory *memory, const char *bytes);

CUstream stream_create(unsigned flags);

/* Keeps one stream busy, as a long kernel would, until it is released. */
void stream_hold(CUstream stream);
void stream_release(void);

#endif
