/* Moves the segments of a stretch of host memory to or from their places in a GPU buffer. */
#ifndef HR_GPU_SCATTER_H
#define HR_GPU_SCATTER_H

#include "base/range.h"
#include "gpu/fence.h"
#include "gpu/gather.h"
#include "gpu/module.h"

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

/* For gather.cu, as hr_module_load. */
const struct hr_kernels *hr_kernels_for(const struct hr_context *context, const char **obstacle);

enum hr_gather_kernel {
    HR_SURVEY_RANGES,
    HR_GATHER_RANGES
};

/* It needs the context to be entered. */
int hr_kernels_launch(const struct hr_kernels *kernels, enum hr_gather_kernel kernel,
                      const struct hr_gather *job, CUstream stream);

/* The GPU's address for pinned host memory. */
int hr_mapped_address(const void *pinned, uint64_t *address);

#endif
