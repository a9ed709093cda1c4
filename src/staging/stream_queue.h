/*
 * What the stream-ordered calls of one stream share: its gates, a ring of staging slots, and a
 * thread that runs them in turn. A stream has a queue only while it has such calls.
 *
 * That thread never calls CUDA on the way to opening a gate. A cudaFree or the loading of a kernel
 * waits for the stream, and may hold the driver's lock while it does.
 */
#ifndef HR_STAGING_STREAM_QUEUE_H
#define HR_STAGING_STREAM_QUEUE_H

#include <pthread.h>
#include <sys/stat.h>

#include "gpu/gates.h"
#include "staging/arena.h"

/* A gate for each slot, and one for the end of a call. */
#define HR_MAX_RING (HR_GATE_COUNT - 1)
#define HR_END_GATE HR_MAX_RING

struct hr_stream_task {
    struct hr_list link;
    void (*run)(struct hr_stream_task *task);
    void (*retire)(struct hr_stream_task *task); /* once the queue has done with it */
    dev_t device;                                /* the file that it writes, and how far */
    ino_t inode;
    uint64_t written_end;
};

struct hr_stream_queue {
    struct hr_context *context;
    struct hr_gates gates;
    atomic_bool is_broken; /* its context has failed, so the stream will never move again */
    struct hr_saved_error failure;
    _Atomic uint64_t last_progress; /* by hr_coarse_now; 0 unless its thread is at a file */

    /* For whoever is between join and leave. */
    uint32_t last_step;
    struct hr_slot *ring[HR_MAX_RING];
    unsigned ring_size;

    /* The queue's own. */
    struct hr_list link;
    unsigned long long stream_id;
    unsigned users;
    unsigned failed_checks; /* in a row */
    pthread_mutex_t submit_lock;
    struct hr_arena_share share;
    struct hr_arena_client staging;
    bool is_excused; /* its ring was found stalled, and no longer counts as leased */
    struct hr_list tasks;
    pthread_cond_t has_task;
};

/* Whether no stream is being held back. */
bool hr_stream_queues_are_idle(void);

static inline bool hr_stream_queue_is_stalled(const struct hr_stream_queue *queue)
{
    uint64_t last_progress = queue->last_progress;
    return last_progress != 0 && !hr_is_recent(last_progress);
}

/* Gives the stream's queue to this thread alone, or NULL if there is none to be had. */
struct hr_stream_queue *hr_stream_queue_join(struct hr_context *context, CUstream stream);
void hr_stream_queue_leave(struct hr_stream_queue *queue);

/* The rest come between join and leave. */

/* Grows the ring towards `wanted` slots of `like`'s size. False if it has none of that size. */
bool hr_stream_queue_grow(struct hr_stream_queue *queue, const struct hr_arena_client *like,
                          size_t wanted);

/* How long the file will be after the writes that are waiting here, at least. */
uint64_t hr_stream_queue_promised_size(struct hr_stream_queue *queue, const struct stat *file);

void hr_stream_queue_add(struct hr_stream_queue *queue, struct hr_stream_task *task);

#endif
