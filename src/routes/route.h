/*
 * A route is one way for a chunk's bytes to move. The engine reaches the routes only through the
 * table here, and a route sees only the transfer, in which it touches no other route's state.
 */
#ifndef HR_ROUTES_ROUTE_H
#define HR_ROUTES_ROUTE_H

#include "call/call.h"
#include "plan/plan.h"
#include "source/file.h"
#include "staging/slot_ring.h"

/* Why a stream-ordered call takes no other route. */
#define HR_ALWAYS_STAGED "a stream-ordered submit is always staged"

/* The moving of one list of extents for one call. */
struct hr_transfer {
    struct hr_call *call;
    struct hr_extents *extents;
    bool is_explained;              /* it is planned, and will not run */
    struct hr_slot_ring *slot_ring; /* the slots of a stream-ordered call; else NULL */
    struct hr_arena_client staging;
    pthread_t caller; /* the thread that drives the call, if `has_caller` */
    bool has_caller;

    /*
     * Runs the engine on a list in another file, which so gets every route and all the threads.
     * It counts in this transfer's tally. -ESTALE if the file is too short. Thread-safe.
     */
    int (*run_part)(struct hr_transfer *transfer, struct hr_extents *extents);

    /* A route may change these until the chunks start to move. */
    unsigned threads;
    unsigned pool_size; /* as in hr_job */
    bool waits;         /* its threads mostly sleep */
    int error_route;    /* under which the counters record a failure */

    struct hr_plan plan;
    struct hr_source *source;          /* the plan's first, and for most routes its only one */
    atomic_size_t next_chunk;          /* the first that is unclaimed */
    void *states[HR_ROUTE_KIND_COUNT]; /* each route's own, or NULL */
};

/* Chunks of one source that a thread has claimed together. If several, all are direct. */
struct hr_chunk_batch {
    size_t count;
    const struct hr_chunk *chunks[HR_MAX_BATCH];
    struct hr_slot *slots[HR_MAX_BATCH]; /* NULL where the chunk moves in place */
};

/* The part of a shared chunk that one thread reads. */
struct hr_piece {
    const struct hr_chunk *chunk;
    struct hr_slot *slot; /* NULL where the chunk moves in place */
    size_t start;         /* within both */
    size_t length;
};

/* From survey: no later route need look at the source. */
#define HR_TAKEN 1
/* From begin: the source must be surveyed by the later routes, and planned again. */
#define HR_DECLINED 2

/* Hooks that a route does not need are NULL. Errors have their cause alone. */
struct hr_route_hooks {
    /* At acceptance: refuses a call whose settings demand this route where it cannot serve. */
    int (*check)(const struct hr_transfer *transfer);

    /* Before the plan: adds to the source's facts. It moves nothing. */
    int (*survey)(struct hr_transfer *transfer, struct hr_source *source);
    bool surveys_early; /* before hr_transfer_settle_extents; such routes come first */

    /* After any plan that has chunks, even if none is this route's. */
    int (*begin)(struct hr_transfer *transfer);

    /* The next three run on many threads at once. */

    /* Moves the batch and releases its slots, whatever the result. */
    int (*move)(struct hr_transfer *transfer, const struct hr_chunk_batch *batch);

    /* Reads a piece, unless the call has stopped. The last to finish releases the slot. */
    int (*move_piece)(struct hr_transfer *transfer, const struct hr_piece *piece);

    /* For a route with state that claims chunks itself. False if it has nothing for this thread. */
    bool (*take_turn)(struct hr_transfer *transfer);

    /* Once the slots are drained, also after a failure or with no begin. It frees the state. */
    int (*end)(struct hr_transfer *transfer);
};

extern const struct hr_route_hooks *const hr_routes[HR_ROUTE_KIND_COUNT];

/* Plans, or plans again, from the transfer's source on. */
int hr_transfer_plan(struct hr_transfer *transfer);

/* What hr_transfer_plan gives the planner. */
struct hr_plan_input hr_transfer_plan_input(const struct hr_transfer *transfer);

/* Fetches extents that are held on the GPU, if there are such, and clips or sorts them. */
int hr_transfer_settle_extents(struct hr_transfer *transfer, struct hr_source *source);

/* Allocates what a write will add to its file. It must come before any byte changes. */
int hr_transfer_reserve(const struct hr_transfer *transfer);

/* The rest are thread-safe. */

/* Stops the call with the thread's error, which is about that source. */
void hr_transfer_fail_at(struct hr_transfer *transfer, const struct hr_source *source);

/* Stops the call with an error of the whole plan. It names the source if there is just one. */
void hr_transfer_fail(struct hr_transfer *transfer);

static inline bool hr_transfer_is_running(const struct hr_transfer *transfer)
{
    return hr_call_is_running(transfer->call);
}

static inline bool hr_transfer_is_on_gpu(const struct hr_transfer *transfer)
{
    return transfer->extents->memory.kind == HR_MEMORY_GPU;
}

/* Whether the file is on a mount that may take writes only in order. */
static inline bool hr_writes_in_order(const struct hr_call *call, const hr_file *file)
{
    return call->direction == HR_WRITE && file->local.may_be_upload;
}

/* Begins a step of the transfer's call, on any of its threads. */
void hr_transfer_begin_step(const struct hr_transfer *transfer, struct hr_call *step);

bool hr_transfer_uses_io_uring(const struct hr_transfer *transfer);

/* Whether the settings rule out all routes but cuFile for GPU memory. */
static inline bool hr_cufile_is_demanded(const struct hr_settings *settings)
{
    return settings->require_gds || settings->compat_mode == HR_COMPAT_OFF;
}

#endif
