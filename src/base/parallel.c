#include "base/parallel.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/latch.h"

#define HELPER_SPIN (50 * HR_MICROSECOND)

struct run {
    const struct hr_loop *loop;
    atomic_size_t next;
    struct hr_latch helpers_gone;
};

static bool take_turn(void *argument)
{
    struct run *run = argument;
    const struct hr_loop *loop = run->loop;
    size_t first = atomic_fetch_add(&run->next, loop->grain);
    if (first < loop->count &&
        !loop->body(loop->argument, first, hr_min(first + loop->grain, loop->count))) {
        run->next = loop->count;
    }
    return run->next < loop->count;
}

static void announce_helpers_gone(void *run)
{
    hr_latch_open(&((struct run *)run)->helpers_gone);
}

void hr_parallel_for(const struct hr_loop *loop, struct hr_job_group *group, unsigned threads)
{
    struct run run = {.loop = loop};
    struct hr_job job = {.turn = take_turn,
                         .retire = announce_helpers_gone,
                         .argument = &run,
                         .group = group,
                         .pool_size = threads};
    unsigned workers = (unsigned)hr_min(threads, hr_divide_up(loop->count, loop->grain));
    if (workers > 1) {
        hr_pool_post(&job, workers - 1);
    }
    while (take_turn(&run)) {
    }
    if (workers > 1) {
        hr_pool_withdraw(&job);
        hr_latch_wait(&run.helpers_gone, HELPER_SPIN, HR_NEVER);
    }
}
