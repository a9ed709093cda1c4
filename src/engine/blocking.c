/* Runs the engine on the calling thread, with workers joining in where there are several chunks. */
#include "base/latch.h"
#include "base/resources.h"
#include "base/thread.h"
#include "engine/run.h"

/* Long enough for a helper to finish a cached chunk. */
#define HELPER_SPIN (500 * HR_MICROSECOND)

struct helpers {
    struct hr_run *run;
    struct hr_latch have_gone;
};

static bool help(void *helpers)
{
    return hr_run_take_turn(((struct helpers *)helpers)->run);
}

static void announce_gone(void *helpers)
{
    hr_latch_open(&((struct helpers *)helpers)->have_gone);
}

bool hr_run_move_chunks(struct hr_run *run)
{
    struct hr_call *call = run->transfer.call;
    unsigned generation = hr_fork_generation();
    unsigned workers = run->transfer.plan.workers;
    struct helpers helpers = {.run = run};
    if (workers > 1) {
        run->job.turn = help;
        run->job.retire = announce_gone;
        run->job.argument = &helpers;
        hr_pool_post(&run->job, workers - 1);
    }
    while (generation == hr_fork_generation() && hr_run_advance(run)) {
        hr_call_check(call);
    }
    if (workers > 1 && generation == hr_fork_generation()) {
        hr_pool_withdraw(&run->job);
        uint64_t spin = hr_usable_cores() > 1 ? HELPER_SPIN : 0;
        while (generation == hr_fork_generation() &&
               !hr_latch_wait(&helpers.have_gone, spin, call->next_progress)) {
            hr_call_check(call);
            spin = 0;
        }
    }
    return generation == hr_fork_generation();
}

bool hr_run_blocking(struct hr_run *run)
{
    struct hr_transfer *transfer = &run->transfer;
    unsigned generation = hr_fork_generation();
    transfer->caller = pthread_self();
    transfer->has_caller = true;
    if (hr_call_await_streams(transfer->call) < 0) {
        hr_call_fail(transfer->call);
    }
    while (generation == hr_fork_generation() && hr_run_prepare(run) &&
           generation == hr_fork_generation() && hr_run_move_chunks(run) && hr_run_next_plan(run)) {
    }
    return generation == hr_fork_generation();
}
