/* How a call ends. It leaves RUNNING once, so the first failure or cancellation is reported. */
#ifndef HR_CALL_OUTCOME_H
#define HR_CALL_OUTCOME_H

#include <stdatomic.h>
#include <stdbool.h>

enum hr_outcome {
    HR_OUTCOME_RUNNING,
    HR_OUTCOME_SUCCEEDED,
    HR_OUTCOME_FAILED,
    HR_OUTCOME_CANCELLED,
};

/* Returns whether it was still running. */
static inline bool hr_outcome_settle(_Atomic enum hr_outcome *outcome, enum hr_outcome value)
{
    enum hr_outcome running = HR_OUTCOME_RUNNING;
    return atomic_compare_exchange_strong(outcome, &running, value);
}

/* Whether it has failed or was cancelled. Work goes on after a commit, which is a success. */
static inline bool hr_outcome_is_stopped(const _Atomic enum hr_outcome *outcome)
{
    enum hr_outcome now = atomic_load(outcome);
    return now == HR_OUTCOME_FAILED || now == HR_OUTCOME_CANCELLED;
}

/* Returns whether cancellation is the outcome. */
static inline bool hr_outcome_cancel(_Atomic enum hr_outcome *outcome)
{
    hr_outcome_settle(outcome, HR_OUTCOME_CANCELLED);
    return atomic_load(outcome) == HR_OUTCOME_CANCELLED;
}

#endif
