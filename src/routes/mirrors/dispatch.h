/*
 * Deals a read's chunks out to its mirrors, and takes back those that a mirror fails to deliver. It
 * moves nothing. Everything is thread-safe between begin and end.
 *
 * A mirror claims a run of chunks at a time, as long as quota.h allows. In a plan of several files,
 * the first one's mirrors stand for those of all, which are alike.
 */
#ifndef HR_ROUTES_MIRRORS_DISPATCH_H
#define HR_ROUTES_MIRRORS_DISPATCH_H

#include "routes/route.h"
#include "source/mirrors.h"

struct hr_claim {
    const struct hr_source *source;
    size_t mirror; /* of its file */
    size_t first;  /* the chunks that it has yet to deliver */
    size_t end;
    uint64_t owed; /* their bytes that have yet to arrive */
};

static inline const struct hr_mirror *hr_claim_mirror(const struct hr_claim *claim)
{
    return &claim->source->file->mirrors->items[claim->mirror];
}

/* One mirror's part in the read. */
struct hr_mirror_share {
    enum {
        HR_MIRROR_ACTIVE,
        HR_MIRROR_RESTING, /* dropped, but tried again if no other is left */
        HR_MIRROR_FAILED
    } state;
    unsigned claims;
    unsigned limit;
    unsigned most;      /* the highest that `limit` may rise to */
    unsigned successes; /* claims finished since `limit` last changed */
    uint64_t paused_until;
    uint64_t owed;
    uint64_t received;
    uint64_t busy_time; /* how long it has had claims, before `busy_since` */
    uint64_t busy_since;
    uint64_t known_rate; /* from earlier reads, or 0 */
};

struct hr_dispatch {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    atomic_uint changes;
    struct hr_transfer *transfer;
    struct hr_mirrors *mirrors;
    uint8_t *states;   /* of the chunks */
    size_t cursors[2]; /* where to look for the next free chunk, and the next cached one */
    uint64_t total;
    uint64_t unclaimed;
    atomic_size_t undelivered; /* chunks */
    atomic_size_t busy_groups; /* those with a request, which count themselves */
    size_t next_mirror;
    struct hr_mirror_share shares[HR_MAX_REPLICAS];
};

int hr_dispatch_begin(struct hr_dispatch *dispatch, struct hr_transfer *transfer);

/* Leaves what it has learnt with the mirrors. */
void hr_dispatch_end(struct hr_dispatch *dispatch);

/* The bytes that have yet to arrive, claimed or not. */
uint64_t hr_dispatch_bytes_left(struct hr_dispatch *dispatch);

/* For a mirror of that kind. False if there is nothing for one now. */
bool hr_dispatch_claim(struct hr_dispatch *dispatch, enum hr_mirror_kind kind,
                       struct hr_claim *claim);

/* `nbytes` more have arrived, and the chunks before `first` are delivered. */
void hr_dispatch_progress(struct hr_dispatch *dispatch, struct hr_claim *claim, uint64_t nbytes,
                          size_t first);

/* Each claim ends in one of the next four. */

void hr_dispatch_finish(struct hr_dispatch *dispatch, struct hr_claim *claim);

/* With the calling thread's error. If no other mirror is left, that fails the call. */
void hr_dispatch_fail(struct hr_dispatch *dispatch, struct hr_claim *claim);

/* For a server that is too busy. False, with the claim kept, if that is its last. */
bool hr_dispatch_yield(struct hr_dispatch *dispatch, struct hr_claim *claim, uint64_t pause);

/* For a late server. False, with the claim kept, unless an idle replica should do better. */
bool hr_dispatch_reassign(struct hr_dispatch *dispatch, struct hr_claim *claim, bool is_silent);

/* Says in the report why a replica or the cache was left out. */
void hr_mirrors_note_trouble(const struct hr_transfer *transfer, const char *clause);

/* Keeps a replica out of the reads that begin soon. */
void hr_mirror_rest(struct hr_mirror *mirror);

/* Sleeps until `changes` is no longer `seen`, which may mean new work, or until the deadline. */
void hr_dispatch_await(struct hr_dispatch *dispatch, unsigned seen, uint64_t deadline);

#endif
