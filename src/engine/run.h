/*
 * The engine: one run of one list of extents. Blocking, submitted and stream-ordered calls all take
 * it through these steps, and differ only in which thread does so.
 *
 *   init -> (the call's streams clear) -> prepare -> advance, on many threads -> finish -> count
 *
 * A run may skip to finish. A failure in any step stops its call.
 */
#ifndef HR_ENGINE_RUN_H
#define HR_ENGINE_RUN_H

#include "routes/route.h"

/*
 * Lets several threads read one chunk, a piece each. The link wants large copies, but a slot
 * per thread would then overflow the CPU's cache and slow every thread's read.
 *
 * At most one chunk is open, which means that it has unclaimed pieces. Whoever opens it must go on
 * claiming until it no longer is, so that a slot is never held with nobody working on it.
 */
struct hr_sharing {
    pthread_mutex_t lock;
    pthread_cond_t opened;
    atomic_bool is_opening; /* one thread is getting the next chunk and its slot */
    const struct hr_chunk *_Atomic chunk;
    struct hr_slot *slot;
    size_t claimed;
};

struct hr_run {
    struct hr_transfer transfer;
    struct hr_job job;
    struct hr_sharing sharing;
    uint64_t trace_range;
};

/* The list has a source. It fails if the settings demand a route that cannot serve. */
int hr_run_init(struct hr_run *run, struct hr_call *call, struct hr_extents *extents);

/* Gathers the facts, makes the plan and readies its routes. False if the call has stopped. */
bool hr_run_prepare(struct hr_run *run);

/* Moves the next chunk, or batch of them. False once there are none left to start. */
bool hr_run_advance(struct hr_run *run);

/*
 * hr_run_advance for a worker. While it waits for a slot that a stalled thread holds, it does not
 * return, so that the pool counts this worker as stalled too and starts another.
 */
bool hr_run_take_turn(struct hr_run *run);

/*
 * Once no thread advances it. If the plan left sources out, finishes it and returns true, and the
 * run goes back to prepare. A list with one source never needs this.
 */
bool hr_run_next_plan(struct hr_run *run);

/*
 * Takes it as far as finish on the calling thread, with workers joining in. Returns false in a
 * child that on_progress forked, which must leave the run and its call alone.
 */
bool hr_run_blocking(struct hr_run *run);

/* As hr_run_blocking, but it only moves the chunks of a prepared run. */
bool hr_run_move_chunks(struct hr_run *run);

/* Once no thread advances it, waits until nothing touches the caller's memory. */
void hr_run_finish(struct hr_run *run);

/* After the end of its call, adds it to the process's counters, the log and the trace. */
void hr_run_count(const struct hr_run *run);

/* Calls on_outcome at most once. No other thread may be able to fail the call. */
void hr_run_tell_outcome(const struct hr_run *run);

#endif
