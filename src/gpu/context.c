#include "gpu/context.h"

#include <ctype.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/pages.h"
#include "base/sysfile.h"

#define MAX_DEVICES 256

/* Time for a dozen other threads to queue a copy each. */
#define QUEUE_SPIN (100 * HR_MICROSECOND)

/* As measured on an H100, in bytes a nanosecond. */
#define WIPING_RATE 400

/* CUDA takes this for the greatest that there is. */
#define TOP_PRIORITY (-100)

/* No fork handling is needed: a child of a process that has any of these never calls CUDA. */
struct hr_context {
    struct hr_context *next;
    CUcontext handle;
    unsigned long long id; /* handles are reused after a reset, but ids never */
    int device;
    int node;
    _Atomic uint64_t wiped_at;
    pthread_mutex_t queue_lock;
    pthread_mutex_t lock; /* for what follows */
    CUstream streams[HR_STREAM_ROLE_COUNT];
    struct hr_array spare_events;
    bool has_asked_for_pool;
    CUmemoryPool pool;
};

/* Only ever grows at the front, so readers need no lock. */
static struct hr_context *_Atomic known_contexts;
static pthread_mutex_t adding_lock = PTHREAD_MUTEX_INITIALIZER;

static struct hr_context *_Atomic primary_contexts[MAX_DEVICES];

static int node_of_device(int device)
{
    char address[32];
    if (hr_cuda.cuDeviceGetPCIBusId(address, sizeof address, device) != CUDA_SUCCESS) {
        return HR_ANY_NODE;
    }
    for (char *digit = address; *digit != '\0'; digit++) {
        *digit = (char)tolower((unsigned char)*digit);
    }
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/bus/pci/devices/%s", address);
    uint64_t node;
    return hr_sysfile_number(folder, "numa_node", &node) ? (int)node : HR_ANY_NODE;
}

static struct hr_context *find_context(unsigned long long id)
{
    struct hr_context *context = atomic_load(&known_contexts);
    while (context != NULL && context->id != id) {
        context = context->next;
    }
    return context;
}

static int add_context(CUcontext handle, unsigned long long id, struct hr_context **added)
{
    struct hr_context *context = calloc(1, sizeof *context);
    if (context == NULL) {
        return hr_fail_no_memory();
    }
    context->handle = handle;
    context->id = id;
    struct hr_context_scope scope;
    int rc = hr_context_enter(context, &scope);
    if (rc == 0) {
        rc = HR_CUDA(cuCtxGetDevice, &context->device);
        hr_context_leave(&scope);
    }
    if (rc < 0) {
        free(context);
        return rc;
    }
    context->node = node_of_device(context->device);
    pthread_mutex_init(&context->queue_lock, NULL);
    pthread_mutex_init(&context->lock, NULL);
    context->next = atomic_load(&known_contexts);
    atomic_store(&known_contexts, context);
    *added = context;
    return 0;
}

int hr_context_from_handle(CUcontext handle, struct hr_context **context)
{
    unsigned long long id;
    int rc = HR_CUDA(cuCtxGetId, handle, &id);
    if (rc < 0) {
        return rc;
    }
    *context = find_context(id);
    if (*context == NULL) {
        pthread_mutex_lock(&adding_lock);
        *context = find_context(id);
        rc = *context == NULL ? add_context(handle, id, context) : 0;
        pthread_mutex_unlock(&adding_lock);
    }
    return rc;
}

int hr_context_of_device(int device, struct hr_context **context)
{
    if (device < 0 || device >= MAX_DEVICES) {
        return hr_fail(HR_ERROR_GPU, ENODEV, "there is no GPU %d", device);
    }
    *context = atomic_load(&primary_contexts[device]);
    if (*context != NULL && hr_context_is_alive(*context)) {
        return 0;
    }
    CUcontext handle;
    int rc = hr_driver_start();
    rc = rc < 0 ? rc : HR_CUDA(cuDevicePrimaryCtxRetain, &handle, device);
    if (rc == 0) {
        rc = hr_context_from_handle(handle, context);
    }
    if (rc == 0) {
        atomic_store(&primary_contexts[device], *context);
    }
    return rc;
}

int hr_context_current(struct hr_context **context)
{
    CUcontext handle = NULL;
    *context = NULL;
    int rc = HR_CUDA(cuCtxGetCurrent, &handle);
    return rc == 0 && handle != NULL ? hr_context_from_handle(handle, context) : rc;
}

int hr_context_device(const struct hr_context *context)
{
    return context->device;
}

int hr_context_node(const struct hr_context *context)
{
    return context->node;
}

bool hr_context_is_alive(const struct hr_context *context)
{
    unsigned long long id;
    return hr_cuda.cuCtxGetId(context->handle, &id) == CUDA_SUCCESS && id == context->id;
}

