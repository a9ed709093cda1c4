/*
 * The staging memory between storage and GPUs: slots that are mapped and pinned one at a time, as
 * calls need them, up to a cap.
 *
 * A slot is idle, held for one chunk, or draining: handed back while its copy to the GPU is still
 * queued. The next taker waits for that copy, so no thread waits for its own, and none keeps a slot
 * between chunks. That is what overlaps storage with PCIe.
 *
 * Slots that stalled files hold do not count against the cap for other files.
 */
#ifndef HR_STAGING_ARENA_H
#define HR_STAGING_ARENA_H

#include <stdatomic.h>

#include "base/error.h"
#include "base/settings.h"
#include "base/stall.h"
#include "call/outcome.h"
#include "gpu/fence.h"

/* What the calls on one file hold. Zero at first; the arena's own. */
struct hr_arena_share {
    uint64_t held;
    uint64_t stalled; /* of that */
    uint64_t last_return;
    atomic_bool is_stuck; /* it gets no other slot until it returns one; anyone may read this */
};

/* One run's use of the arena. */
struct hr_arena_client {
    struct hr_arena_share *share;
    struct hr_context *context; /* NULL if the slots need not be pinned */
    uint64_t cap;               /* on the whole arena */
    size_t slot_size;
    bool spares_cpu;       /* it sleeps through its last copies too */
    bool leases;           /* it keeps slots between chunks, so a long hold is no sign of a stall */
    bool collects_by_hand; /* with hr_arena_collect, so taking an idle slot calls no CUDA */

    /* The arena's own, and zero at first. */
    unsigned copies;                  /* queued, and not yet seen to end */
    struct hr_saved_error copy_error; /* of the first that failed */
};

struct hr_slot {
    char *memory;           /* aligned to a page */
    CUresult pin_error;     /* if not CUDA_SUCCESS, CUDA copies it the slow way */
    atomic_size_t unfilled; /* for its holders' use */

    /* The arena's own. */
    struct hr_list link;
    struct hr_hold hold;
    struct hr_arena_share *holder;
    size_t size;
    int node;
    struct hr_context *pinned_in;
    uint64_t pin_retry_at;
    struct hr_fence fence;
    struct hr_arena_client *drainer;
};

/* After this long without a slot a thread sees to other things, and then asks again. */
#define HR_SLOT_PATIENCE (20 * HR_MILLISECOND)

/* `context` is NULL for host memory. */
struct hr_arena_client hr_staging_client(struct hr_arena_share *share, struct hr_context *context,
                                         const struct hr_settings *settings);

/* Leaves `*slot` NULL if none came free by `deadline`. */
int hr_arena_acquire(struct hr_arena_client *client, uint64_t deadline, struct hr_slot **slot);

/* Waits for one for as long as the outcome is neither a failure nor a cancellation. */
int hr_arena_await(struct hr_arena_client *client, const _Atomic enum hr_outcome *outcome,
                   struct hr_slot **slot);

void hr_arena_release(struct hr_arena_client *client, struct hr_slot *slot);

/* Queues work that reads the slot, and releases the slot whatever the result. */
int hr_arena_send(struct hr_arena_client *client, struct hr_slot *slot, struct hr_stream_work work);

/* Queues work that fills a held slot, and waits for it. */
int hr_arena_fetch(struct hr_arena_client *client, struct hr_slot *slot,
                   struct hr_stream_work work);

/* Makes the slots whose copies have ended idle. It waits for none. */
void hr_arena_collect(void);

/* Waits for all of the client's copies, and returns the first failure among them. */
int hr_arena_drain(struct hr_arena_client *client);

/* Counts a leased slot as stalled, until it is released. At most once for each lease. */
void hr_arena_mark_stalled(struct hr_slot *slot);

/* Whether stalls have left idle slots above `cap`. It takes no lock if none ever did. */
bool hr_arena_can_trim(uint64_t cap);

/* Frees one such slot, which may wait for all work on the GPU. False if there was none. */
bool hr_arena_trim(uint64_t cap);

#endif
