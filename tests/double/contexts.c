/* Devices, contexts and each thread's stack of them. */
#include <stdio.h>

#include "double.h"

#define MAX_CONTEXTS 64
#define MAX_DEPTH 16

/* The first DEVICE_COUNT are the primary ones. */
static struct CUctx_st contexts[MAX_CONTEXTS];
static unsigned long long last_id;
static unsigned long long primary_references[DEVICE_COUNT];

static _Thread_local CUcontext stack[MAX_DEPTH];
static _Thread_local int depth;

CUcontext current_context(void)
{
    return depth > 0 ? stack[depth - 1] : NULL;
}

void cure_contexts(void)
{
    for (int i = 0; i < MAX_CONTEXTS; i++) {
        contexts[i].poison = CUDA_SUCCESS;
    }
}

static bool is_device(CUdevice device)
{
    return device >= 0 && device < DEVICE_COUNT;
}

static CUresult push(CUcontext context)
{
    if (depth == MAX_DEPTH) {
        misuse("contexts are pushed and never popped");
    }
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

static void destroy(CUcontext context)
{
    wait_for_context(context);
    release_memory_of(context);
    *context = (struct CUctx_st){0};
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    DRIVER_CALL(NEEDS_INIT)
    if (!is_device(ordinal)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    DRIVER_CALL(NEEDS_INIT)
    *count = DEVICE_COUNT;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    DRIVER_CALL(NEEDS_INIT)
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) {
        *value = compute_capability() / 10;
    } else if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR) {
        *value = compute_capability() % 10;
    } else if (attribute == CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES) {
        *value = 0;
    } else {
        return CUDA_ERROR_INVALID_VALUE;
    }
    return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device)
{
    DRIVER_CALL(NEEDS_INIT)
    snprintf(name, (size_t)length, "Test double %d", device);
    return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetPCIBusId(char *address, int length, CUdevice device)
{
    DRIVER_CALL(NEEDS_INIT)
    snprintf(address, (size_t)length, "FFFF:%02X:00.0", device);
    return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device)
{
    DRIVER_CALL(NEEDS_INIT)
    snprintf(uuid->bytes, sizeof uuid->bytes, "test double #%02d", device % 10U);
    return is_device(device) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    DRIVER_CALL(NEEDS_INIT)
    if (!is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    if (contexts[device].id == 0) {
        contexts[device] = (struct CUctx_st){.device = device, .id = ++last_id};
    }
    primary_references[device]++;
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    DRIVER_CALL(NEEDS_INIT)
    if (!is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    if (primary_references[device] == 0) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (--primary_references[device] == 0) {
        destroy(&contexts[device]);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *active)
{
    DRIVER_CALL(NEEDS_INIT)
    *flags = 0;
    *active = is_device(device) && contexts[device].id != 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    DRIVER_CALL(NEEDS_INIT)
    destroy(&contexts[device]);
    return CUDA_SUCCESS;
}

/* Like the real one, it reuses the handles of destroyed contexts. */
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *parameters, unsigned int flags,
                     CUdevice device)
{
    (void)parameters;
    (void)flags;
    DRIVER_CALL(NEEDS_INIT)
    for (int i = DEVICE_COUNT; i < MAX_CONTEXTS; i++) {
        if (contexts[i].id == 0) {
            contexts[i] = (struct CUctx_st){.device = device, .id = ++last_id};
            *context = &contexts[i];
            return push(*context);
        }
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuCtxDestroy(CUcontext context)
{
    DRIVER_CALL(NEEDS_INIT)
    destroy(context);
    depth -= current_context() == context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    DRIVER_CALL(NEEDS_INIT)
    return context != NULL ? push(context) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    DRIVER_CALL(NEEDS_INIT)
    if (depth == 0) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    DRIVER_CALL(NEEDS_INIT)
    depth -= depth > 0;
    return context != NULL ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    DRIVER_CALL(NEEDS_INIT)
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    *device = current_context()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    DRIVER_CALL(NEEDS_INIT)
    *id = context->id;
    return context->id != 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxSynchronize(void)
{
    DRIVER_CALL(UNSAFE_IN_CAPTURE)
    wait_for_context(current_context());
    return current_context()->poison;
}
