#include "routes/mirrors/dispatch.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/thread.h"
#include "remote/http/object.h"
#include "routes/mirrors/quota.h"

#define REST (30 * HR_SECOND)

enum chunk_state {
    FREE,
    CACHED, /* free, but only for the cache */
    TAKEN
};

void hr_mirrors_note_trouble(const struct hr_transfer *transfer, const char *clause)
{
    bool are_replicas = transfer->source->file->mirrors->are_replicas;
    hr_tally_note(&transfer->call->tally,
                  are_replicas ? HR_REASON_REPLICA_DROPPED : HR_REASON_CACHE_REFUSED, clause);
}

void hr_mirror_rest(struct hr_mirror *mirror)
{
    mirror->dropped_until = hr_now() + REST;
}

static const struct hr_chunk *chunk_at(const struct hr_dispatch *dispatch, size_t index)
{
    return &dispatch->transfer->plan.chunks[index];
}

/* Wakes the resting mirrors if no other is active. Returns whether any is active then. */
static bool revive_if_needed(struct hr_dispatch *dispatch)
{
    struct hr_mirror_share *end = dispatch->shares + dispatch->mirrors->count;
    bool has_active = false;
    for (const struct hr_mirror_share *share = dispatch->shares; share < end; share++) {
        has_active |= share->state == HR_MIRROR_ACTIVE;
    }
    bool revives = !has_active;
    for (struct hr_mirror_share *share = dispatch->shares; revives && share < end; share++) {
        has_active |= share->state == HR_MIRROR_RESTING;
        share->state = share->state == HR_MIRROR_RESTING ? HR_MIRROR_ACTIVE : share->state;
    }
    return has_active;
}

int hr_dispatch_begin(struct hr_dispatch *dispatch, struct hr_transfer *transfer)
{
    size_t count = transfer->plan.chunk_count;
    struct hr_mirrors *mirrors = transfer->source->file->mirrors;
    *dispatch = (struct hr_dispatch){.lock = PTHREAD_MUTEX_INITIALIZER,
                                     .changed = PTHREAD_COND_INITIALIZER,
                                     .transfer = transfer,
                                     .mirrors = mirrors,
                                     .states = malloc(count),
                                     .undelivered = count,
                                     .next_mirror = mirrors->reads++};
    if (dispatch->states == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < count; i++) {
        const struct hr_chunk *chunk = chunk_at(dispatch, i);
        dispatch->states[i] =
            mirrors->cache != NULL && chunk->route != HR_ROUTE_REMOTE ? CACHED : FREE;
        dispatch->total += chunk->length;
    }
    dispatch->unclaimed = dispatch->total;
    for (size_t i = 0; i < mirrors->count; i++) {
        dispatch->shares[i] = hr_quota_recall(transfer, &mirrors->items[i]);
    }
    revive_if_needed(dispatch);
    for (size_t i = 0; i < mirrors->count; i++) {
        if (dispatch->shares[i].state == HR_MIRROR_RESTING) {
            hr_mirrors_note_trouble(transfer, "it failed in an earlier read, less than 30 s ago");
        }
    }
    return 0;
}

void hr_dispatch_end(struct hr_dispatch *dispatch)
{
    for (size_t i = 0; i < dispatch->mirrors->count; i++) {
        hr_quota_remember(&dispatch->shares[i], &dispatch->mirrors->items[i]);
    }
    free(dispatch->states);
}

uint64_t hr_dispatch_bytes_left(struct hr_dispatch *dispatch)
{
    pthread_mutex_lock(&dispatch->lock);
    uint64_t left = hr_quota_bytes_left(dispatch);
    pthread_mutex_unlock(&dispatch->lock);
    return left;
}

/* The functions from here to hr_dispatch_claim are called with the lock. */

/* A request is one stretch of the object, so it reads the gaps between its chunks too. */
static void take_run(struct hr_dispatch *dispatch, struct hr_claim *claim, uint64_t size)
{
    const struct hr_mirror *mirror = &dispatch->mirrors->items[claim->mirror];
    bool is_request = mirror->kind == HR_MIRROR_REMOTE && !mirror->object->ignores_ranges;
    uint8_t wanted = dispatch->states[claim->first];
    uint64_t start = chunk_at(dispatch, claim->first)->offset;
    for (; claim->end < dispatch->transfer->plan.chunk_count; claim->end++) {
        const struct hr_chunk *chunk = chunk_at(dispatch, claim->end);
        uint64_t so_far = is_request ? chunk->offset - start : claim->owed;
        if (claim->end > claim->first &&
            (chunk->source != chunk[-1].source || dispatch->states[claim->end] != wanted ||
             so_far + chunk->length > size || (is_request && chunk->follows_long_gap))) {
            break;
        }
        dispatch->states[claim->end] = TAKEN;
        claim->owed += chunk->length;
    }
}

