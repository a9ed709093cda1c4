#include "gpu/memory.h"

#include <inttypes.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/pages.h"

struct attributes {
    unsigned type;
    unsigned is_managed;
    int device;
    CUcontext context;
    CUdeviceptr range_start;
    size_t range_size;
    CUdeviceptr mapping_start;
    size_t mapping_size;
};

/* Unlike the singular call, this one succeeds on memory that CUDA does not know. */
static CUresult query(CUdeviceptr address, struct attributes *found)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,       CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,    CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,  CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, CU_POINTER_ATTRIBUTE_MAPPING_SIZE,
    };
    void *values[] = {
        &found->type,        &found->is_managed, &found->device,        (void *)&found->context,
        &found->range_start, &found->range_size, &found->mapping_start, &found->mapping_size};
    *found = (struct attributes){0};
    return hr_cuda.cuPointerGetAttributes(HR_COUNT_OF(names), names, values, address);
}

/* A VMM range is only a reservation, so its mappings are followed one by one. */
static uint64_t usable_bytes(CUdeviceptr start, size_t size, const struct attributes *first)
{
    CUdeviceptr range_end = first->range_start + first->range_size;
    if (first->context != NULL) {
        return range_end - start;
    }
    CUdeviceptr end = first->mapping_start + first->mapping_size;
    struct attributes next;
    while (end - start < size && end < range_end && query(end, &next) == CUDA_SUCCESS &&
           next.type != 0 && next.mapping_start + next.mapping_size > end) {
        end = next.mapping_start + next.mapping_size;
    }
    return hr_min(end, range_end) - start;
}

/* When the driver cannot say, GPU memory still shows: the CPU cannot read it. */
static int check_unidentified(const void *address, CUresult result)
{
    if (hr_pages_readable(address)) {
        return 0;
    }
    if (result != CUDA_ERROR_NOT_INITIALIZED) {
        return hr_cuda_check("cuPointerGetAttributes", result);
    }
    /* If CUDA can start, it has handed out no memory yet. If it cannot, that is the cause. */
    if (hr_driver_start() == 0) {
        return hr_fail_errno(EFAULT);
    }
    struct hr_saved_error obstacle;
    hr_error_save(&obstacle);
    return hr_fail(HR_ERROR_GPU, ENODEV, "the buffer is not in host memory, and %s",
                   obstacle.cause);
}

int hr_memory_identify(const void *address, size_t size, struct hr_memory *memory)
{
    *memory = (struct hr_memory){.kind = HR_MEMORY_PAGEABLE, .device = HR_DEVICE_HOST};
    if (size == 0) {
        return 0;
    }
    struct attributes found;
    CUdeviceptr start = hr_device_pointer(address);
    CUresult result = hr_driver_is_present() ? query(start, &found) : CUDA_ERROR_NOT_INITIALIZED;
    if (result != CUDA_SUCCESS) {
        return check_unidentified(address, result);
    }
    hr_driver_note_initialised();
    if (found.type == CU_MEMORYTYPE_HOST && !found.is_managed) {
        memory->kind = HR_MEMORY_PINNED;
        return found.context != NULL ? hr_context_from_handle(found.context, &memory->context) : 0;
    }
    if (found.type == 0) {
        return 0;
    }
    uint64_t usable = usable_bytes(start, size, &found);
    if (usable < size) {
        return hr_fail_argument("the GPU buffer is too small: its allocation ends after %" PRIu64
                                " bytes, not %zu",
                                usable, size);
    }
    memory->kind = HR_MEMORY_GPU;
    memory->device = found.device;
    /* Pool and VMM memory belongs to no context. */
    return found.context != NULL ? hr_context_from_handle(found.context, &memory->context)
                                 : hr_context_of_device(found.device, &memory->context);
}

uint64_t hr_memory_identity(const void *address, size_t size)
{
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    CUdeviceptr at = hr_device_pointer(address);
    CUdeviceptr end = at + size;
    uint64_t identity = 0;
    while (at < end) {
        /* CUDA never gives two allocations or VMM mappings the same one. */
        unsigned long long id = 0;
        void *value = &id;
        struct attributes found;
        if (query(at, &found) != CUDA_SUCCESS || found.type == 0 ||
            hr_cuda.cuPointerGetAttributes(1, &name, &value, at) != CUDA_SUCCESS || id == 0) {
            return 0;
        }
        identity = (identity * 0x9E3779B97F4A7C15U) + id;
        CUdeviceptr mapping_end = found.mapping_start + found.mapping_size;
        at = found.context == NULL && mapping_end > at ? mapping_end : end;
    }
    return identity;
}
