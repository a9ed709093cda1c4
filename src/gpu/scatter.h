/* Moves the segments of a stretch of host memory to or from their places in a GPU buffer. */
#ifndef HR_GPU_SCATTER_H
#define HR_GPU_SCATTER_H

#include "base/range.h"
#include "gpu/fence.h"
#include "gpu/kernels.h"

struct hr_scatter {
    bool to_host;
    char *host;
    uint64_t host_start; /* the offsets that `host` holds, to which copies cut the segments */
    uint64_t host_end;
    char *buffer;
    size_t buffer_size;
    const struct hr_range *segments;
    size_t count;
    /* NULL for a copy each. Otherwise `host` and `segments` are pinned, and stay until the end. */
    const struct hr_kernels *kernels;
};

/* It refers to `scatter`. */
struct hr_stream_work hr_scatter_work(const struct hr_scatter *scatter);

#endif
