/* The kernels of gather.cu, which are loaded into a context when it first needs them. */
#ifndef HR_GPU_KERNELS_H
#define HR_GPU_KERNELS_H

#include "gpu/context.h"
#include "gpu/gather.h"

struct hr_kernels {
    CUfunction survey;
    CUfunction gather;
};

/*
 * Returns NULL, with a static clause in `*obstacle`, if they cannot be had. The first call may wait
 * for all of the context's work, as any loading of kernels may.
 */
const struct hr_kernels *hr_kernels_for(const struct hr_context *context, const char **obstacle);

/* These need the context to be entered. */
int hr_kernels_survey(const struct hr_kernels *kernels, const struct hr_gather *job,
                      CUstream stream);
int hr_kernels_gather(const struct hr_kernels *kernels, const struct hr_gather *job,
                      CUstream stream);

/* The GPU's address for pinned host memory. */
int hr_mapped_address(const void *pinned, uint64_t *address);

#endif
