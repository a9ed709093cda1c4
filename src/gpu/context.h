/*
 * Our streams and events in each CUDA context that holds a caller's memory. They are made on first
 * use and never destroyed, since CUDA may be gone by the time that we would.
 */
#ifndef HR_GPU_CONTEXT_H
#define HR_GPU_CONTEXT_H

#include "gpu/driver.h"

struct hr_context;

#define HR_MAX_DECODER_STREAMS 32

enum hr_stream_role {
    /* One stream a direction: copies that alternate between two streams run slower. */
    HR_STREAM_TO_DEVICE,
    HR_STREAM_TO_HOST,
    /* Kernels, which may wait for room on the GPU, and long copies. They delay no short copy. */
    HR_STREAM_KERNELS,
    HR_STREAM_URGENT, /* kernels in the place of copies, which get room before any others */
    HR_STREAM_PARSER, /* the CSV kernels, which must overlap the long copies too */
    /*
     * A blocking stream, so what is put on it follows the legacy default stream's work. Touching
     * that stream itself would also wait for every other blocking stream, and break their captures.
     */
    HR_STREAM_AFTER_LEGACY,
    HR_STREAM_ALLOCATOR, /* it runs nothing, so that waiting for it takes no time */
    HR_STREAM_DECODERS,  /* the first of several, on which batches are decoded side by side */
    HR_STREAM_ROLE_COUNT = HR_STREAM_DECODERS + HR_MAX_DECODER_STREAMS
};

int hr_context_from_handle(CUcontext handle, struct hr_context **context);

/* The primary context of a GPU, which this creates if the program has not. */
int hr_context_of_device(int device, struct hr_context **context);

/* The calling thread's current context, or NULL. */
int hr_context_current(struct hr_context **context);

int hr_context_device(const struct hr_context *context);

/* The NUMA node nearest to the GPU, or HR_ANY_NODE. */
int hr_context_node(const struct hr_context *context);

/* False once the program has destroyed or reset it, which also unpins what was pinned in it. */
bool hr_context_is_alive(const struct hr_context *context);

/* Fails if the context is gone, or a fault on the GPU has stopped all its streams. */
int hr_context_check(struct hr_context *context);

/* Pins host memory for every GPU. `flags` are further ones for cuMemHostRegister. */
int hr_context_pin(const struct hr_context *context, void *memory, size_t size, unsigned flags);

/* Unpins host memory. False if CUDA still has it, and would mistake new memory there for it. */
bool hr_context_unpin(const struct hr_context *context, void *memory);

/*
 * The driver wipes freed memory with the copy engine, and copies wait for that. These estimate how
 * long it goes on after the library's own frees.
 */
void hr_context_note_freed(struct hr_context *context, size_t size);
bool hr_context_is_wiping(const struct hr_context *context);

/* What hr_context_leave restores. */
struct hr_context_scope {
    CUstreamCaptureMode capture_mode;
};

/* Makes it current, and lets this thread's calls pass a graph capture without breaking it. */
int hr_context_enter(const struct hr_context *context, struct hr_context_scope *scope);
void hr_context_leave(struct hr_context_scope *scope);

/*
 * Brackets the queueing of a copy. CUDA would serialise the threads anyway, but by putting them to
 * sleep for many times as long as the calls take.
 */
void hr_context_lock_queue(struct hr_context *context);
void hr_context_unlock_queue(struct hr_context *context);

/* These three need the context to be entered. */
int hr_context_stream(struct hr_context *context, enum hr_stream_role role, CUstream *stream);
int hr_context_borrow_event(struct hr_context *context, CUevent *event);
CUmemoryPool hr_context_pool(struct hr_context *context); /* ours; NULL if the GPU has none */

void hr_context_return_event(struct hr_context *context, CUevent event);

#endif
