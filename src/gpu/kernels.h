/* The kernels of gather.cu, which are loaded into a context when it first needs them. */
#ifndef HR_GPU_KERNELS_H
#define HR_GPU_KERNELS_H

#include "gpu/gather.h"
#include "gpu/module.h"

/* As hr_module_load. */
const struct hr_kernels *hr_kernels_for(const struct hr_context *context, const char **obstacle);

/* These need the context to be entered. */
int hr_kernels_survey(const struct hr_kernels *kernels, const struct hr_gather *job,
                      CUstream stream);
int hr_kernels_gather(const struct hr_kernels *kernels, const struct hr_gather *job,
                      CUstream stream);

/* The GPU's address for pinned host memory. */
int hr_mapped_address(const void *pinned, uint64_t *address);

#endif
