/*
 * Tells stalled work from slow work, for the pool's workers and the arena's slots. A thread that
 * the kernel holds cannot be called back, so each of them makes up for what such threads have.
 *
 * A hold is stalled once it is old, unless other holds of about its age keep ending. Then the
 * storage is only slow, and more threads or memory would make it no faster.
 */
#ifndef HR_BASE_STALL_H
#define HR_BASE_STALL_H

#include "base/arith.h"
#include "base/clock.h"
#include "base/list.h"

#define HR_STALL_AGE (250 * HR_MILLISECOND)

/* How long the end of an old hold shows that old holds are alive. */
#define HR_SLOW_STORAGE_PATIENCE HR_SECOND

/* A hold that is this many times older than those which end is not merely slow. */
#define HR_SLOW_STORAGE_SPREAD 8

/* One use of a worker or a slot. */
struct hr_hold {
    struct hr_list link;
    uint64_t since;
    bool is_stalled;
};

/* Its owner's lock guards it and its holds. */
struct hr_holds {
    struct hr_list running; /* those that are not stalled; oldest first */
    uint64_t patient_until;
    uint64_t slow_age; /* until then, younger holds are only slow */
};

/* To within a few milliseconds, at a fraction of the cost of hr_now. */
static inline uint64_t hr_coarse_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return hr_nanoseconds(now);
}

/* `time` is from hr_coarse_now. */
static inline bool hr_is_recent(uint64_t time)
{
    return hr_coarse_now() < time + HR_STALL_AGE;
}

static inline void hr_holds_init(struct hr_holds *holds)
{
    hr_list_init(&holds->running);
    holds->patient_until = 0;
    holds->slow_age = 0;
}

static inline void hr_hold_begin(struct hr_holds *holds, struct hr_hold *hold)
{
    hold->since = hr_coarse_now();
    hold->is_stalled = false;
    hr_list_append(&holds->running, &hold->link);
}

/* Returns the time. */
static inline uint64_t hr_hold_end(struct hr_holds *holds, struct hr_hold *hold)
{
    uint64_t now = hr_coarse_now();
    if (now - hold->since >= HR_STALL_AGE) {
        /* It fades, so that one hold which was frozen for long does not excuse the next. */
        uint64_t earlier = now < holds->patient_until ? holds->slow_age / 8 * 7 : 0;
        holds->slow_age = hr_max(earlier, HR_SLOW_STORAGE_SPREAD * (now - hold->since));
        holds->patient_until = now + HR_SLOW_STORAGE_PATIENCE;
    }
    hr_list_remove(&hold->link);
    return now;
}

/* Marks the next hold that has stalled and returns it, or NULL. It stays so until it ends. */
static inline struct hr_hold *hr_holds_find_stalled(struct hr_holds *holds)
{
    if (hr_list_is_empty(&holds->running)) {
        return NULL;
    }
    struct hr_hold *oldest = HR_CONTAINER_OF(holds->running.next, struct hr_hold, link);
    uint64_t now = hr_coarse_now();
    if (now < oldest->since + (now < holds->patient_until ? holds->slow_age : HR_STALL_AGE)) {
        return NULL;
    }
    hr_list_remove(&oldest->link);
    oldest->is_stalled = true;
    return oldest;
}

#endif
