/*
 * The slots of one stream-ordered call, whose copies are all on the caller's stream already,
 * each between gates.
 *
 * The stream marks step S when it arrives, and S + 1 + i after the copy of chunk i. That chunk has
 * slot and gate i modulo the ring's size, and opens the gate to S + i when it has done with the
 * file.
 */
#ifndef HR_STAGING_SLOT_RING_H
#define HR_STAGING_SLOT_RING_H

#include "call/call.h"
#include "staging/stream_queue.h"

struct hr_slot_ring {
    struct hr_call *call;
    struct hr_stream_queue *queue;
    uint64_t promised_size; /* of the file, after the stream's earlier writes */
    uint32_t first_step;
    size_t copy_count; /* 0 for host memory, which needs no slots */
    struct hr_slot *slots[HR_MAX_RING];
    unsigned size;
};

enum hr_patience {
    HR_WHILE_RUNNING,
    HR_EVEN_IF_STOPPED
};

/* Whether the stream reached `step`. A broken one fails the call. */
bool hr_slot_ring_await_step(const struct hr_slot_ring *ring, uint32_t step,
                             enum hr_patience patience, uint64_t deadline);

/* That chunk's slot, once the stream has emptied or filled it. NULL at the deadline. */
struct hr_slot *hr_slot_ring_await(const struct hr_slot_ring *ring, size_t chunk,
                                   uint64_t deadline);

/* Lets the stream have that chunk's slot. */
void hr_slot_ring_pass(const struct hr_slot_ring *ring, size_t chunk);

#endif
