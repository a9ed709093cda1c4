/* The resident route: the GPU takes a read's bytes from pinned page cache. One thread drives it. */
#ifndef HR_ROUTES_PINNED_H
#define HR_ROUTES_PINNED_H

#include "gpu/kernels.h"
#include "gpu/window.h"
#include "plan/plan.h"
#include "staging/arena.h"

struct hr_transfer;

/* Zero at first. */
struct hr_resident {
    struct hr_window *window; /* the pin's, or the one that is being copied from */
    const struct hr_kernels *kernels;
    struct hr_fence fence; /* after the latest copy */
    size_t copy_size;
    uint64_t packed;                  /* of ranges that are held on the GPU, so far */
    char obstacle[HR_REASON_MAX / 2]; /* why the route is not taken, as a clause, or "" */
};

/* For a read of the file from `start` up to `end`. After HR_RESIDENT_PINNED it holds the window. */
enum hr_resident_use hr_resident_choose(struct hr_transfer *transfer, uint64_t start, uint64_t end);

/* What the next returns where the chunk has to be staged instead. */
#define HR_RESIDENT_DECLINED 1

/* Releases the slot, which a pack has for its table. */
int hr_resident_move(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot);

/* Once the arena is drained: waits for the last copy, and lets go of the window. */
int hr_resident_end(struct hr_transfer *transfer);

#endif
