/* Finds out what kind of memory an address is in. */
#ifndef HR_GPU_MEMORY_H
#define HR_GPU_MEMORY_H

#include <stddef.h>

#include "gpu/context.h"
#include "headrace/memory.h"

enum hr_memory_kind {
    HR_MEMORY_PAGEABLE,
    HR_MEMORY_PINNED,
    HR_MEMORY_GPU, /* plain, pool, VMM or managed: only CUDA's copies may touch it */
};

struct hr_memory {
    enum hr_memory_kind kind;
    struct hr_context *context; /* NULL for pageable memory */
    int device;                 /* a GPU's ordinal for HR_MEMORY_GPU, else HR_DEVICE_HOST */
};

#define HR_HOST_MEMORY ((struct hr_memory){.kind = HR_MEMORY_PAGEABLE, .device = HR_DEVICE_HOST})

/* A GPU's memory in that context, or the host's for NULL. */
static inline struct hr_memory hr_memory_of_context(struct hr_context *context)
{
    return context != NULL ? (struct hr_memory){HR_MEMORY_GPU, context, hr_context_device(context)}
                           : HR_HOST_MEMORY;
}

/* Host memory never causes CUDA to be loaded. Fails if GPU memory ends before `size` bytes. */
int hr_memory_identify(const void *address, size_t size, struct hr_memory *memory);

/* Changes if any of a range of GPU memory is freed and allocated again. 0 if any is not there. */
uint64_t hr_memory_identity(const void *address, size_t size);

#endif
