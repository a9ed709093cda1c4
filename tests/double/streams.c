/* Streams, each run by a thread of its own, with events, copies and graph capture. */
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "double.h"

/* With `destination` it copies, with `function` or `work` it calls, and with `awaited` it waits. */
struct operation {
    struct operation *next;
    char *destination;
    const char *source;
    size_t size;
    CUhostFn function;
    void (*work)(void *argument, bool is_poisoned);
    void *argument;
    CUstream awaited;
    uint64_t awaited_count;
};

/* Never freed, so that a use after its context's end is caught. */
struct CUstream_st {
    CUstream next;
    CUcontext context;
    unsigned long long context_id;
    bool is_blocking;
    bool is_destroyed;
    CUstreamCaptureStatus capture;
    struct operation *first;
    struct operation **last;
    uint64_t queued;
    uint64_t finished;
    pthread_cond_t has_work;
};

struct CUevent_st {
    CUevent next; /* keeps it reachable for the leak checker */
    CUcontext context;
    unsigned long long context_id;
    CUstream stream;
    uint64_t count;
    bool is_destroyed;
};

static CUstream streams;
static CUevent events;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static atomic_uint copy_delay;
static _Thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void double_delay_copies(unsigned microseconds)
{
    copy_delay = microseconds;
}

static void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (memory == NULL) {
        misuse("out of memory");
    }
    return memory;
}

static void wait_until(const struct CUstream_st *stream, uint64_t count)
{
    while (stream->finished < count) {
        pthread_cond_wait(&progress, &double_lock);
    }
}

#ifdef __SANITIZE_THREAD__
#define WATCHED_STRIDE (64 << 10)

void AnnotateIgnoreWritesBegin(const char *file, int line);
void AnnotateIgnoreWritesEnd(const char *file, int line);

/*
 * Watching every byte of large copies would take most of the tests' time. A race on a slot or a
 * buffer spans many strides, so one byte in each will do, with the last.
 */
static void copy_bytes(char *to, const char *from, size_t size)
{
    if (size <= WATCHED_STRIDE) {
        memcpy(to, from, size);
        return;
    }
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__); /* and reads */
    memcpy(to, from, size);
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    for (size_t at = 0; at < size; at += WATCHED_STRIDE) {
        to[at] = from[at];
    }
    to[size - 1] = from[size - 1];
}
#else
#define copy_bytes memcpy
#endif

static void perform(CUstream stream, const struct operation *operation)
{
    if (operation->awaited != NULL) {
        wait_until(operation->awaited, operation->awaited_count);
        return;
    }
    if (operation->work != NULL) {
        operation->work(operation->argument, stream->context->poison != CUDA_SUCCESS);
        return;
    }
    if (operation->destination != NULL && stream->context->poison == CUDA_SUCCESS) {
        stream->context->poison = injected_failure("copy");
    }
    bool copies = operation->destination != NULL && stream->context->poison == CUDA_SUCCESS;
    pthread_mutex_unlock(&double_lock);
    if (copies) {
        if (copy_delay > 0) {
            usleep(copy_delay);
        }
        copy_bytes(operation->destination, operation->source, operation->size);
    } else if (operation->function != NULL) {
        operation->function(operation->argument);
    }
    pthread_mutex_lock(&double_lock);
}

static void *run_stream(void *argument)
{
    CUstream stream = argument;
    pthread_mutex_lock(&double_lock);
    for (;;) {
        while (stream->first == NULL) {
            pthread_cond_wait(&stream->has_work, &double_lock);
        }
        struct operation *operation = stream->first;
        perform(stream, operation);
        stream->first = operation->next;
        if (stream->first == NULL) {
            stream->last = &stream->first;
        }
        free(operation);
        stream->finished++;
        double_totals.queued_operations--;
        pthread_cond_broadcast(&progress);
    }
    return NULL;
}

static CUstream new_stream(bool is_blocking)
{
    CUstream stream = allocate(sizeof *stream);
    *stream = (struct CUstream_st){.next = streams,
                                   .context = current_context(),
                                   .context_id = current_context()->id,
                                   .is_blocking = is_blocking,
                                   .last = &stream->first};
    pthread_cond_init(&stream->has_work, NULL);
    streams = stream;
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_stream, stream) != 0) {
        misuse("out of threads");
    }
    pthread_detach(thread);
    return stream;
}

static bool is_default(CUstream handle)
{
    return handle == NULL || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD;
}

