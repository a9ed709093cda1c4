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

#include "engine/sharing.h"
#include "routes/route.h"

struct hr_run {
    struct hr_transfer transfer;
    struct hr_job job;
    struct hr_sharing sharing;
    bool is_surveyed;
    uint64_t trace_range;
};

/* The list has a source. It fails if the settings demand a route that cannot serve. */
int hr_run_init(struct hr_run *run, struct hr_call *call, struct hr_extents *extents);

/* Gathers the facts, makes the plan and readies its routes. False if the call has stopped. */
bool hr_run_prepare(struct hr_run *run);

/* Moves the next chunk, or batch of them. False once there are none left to start. */
bool hr_run_advance(struct hr_run *run);

/*
 * The same for a worker. Behind a stalled chunk it stays in its turn, so that the pool sees it as
 * stalled too, and not as busy with one idle turn after another.
 */
bool hr_run_take_turn(struct hr_run *run);

/*
 * Once no thread advances it. If the plan left sources out, finishes it and returns true, and the
 * run goes back to prepare. A list with one source never needs this.
 */
bool hr_run_next_plan(struct hr_run *run);

/* Once no thread advances it, waits until nothing touches the caller's memory. */
void hr_run_finish(struct hr_run *run);

/* After the end of its call, adds it to the process's counters, the log and the trace. */
void hr_run_count(const struct hr_run *run);

/* Calls on_outcome at most once. No other thread may be able to fail the call. */
void hr_run_tell_outcome(const struct hr_run *run);

#endif