static bool claim_for(struct hr_dispatch *dispatch, size_t index, struct hr_claim *claim)
{
    struct hr_mirror_share *share = &dispatch->shares[index];
    enum chunk_state wanted =
        dispatch->mirrors->items[index].kind == HR_MIRROR_CACHE ? CACHED : FREE;
    size_t *cursor = &dispatch->cursors[wanted];
    size_t count = dispatch->transfer->plan.chunk_count;
    while (*cursor < count && dispatch->states[*cursor] != wanted) {
        ++*cursor;
    }
    uint64_t now = hr_now();
    uint64_t size = *cursor < count
                        ? hr_quota_of(dispatch, index, chunk_at(dispatch, *cursor)->length, now)
                        : 0;
    if (size == 0) {
        return false;
    }
    *claim = (struct hr_claim){.source = chunk_at(dispatch, *cursor)->source,
                               .mirror = index,
                               .first = *cursor,
                               .end = *cursor};
    take_run(dispatch, claim, size);
    dispatch->unclaimed -= claim->owed;
    share->owed += claim->owed;
    share->busy_since = share->claims++ == 0 ? now : share->busy_since;
    return true;
}

bool hr_dispatch_claim(struct hr_dispatch *dispatch, enum hr_mirror_kind kind,
                       struct hr_claim *claim)
{
    size_t count = dispatch->mirrors->count;
    bool is_claimed = false;
    pthread_mutex_lock(&dispatch->lock);
    for (size_t i = 0; !is_claimed && i < count; i++) {
        size_t index = (dispatch->next_mirror + i) % count;
        is_claimed =
            dispatch->mirrors->items[index].kind == kind && claim_for(dispatch, index, claim);
    }
    dispatch->next_mirror = is_claimed ? claim->mirror + 1 : dispatch->next_mirror;
    pthread_mutex_unlock(&dispatch->lock);
    return is_claimed;
}

void hr_dispatch_progress(struct hr_dispatch *dispatch, struct hr_claim *claim, uint64_t nbytes,
                          size_t first)
{
    struct hr_mirror_share *share = &dispatch->shares[claim->mirror];
    const struct hr_mirror *mirror = &dispatch->mirrors->items[claim->mirror];
    struct hr_transfer *transfer = dispatch->transfer;
    uint64_t delivered = 0;
    for (size_t i = claim->first; i < first; i++) {
        delivered += hr_plan_wanted(&transfer->plan, chunk_at(dispatch, i));
    }
    /* A file's bytes are counted by the part that read them, which knows their route. */
    if (mirror->kind == HR_MIRROR_REMOTE || mirror->kind == HR_MIRROR_MEMORY) {
        hr_tally_count(&transfer->call->tally,
                       mirror->object != NULL ? HR_ROUTE_REMOTE : HR_ROUTE_MEMORY, delivered);
        transfer->call->tally.staged_bytes += hr_transfer_is_on_gpu(transfer) ? delivered : 0;
    }
    pthread_mutex_lock(&dispatch->lock);
    transfer->call->tally.replicas[claim->mirror] +=
        dispatch->mirrors->are_replicas ? delivered : 0;
    share->owed -= nbytes;
    share->received += nbytes;
    dispatch->undelivered -= first - claim->first;
    pthread_mutex_unlock(&dispatch->lock);
    claim->owed -= nbytes;
    claim->first = first;
}

/* Frees the chunks that are left, and drops the lock. */
static void end_claim(struct hr_dispatch *dispatch, const struct hr_claim *claim)
{
    struct hr_mirror_share *share = &dispatch->shares[claim->mirror];
    for (size_t i = claim->first; i < claim->end; i++) {
        dispatch->states[i] = FREE;
        dispatch->unclaimed += chunk_at(dispatch, i)->length;
        dispatch->cursors[FREE] = hr_min(dispatch->cursors[FREE], i);
    }
    share->owed -= claim->owed;
    share->busy_time += --share->claims == 0 ? hr_now() - share->busy_since : 0;
    dispatch->changes++;
    pthread_cond_broadcast(&dispatch->changed);
    pthread_mutex_unlock(&dispatch->lock);
}