/* The per-thread default stream is not told apart from the legacy one. */
static CUstream resolve(CUstream handle)
{
    if (is_default(handle)) {
        CUcontext context = current_context();
        if (context == NULL) {
            misuse("a default stream was used without a context");
        }
        context->legacy = context->legacy != NULL ? context->legacy : new_stream(false);
        return context->legacy;
    }
    if (handle->context->id != handle->context_id) {
        misuse("a stream was used after its context's end");
    }
    if (handle->is_destroyed) {
        misuse("a destroyed stream was used");
    }
    return handle;
}

static void append(CUstream stream, struct operation operation)
{
    struct operation *queued = allocate(sizeof *queued);
    *queued = operation;
    *stream->last = queued;
    stream->last = &queued->next;
    stream->queued++;
    double_totals.queued_operations++;
    pthread_cond_signal(&stream->has_work);
}

/* The legacy stream and a context's blocking streams each wait for what the other has queued. */
static CUresult order_implicitly(CUstream stream)
{
    CUstream legacy = stream->context->legacy;
    CUresult result = stream->context->poison;
    for (CUstream other = streams; other != NULL; other = other->next) {
        bool related =
            (stream == legacy && other->is_blocking) || (other == legacy && stream->is_blocking);
        if (!related || other->context_id != stream->context_id) {
            continue;
        }
        if (other->capture != CU_STREAM_CAPTURE_STATUS_NONE) {
            other->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            result = CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
        } else if (other->finished < other->queued) {
            append(stream, (struct operation){.awaited = other, .awaited_count = other->queued});
        }
    }
    if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        misuse("work was put on a capturing stream");
    }
    return result;
}

void wait_for_context(CUcontext context)
{
    for (CUstream stream = streams; stream != NULL; stream = stream->next) {
        if (stream->context_id == context->id) {
            wait_until(stream, stream->queued);
        }
    }
}

bool disturb_captures(void)
{
    bool any = false;
    for (CUstream stream = streams; stream != NULL; stream = stream->next) {
        if (stream->capture != CU_STREAM_CAPTURE_STATUS_NONE &&
            capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL) {
            stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            any = true;
        }
    }
    return any;
}

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    *stream = new_stream((flags & CU_STREAM_NON_BLOCKING) == 0);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned int flags, int priority)
{
    (void)priority;
    DRIVER_CALL(NEEDS_CONTEXT)
    *stream = new_stream((flags & CU_STREAM_NON_BLOCKING) == 0);
    return CUDA_SUCCESS;
}

/* What is queued still runs. */
CUresult cuStreamDestroy(CUstream stream)
{
    DRIVER_CALL(NEEDS_INIT)
    if (is_default(stream)) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    resolve(stream)->is_destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    DRIVER_CALL(NEEDS_INIT)
    *context = resolve(stream)->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream handle)
{
    DRIVER_CALL(capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && current_context() != NULL
                    ? UNSAFE_IN_CAPTURE
                    : NEEDS_INIT)
    CUstream stream = resolve(handle);
    CUresult result = stream == stream->context->legacy ? order_implicitly(stream) : CUDA_SUCCESS;
    wait_until(stream, stream->queued);
    return result != CUDA_SUCCESS ? result : stream->context->poison;
}

CUresult cuLaunchHostFunc(CUstream handle, CUhostFn function, void *argument)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    CUstream stream = resolve(handle);
    CUresult result = order_implicitly(stream);
    if (result == CUDA_SUCCESS) {
        append(stream, (struct operation){.function = function, .argument = argument});
    }
    return result;
}

CUresult queue_gpu_work(CUstream handle, void (*work)(void *, bool), void *argument)
{
    CUstream stream = resolve(handle);
    CUresult result = order_implicitly(stream);
    if (result == CUDA_SUCCESS) {
        append(stream, (struct operation){.work = work, .argument = argument});
    } else {
        free(argument);
    }
    return result;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    *id = (uintptr_t)resolve(stream);
    return CUDA_SUCCESS;
}

static CUresult queue_copy(CUdeviceptr destination, CUdeviceptr source, size_t size,
                           CUstream handle)
{
    bool is_pageable = false;
    struct operation copy = {.destination = resolve_range(destination, size, &is_pageable),
                             .source = resolve_range(source, size, &is_pageable),
                             .size = size};
    if (copy.destination == NULL || copy.source == NULL) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    CUstream stream = resolve(handle);
    CUresult result = order_implicitly(stream);
    if (result != CUDA_SUCCESS) {
        return result;
    }
    append(stream, copy);
    double_totals.copies++;
    double_totals.pageable_copies += is_pageable;
    if (is_pageable) {
        wait_until(stream, stream->queued);
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr destination, CUdeviceptr source, size_t size, CUstream stream)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    return queue_copy(destination, source, size, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void *source, size_t size,
                           CUstream stream)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    return queue_copy(destination, (CUdeviceptr)source, size, stream);
}

