#include "staging/surplus.h"

#include <stdlib.h>

#include "base/pool.h"
#include "call/exit_guard.h"
#include "staging/arena.h"
#include "staging/stream_queue.h"

/* A job of its own, since unpinning waits for all work on the GPU. */
struct trim {
    struct hr_job job;
    struct hr_job_group group;
    struct hr_exit_guard guard;
    _Atomic enum hr_outcome outcome;
    uint64_t cap;
};

/* That work includes a stream that a stream queue holds back, perhaps for another stalled file. */
static bool free_one_slot(void *argument)
{
    struct trim *trim = argument;
    return trim->outcome == HR_OUTCOME_RUNNING && hr_stream_queues_are_idle() &&
           hr_arena_trim(trim->cap);
}

static void finish(void *argument)
{
    struct trim *trim = argument;
    hr_exit_guard_remove(&trim->guard);
    free(trim);
}

void hr_surplus_free(uint64_t cap)
{
    bool is_due = hr_arena_can_trim(cap) && hr_stream_queues_are_idle() && hr_pool_start() == 0;
    struct trim *trim = is_due ? malloc(sizeof *trim) : NULL;
    if (trim == NULL) {
        return;
    }
    *trim = (struct trim){.job = {.turn = free_one_slot,
                                  .retire = finish,
                                  .argument = trim,
                                  .group = &trim->group,
                                  .pool_size = 1},
                          .outcome = HR_OUTCOME_RUNNING,
                          .cap = cap};
    hr_job_group_init(&trim->group);
    hr_exit_guard_add(&trim->guard, &trim->outcome, true);
    hr_pool_post(&trim->job, 1);
}
