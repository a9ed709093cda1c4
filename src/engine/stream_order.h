/*
 * A transfer that holds back its stream. The submit plans it and queues every copy on that stream,
 * each between gates, so that the host has only to do the file's I/O and open them.
 *
 * The stream marks step S when it arrives, and S + 1 + i after the copy of chunk i. That chunk has
 * slot and gate i modulo the ring's size, and opens the gate to S + i when it has done with the
 * file.
 */
#ifndef HR_ENGINE_STREAM_ORDER_H
#define HR_ENGINE_STREAM_ORDER_H

#include "base/latch.h"
#include "base/pool.h"
#include "staging/stream_queue.h"

struct hr_transfer;

/* Zero at first. */
struct hr_order {
    /* Set by accept. The context is NULL unless there is a stream to hold back. */
    struct hr_context *context;
    CUstream stream;

    const char *obstacle; /* why the submit had to block instead, as a static clause */
    struct hr_lane *lane;
    uint64_t promised_size;
    struct hr_lane_task task;
    struct hr_job completion;
    uint64_t end; /* the last offset that was asked for */
    uint32_t first_step;
    size_t copy_count;
    struct hr_slot *ring[HR_MAX_RING];
    unsigned ring_size;
    struct hr_latch queued;
    struct hr_latch has_left_slots;
    bool was_synchronised; /* after a failure to queue it all */
    bool tells_outcome;    /* the stream waits at the end until on_outcome has returned */
};

/*
 * Returns true having arranged one call of `complete`, on any thread, in place of quiesce. After
 * false the transfer is as it was, and the caller has to run it to its end.
 */
bool hr_order_submit(struct hr_transfer *transfer, void (*complete)(void *), void *argument);

static inline bool hr_order_is_queued(const struct hr_order *order)
{
    return order->lane != NULL;
}

/* The slot of that chunk once the stream has done with it or filled it, or NULL at the deadline. */
struct hr_slot *hr_order_await_slot(struct hr_transfer *transfer, size_t chunk, uint64_t deadline);

/* Lets the stream have that chunk's slot. */
void hr_order_pass(const struct hr_order *order, size_t chunk);

#endif