CUresult cuMemcpyDtoHAsync(void *destination, CUdeviceptr source, size_t size, CUstream stream)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    return queue_copy((CUdeviceptr)destination, source, size, stream);
}

static bool covers_batch(const CUmemcpyAttributes *attributes, const size_t *firsts,
                         size_t attribute_count, size_t count)
{
    for (size_t i = 0; i < attribute_count; i++) {
        CUmemcpySrcAccessOrder order = attributes[i].srcAccessOrder;
        bool follows = i == 0 ? firsts[i] == 0 : firsts[i] > firsts[i - 1];
        if (!follows || firsts[i] >= count || order < CU_MEMCPY_SRC_ACCESS_ORDER_STREAM ||
            order > CU_MEMCPY_SRC_ACCESS_ORDER_ANY) {
            return false;
        }
    }
    return attribute_count > 0;
}

/* NOLINTBEGIN(readability-non-const-parameter): the signature is cuda.h's. */
CUresult cuMemcpyBatchAsync(CUdeviceptr *destinations, CUdeviceptr *sources, size_t *sizes,
                            size_t count, CUmemcpyAttributes *attributes, size_t *firsts,
                            size_t attribute_count, CUstream handle)
/* NOLINTEND(readability-non-const-parameter) */
{
    DRIVER_CALL(NEEDS_CONTEXT)
    if (handle == NULL || handle == CU_STREAM_LEGACY ||
        !covers_batch(attributes, firsts, attribute_count, count)) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; result == CUDA_SUCCESS && i < count; i++) {
        result = queue_copy(destinations[i], sources[i], sizes[i], handle);
    }
    CUstream stream = resolve(handle);
    for (size_t i = 0; i < attribute_count; i++) {
        /* The caller may reuse such a source as soon as this returns. */
        if (attributes[i].srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_DURING_API_CALL) {
            wait_until(stream, stream->queued);
        }
    }
    return result;
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
    (void)flags;
    DRIVER_CALL(NEEDS_CONTEXT)
    *event = allocate(sizeof **event);
    **event = (struct CUevent_st){
        .next = events, .context = current_context(), .context_id = current_context()->id};
    events = *event;
    return CUDA_SUCCESS;
}

static void check_event(const struct CUevent_st *event)
{
    if (event->context->id != event->context_id) {
        misuse("an event was used after its context's end");
    }
    if (event->is_destroyed) {
        misuse("a destroyed event was used");
    }
}

CUresult cuEventDestroy(CUevent event)
{
    DRIVER_CALL(NEEDS_INIT)
    check_event(event);
    event->is_destroyed = true;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    check_event(event);
    CUstream stream = resolve(handle);
    CUresult result =
        stream->context == event->context ? order_implicitly(stream) : CUDA_ERROR_INVALID_HANDLE;
    if (result == CUDA_SUCCESS) {
        event->stream = stream;
        event->count = stream->queued;
    }
    return result;
}

CUresult cuEventQuery(CUevent event)
{
    DRIVER_CALL(UNSAFE_IN_CAPTURE)
    check_event(event);
    bool pending = event->stream != NULL && event->stream->finished < event->count;
    return pending ? CUDA_ERROR_NOT_READY : event->context->poison;
}

CUresult cuEventSynchronize(CUevent event)
{
    DRIVER_CALL(current_context() != NULL ? UNSAFE_IN_CAPTURE : NEEDS_INIT)
    check_event(event);
    if (event->stream != NULL) {
        wait_until(event->stream, event->count);
    }
    return event->context->poison;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    DRIVER_CALL(NEEDS_INIT)
    CUstreamCaptureMode previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

/* Every capture is in global mode, the strictest, and stays empty. */
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    (void)mode;
    DRIVER_CALL(NEEDS_CONTEXT)
    resolve(stream)->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph *graph)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    CUstream stream = resolve(handle);
    bool survived = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *graph = NULL;
    return survived ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    DRIVER_CALL(NEEDS_CONTEXT)
    *status = resolve(stream)->capture;
    return CUDA_SUCCESS;
}
