/* Registers GPU memory for GPUDirect Storage. */
#ifndef HEADRACE_GDS_H
#define HEADRACE_GDS_H

#include "settings.h"

typedef struct hr_registration hr_registration;

/*
 * Lets storage reach a range of GPU memory directly, rather than through cuFile's own GPU buffer.
 * That is slow and takes BAR1 space, so it suits a buffer that is used again and again.
 *
 * If `override` (or NULL) and the machine call for cuFile, it is loaded and told here. Otherwise
 * the first transfer that does use cuFile tells it. Host memory needs nothing, and gives NULL.
 *
 * The caller ends it with hr_deregister, best before freeing the memory. If the memory is freed
 * first, the registration lapses, and never applies to a later allocation at that address. The
 * same range may be registered more than once. Thread-safe.
 * Errors: -EINVAL if the allocation is shorter, or another size is registered at this address;
 * -ENOMEM; the kind HR_ERROR_GPU; and HR_ERROR_ROUTE if cuFile refuses, as it does managed memory.
 */
HR_API int hr_register(void *buffer, size_t size, const hr_override *override,
                       hr_registration **registration);

/* Ends it once no transfer is using it, or ignores NULL. Call it once. Thread-safe. */
HR_API void hr_deregister(hr_registration *registration);

#endif
