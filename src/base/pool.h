/*
 * The worker threads. They start on demand and sleep when idle.
 *
 * A job is worked on in short turns, by several workers at once. Jobs on one file form a group, and
 * groups share the workers evenly. A group gets its share even while others sit on more than
 * theirs, from up to as many extra threads again. Workers that have stalled count only against
 * their own group, so no number of stalled files holds up another.
 */
#ifndef HR_BASE_POOL_H
#define HR_BASE_POOL_H

#include <stdatomic.h>
#include <stdint.h>

#include "base/list.h"

/* Threads that wait for servers leave their cores to others, so there may be this many. */
#define HR_WAITING_WORKERS 64

/* The pool's own; it only needs hr_job_group_init. */
struct hr_job_group {
    struct hr_list link;
    struct hr_list jobs; /* oldest first */
    unsigned workers;
    unsigned stalled; /* those of them that have */
    uint64_t last_turn_end;
};

struct hr_job {
    /* Does a little of the work. Returns false once there is none left to start. */
    bool (*turn)(void *argument);
    /* Called once, when the job is off the queue and no worker is in it. */
    void (*retire)(void *argument);
    void *argument;
    struct hr_job_group *group;
    unsigned pool_size; /* how many workers this job wants the whole pool to run */
    atomic_bool
        waits; /* its workers mostly sleep on a disk, so they leave the cores to other jobs */

    /* The pool's own, and zero at first. */
    struct hr_list link;
    unsigned max_workers;
    unsigned workers;
    bool queued;
};

void hr_job_group_init(struct hr_job_group *group);

/* Makes sure that there is a worker. Without one, a job may get no turn until it is withdrawn. */
int hr_pool_start(void);

/* Queues the job for up to `max_workers` at a time. */
void hr_pool_post(struct hr_job *job, unsigned max_workers);

/* Changes that number, from within a turn. */
void hr_pool_widen(struct hr_job *job, unsigned max_workers);

/* Gives the job no more turns. Retires it here if it was queued and no worker is in it. */
void hr_pool_withdraw(struct hr_job *job);

#endif