int hr_context_enter(const struct hr_context *context, struct hr_context_scope *scope)
{
    scope->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    int rc = HR_CUDA(cuThreadExchangeStreamCaptureMode, &scope->capture_mode);
    if (rc < 0) {
        return rc;
    }
    rc = HR_CUDA(cuCtxPushCurrent, context->handle);
    if (rc < 0) {
        hr_cuda.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
    }
    return rc;
}

void hr_context_leave(struct hr_context_scope *scope)
{
    CUcontext left;
    hr_cuda.cuCtxPopCurrent(&left);
    hr_cuda.cuThreadExchangeStreamCaptureMode(&scope->capture_mode);
}

void hr_context_lock_queue(struct hr_context *context)
{
    uint64_t spin_end = hr_now() + QUEUE_SPIN;
    while (pthread_mutex_trylock(&context->queue_lock) != 0) {
        if (hr_now() >= spin_end) {
            pthread_mutex_lock(&context->queue_lock);
            return;
        }
        hr_relax();
    }
}

void hr_context_unlock_queue(struct hr_context *context)
{
    pthread_mutex_unlock(&context->queue_lock);
}

void hr_context_note_freed(struct hr_context *context, size_t size)
{
    context->wiped_at = hr_max(context->wiped_at, hr_now()) + (size / WIPING_RATE);
}

bool hr_context_is_wiping(const struct hr_context *context)
{
    return hr_now() < context->wiped_at;
}

int hr_context_stream(struct hr_context *context, enum hr_stream_role role, CUstream *stream)
{
    int rc = 0;
    pthread_mutex_lock(&context->lock);
    *stream = context->streams[role];
    if (*stream == NULL) {
        rc = HR_CUDA(cuStreamCreateWithPriority, stream,
                     role == HR_STREAM_AFTER_LEGACY ? CU_STREAM_DEFAULT : CU_STREAM_NON_BLOCKING,
                     role == HR_STREAM_URGENT ? TOP_PRIORITY : 0);
        context->streams[role] = rc == 0 ? *stream : NULL;
    }
    pthread_mutex_unlock(&context->lock);
    return rc;
}

CUmemoryPool hr_context_pool(struct hr_context *context)
{
    pthread_mutex_lock(&context->lock);
    if (!context->has_asked_for_pool) {
        CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                     .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                                     .location.id = context->device};
        CUmemoryPool pool;
        context->pool = hr_cuda.cuMemPoolCreate(&pool, &properties) == CUDA_SUCCESS ? pool : NULL;
        context->has_asked_for_pool = true;
    }
    pthread_mutex_unlock(&context->lock);
    return context->pool;
}

int hr_context_borrow_event(struct hr_context *context, CUevent *event)
{
    struct hr_array *spares = &context->spare_events;
    pthread_mutex_lock(&context->lock);
    *event = spares->count > 0 ? (CUevent)((void **)spares->items)[--spares->count] : NULL;
    pthread_mutex_unlock(&context->lock);
    return *event != NULL ? 0 : HR_CUDA(cuEventCreate, event, CU_EVENT_DISABLE_TIMING);
}

void hr_context_return_event(struct hr_context *context, CUevent event)
{
    pthread_mutex_lock(&context->lock);
    hr_array_add_pointer(&context->spare_events, event);
    pthread_mutex_unlock(&context->lock);
}

int hr_context_check(struct hr_context *context)
{
    if (!hr_context_is_alive(context)) {
        return hr_fail(HR_ERROR_GPU, EIO, "the CUDA context has failed or was destroyed");
    }
    struct hr_context_scope scope;
    int rc = hr_context_enter(context, &scope);
    if (rc < 0) {
        return rc;
    }
    CUevent event;
    rc = hr_context_borrow_event(context, &event);
    if (rc == 0) {
        CUresult result = hr_cuda.cuEventQuery(event);
        rc = result == CUDA_ERROR_NOT_READY ? 0 : hr_cuda_check("cuEventQuery", result);
        hr_context_return_event(context, event);
    }
    hr_context_leave(&scope);
    return rc;
}

int hr_context_pin(const struct hr_context *context, void *memory, size_t size, unsigned flags)
{
    struct hr_context_scope scope;
    int rc = hr_context_enter(context, &scope);
    if (rc == 0) {
        rc = HR_CUDA(cuMemHostRegister, memory, size, CU_MEMHOSTREGISTER_PORTABLE | flags);
        hr_context_leave(&scope);
    }
    return rc;
}

bool hr_context_unpin(const struct hr_context *context, void *memory)
{
    if (!hr_context_is_alive(context)) {
        return true;
    }
    struct hr_context_scope scope;
    if (hr_context_enter(context, &scope) < 0) {
        return false;
    }
    CUresult result = hr_cuda.cuMemHostUnregister(memory);
    hr_context_leave(&scope);
    return result == CUDA_SUCCESS;
}