void hr_dispatch_finish(struct hr_dispatch *dispatch, struct hr_claim *claim)
{
    struct hr_mirror_share *share = &dispatch->shares[claim->mirror];
    hr_dispatch_progress(dispatch, claim, claim->owed, claim->end);
    pthread_mutex_lock(&dispatch->lock);
    if (share->limit < share->most && ++share->successes >= share->limit) {
        share->limit++;
        share->successes = 0;
    }
    end_claim(dispatch, claim);
}

static void forget_cache(struct hr_dispatch *dispatch)
{
    for (size_t i = 0; i < dispatch->transfer->plan.chunk_count; i++) {
        dispatch->states[i] = dispatch->states[i] == CACHED ? FREE : dispatch->states[i];
    }
    dispatch->cursors[FREE] = 0;
}

/* Drops the mirror with the thread's error, and ends the claim. Returns whether others go on. */
static bool drop(struct hr_dispatch *dispatch, const struct hr_claim *claim, bool is_for_good)
{
    struct hr_mirror *mirror = &dispatch->mirrors->items[claim->mirror];
    struct hr_mirror_share *share = &dispatch->shares[claim->mirror];
    bool is_news = share->state == HR_MIRROR_ACTIVE;
    share->state = is_for_good ? HR_MIRROR_FAILED : share->state;
    share->state = share->state == HR_MIRROR_ACTIVE ? HR_MIRROR_RESTING : share->state;
    bool goes_on = mirror->kind == HR_MIRROR_CACHE;
    if (goes_on) {
        forget_cache(dispatch);
    } else if (dispatch->mirrors->are_replicas) {
        hr_fail_within("replica", mirror->file != NULL ? mirror->file->path : "<memory>");
        hr_mirror_rest(mirror);
        goes_on = revive_if_needed(dispatch);
    }
    if (is_news) {
        hr_mirrors_note_trouble(dispatch->transfer, hr_last_error()->cause);
    }
    end_claim(dispatch, claim);
    if (is_news && goes_on) {
        hr_log(HR_LOG_WARNING, "a read of '%s' goes on without %s%s", claim->source->file->path,
               dispatch->mirrors->are_replicas ? "" : "its cache: ", hr_last_error()->cause);
    }
    return goes_on;
}

void hr_dispatch_fail(struct hr_dispatch *dispatch, struct hr_claim *claim)
{
    pthread_mutex_lock(&dispatch->lock);
    if (!drop(dispatch, claim, true)) {
        hr_transfer_fail_at(dispatch->transfer, claim->source);
    }
}

bool hr_dispatch_yield(struct hr_dispatch *dispatch, struct hr_claim *claim, uint64_t pause)
{
    struct hr_mirror_share *share = &dispatch->shares[claim->mirror];
    pthread_mutex_lock(&dispatch->lock);
    share->limit = (unsigned)hr_clamp(share->claims - 1, 1, share->limit);
    share->successes = 0;
    share->paused_until = hr_max(share->paused_until, hr_now() + pause);
    if (share->claims == 1) {
        pthread_mutex_unlock(&dispatch->lock);
        return false;
    }
    end_claim(dispatch, claim);
    return true;
}

bool hr_dispatch_reassign(struct hr_dispatch *dispatch, struct hr_claim *claim, bool is_silent)
{
    pthread_mutex_lock(&dispatch->lock);
    bool moves = hr_quota_is_forfeit(dispatch, claim->mirror, is_silent);
    if (!moves) {
        pthread_mutex_unlock(&dispatch->lock);
        return false;
    }
    /* One reason for both, since a server that stalls is slow just before it counts as silent. */
    hr_error_set(HR_ERROR_SYSTEM, ETIMEDOUT, "it is silent or too slow");
    drop(dispatch, claim, false);
    return true;
}

void hr_dispatch_await(struct hr_dispatch *dispatch, unsigned seen, uint64_t deadline)
{
    pthread_mutex_lock(&dispatch->lock);
    while (dispatch->changes == seen &&
           hr_cond_wait_until(&dispatch->changed, &dispatch->lock, deadline)) {
    }
    pthread_mutex_unlock(&dispatch->lock);
}
