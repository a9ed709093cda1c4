#include "call/steps.h"

#include "base/parallel.h"
#include "remote/http/client.h"

#define WORKERS_SPIN (100 * HR_MICROSECOND)

struct steps {
    struct hr_call *call;
    int (*body)(void *argument, size_t index, struct hr_call *step);
    void *argument;

    pthread_mutex_t lock; /* for the rest */
    size_t failed;
    struct hr_saved_error error;
};

unsigned hr_remote_step_threads(const struct hr_settings *settings)
{
    return (unsigned)hr_clamp(hr_connection_limit(settings) / 2, 1, HR_WAITING_WORKERS);
}

static bool take_turn(void *argument, size_t index, size_t end)
{
    (void)end;
    struct steps *steps = argument;
    struct hr_call step;
    hr_call_begin_step(&step, steps->call, false);
    step.options.remote = steps->call->options.remote;
    int rc = hr_call_check(&step);
    rc = rc < 0 ? rc : steps->body(steps->argument, index, &step);
    if (hr_call_end(&step, rc, NULL) == 0) {
        hr_tally_add(&steps->call->tally, &step.tally);
        return true;
    }
    pthread_mutex_lock(&steps->lock);
    if (index < steps->failed) {
        steps->failed = index;
        hr_error_save(&steps->error);
    }
    pthread_mutex_unlock(&steps->lock);
    return false;
}

/* The calling thread only waits, so that it can report progress and be cancelled. */
static int run_on_workers(struct steps *steps, size_t count, unsigned threads)
{
    struct hr_call *call = steps->call;
    struct hr_job_group group;
    hr_job_group_init(&group);
    struct hr_exit_guard guard;
    hr_exit_guard_add(&guard, &call->outcome, false);
    struct hr_loop_run run;
    hr_parallel_post(&run, &(struct hr_loop){take_turn, steps, count, 1}, &group, threads);
    for (uint64_t spin = WORKERS_SPIN; !hr_latch_wait(&run.is_done, spin, call->next_progress);
         spin = 0) {
        if (hr_call_check(call) == -ECHILD) {
            return -ECHILD;
        }
    }
    hr_exit_guard_remove(&guard);
    return steps->failed < count ? hr_error_restore(&steps->error) : hr_call_check(call);
}

int hr_call_run_steps(struct hr_call *call, size_t count, unsigned threads,
                      int (*body)(void *argument, size_t index, struct hr_call *step),
                      void *argument)
{
    if (count > 1 && hr_pool_start() == 0) {
        struct steps steps = {call, body, argument, PTHREAD_MUTEX_INITIALIZER, .failed = count};
        return run_on_workers(&steps, count, threads);
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = body(argument, i, call);
    }
    return rc;
}
