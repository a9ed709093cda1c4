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
    const struct hr_range *segments; /* NULL for one, which is all of `host` and starts `buffer` */
    size_t count;
    /* NULL for a copy each. Otherwise `host` and `segments` are pinned, and stay until the end. */
    const struct hr_kernels *kernels;
};

static inline struct hr_scatter hr_one_copy(bool to_host, char *host, const void *buffer,
                                            size_t size)
{
    return (struct hr_scatter){
        .to_host = to_host, .host = host, .host_end = size, .buffer = (char *)buffer, .count = 1};
}

/* The part of a segment that `host` holds, with its offset counted from `host`. */
static inline struct hr_range hr_scatter_segment(const struct hr_scatter *scatter, size_t index)
{
    if (scatter->segments == NULL) {
        return (struct hr_range){.length = scatter->host_end - scatter->host_start};
    }
    struct hr_range part =
        hr_range_clip(scatter->segments[index], scatter->host_start, scatter->host_end);
    part.offset -= scatter->host_start;
    return part;
}

/* It refers to `scatter`. */
struct hr_stream_work hr_scatter_work(const struct hr_scatter *scatter);

/* The same to a GPU with a kernel for each segment, which needs no copy engine. Only `host` is
 * pinned. */
struct hr_stream_work hr_scatter_stretches(const struct hr_scatter *scatter);

/* For gather.cu, as hr_module_load. */
const struct hr_kernels *hr_kernels_for(const struct hr_context *context, const char **obstacle);

enum hr_gather_kernel {
    HR_SURVEY_RANGES,
    HR_GATHER_RANGES,
    HR_COPY_STRETCH
};

/* It needs the context to be entered. */
int hr_kernels_launch(const struct hr_kernels *kernels, enum hr_gather_kernel kernel,
                      const struct hr_gather *job, CUstream stream);

/* The GPU's address for pinned host memory. */
int hr_mapped_address(const void *pinned, uint64_t *address);

#endif
