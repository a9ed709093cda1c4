/* A stretch of a file's page cache, mapped and pinned so that GPUs can read it in place. */
#ifndef HR_GPU_WINDOW_H
#define HR_GPU_WINDOW_H

#include <stdatomic.h>

#include "gpu/context.h"

struct hr_window {
    char *memory;
    uint64_t start; /* the offset of `memory`, at a page boundary */
    uint64_t end;

    /* The window's own. */
    atomic_uint references;
    struct hr_context *context;
};

/*
 * Reads the range in if it is not cached. All windows together stay within `limit` bytes. An
 * error's cause is a clause that says why the pages cannot be pinned.
 */
int hr_window_open(int fd, uint64_t offset, uint64_t end, struct hr_context *context,
                   uint64_t limit, struct hr_window **window);

struct hr_window *hr_window_retain(struct hr_window *window);

/* Ignores NULL. The last release waits for all the GPU's work, as any unpinning does. */
void hr_window_release(struct hr_window *window);

#endif
