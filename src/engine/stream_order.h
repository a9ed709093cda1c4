/*
 * A run that holds back its stream. The submit plans it and queues every copy on that stream, each
 * between gates, so that the host has only to do the file's I/O and open them. See slot_ring.h.
 */
#ifndef HR_ENGINE_STREAM_ORDER_H
#define HR_ENGINE_STREAM_ORDER_H

#include "base/latch.h"
#include "engine/accept.h"

/* Zero at first, but for the stream. */
struct hr_order {
    struct hr_held_stream held;
    struct hr_run *run;
    struct hr_slot_ring ring;
    struct hr_stream_task task;
    struct hr_job completion;
    uint64_t end; /* the last offset that was asked for */
    struct hr_latch queued;
    struct hr_latch has_left_slots;
    bool was_synchronised; /* after a failure to queue it all */
    bool tells_outcome;    /* the stream waits at the end until on_outcome has returned */
};

/*
 * Returns true having arranged one call of `complete`, on any thread, which must finish the run.
 * After false the run is as it was, and the caller has to take it to its end.
 */
bool hr_order_submit(struct hr_order *order, struct hr_run *run, void (*complete)(void *),
                     void *argument);

#endif
