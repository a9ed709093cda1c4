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

void hr_source_rest(struct hr_source *source)
{
    source->dropped_until = hr_now() + REST;
}

static const struct hr_chunk *chunk_at(const struct hr_dispatch *dispatch, size_t index)
{
    return &dispatch->transfer->plan.chunks[index];
}

/* Returns whether any source is live. */
static bool revive_if_needed(struct hr_dispatch *dispatch)
{
    struct hr_supply *end = dispatch->supplies + dispatch->sources->count;
    bool has_live = false;
    for (const struct hr_supply *supply = dispatch->supplies; supply < end; supply++) {
        has_live |= supply->state == HR_SUPPLY_LIVE;
    }
    bool revives = !has_live;
    for (struct hr_supply *supply = dispatch->supplies; revives && supply < end; supply++) {
        has_live |= supply->state == HR_SUPPLY_RESTING;
        supply->state = supply->state == HR_SUPPLY_RESTING ? HR_SUPPLY_LIVE : supply->state;
    }
    return has_live;
}

int hr_dispatch_begin(struct hr_dispatch *dispatch, struct hr_transfer *transfer)
{
    size_t count = transfer->plan.chunk_count;
    struct hr_sources *sources = transfer->file->sources;
    *dispatch = (struct hr_dispatch){.lock = PTHREAD_MUTEX_INITIALIZER,
                                     .changed = PTHREAD_COND_INITIALIZER,
                                     .transfer = transfer,
                                     .sources = sources,
                                     .states = malloc(count),
                                     .undelivered = count,
                                     .next_source = sources->reads++};
    if (dispatch->states == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < count; i++) {
        const struct hr_chunk *chunk = chunk_at(dispatch, i);
        dispatch->states[i] =
            sources->cache != NULL && chunk->route != HR_ROUTE_REMOTE ? CACHED : FREE;
        dispatch->total += chunk->length;
    }
    dispatch->unclaimed = dispatch->total;
    for (size_t i = 0; i < sources->count; i++) {
        dispatch->supplies[i] = hr_quota_recall(transfer, &sources->items[i]);
    }
    revive_if_needed(dispatch);
    for (size_t i = 0; i < sources->count; i++) {
        if (dispatch->supplies[i].state == HR_SUPPLY_RESTING) {
            hr_transfer_note_trouble(transfer, "it failed in an earlier read, less than 30 s ago");
        }
    }
    return 0;
}

void hr_dispatch_end(struct hr_dispatch *dispatch)
{
    for (size_t i = 0; i < dispatch->sources->count; i++) {
        hr_quota_remember(&dispatch->supplies[i], &dispatch->sources->items[i]);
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
    const struct hr_source *source = &dispatch->sources->items[claim->source];
    bool is_request = source->kind == HR_SOURCE_REMOTE && !source->object->ignores_ranges;
    uint8_t wanted = dispatch->states[claim->first];
    uint64_t start = chunk_at(dispatch, claim->first)->offset;
    uint64_t end = start;
    for (; claim->end < dispatch->transfer->plan.chunk_count; claim->end++) {
        const struct hr_chunk *chunk = chunk_at(dispatch, claim->end);
        uint64_t so_far = is_request ? chunk->offset - start : claim->owed;
        if (claim->end > claim->first &&
            (dispatch->states[claim->end] != wanted || so_far + chunk->length > size ||
             (is_request && chunk->offset - end > HR_MERGED_GAP))) {
            break;
        }
        dispatch->states[claim->end] = TAKEN;
        claim->owed += chunk->length;
        end = chunk->offset + chunk->length;
    }
}

static bool claim_for(struct hr_dispatch *dispatch, size_t index, struct hr_claim *claim)
{
    struct hr_supply *supply = &dispatch->supplies[index];
    enum chunk_state wanted =
        dispatch->sources->items[index].kind == HR_SOURCE_CACHE ? CACHED : FREE;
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
    *claim = (struct hr_claim){.source = index, .first = *cursor, .end = *cursor};
    take_run(dispatch, claim, size);
    dispatch->unclaimed -= claim->owed;
    supply->owed += claim->owed;
    supply->busy_since = supply->claims++ == 0 ? now : supply->busy_since;
    return true;
}

bool hr_dispatch_claim(struct hr_dispatch *dispatch, enum hr_source_kind kind,
                       struct hr_claim *claim)
{
    size_t count = dispatch->sources->count;
    bool is_claimed = false;
    pthread_mutex_lock(&dispatch->lock);
    for (size_t i = 0; !is_claimed && i < count; i++) {
        size_t index = (dispatch->next_source + i) % count;
        is_claimed =
            dispatch->sources->items[index].kind == kind && claim_for(dispatch, index, claim);
    }
    dispatch->next_source = is_claimed ? claim->source + 1 : dispatch->next_source;
    pthread_mutex_unlock(&dispatch->lock);
    return is_claimed;
}

void hr_dispatch_progress(struct hr_dispatch *dispatch, struct hr_claim *claim, uint64_t nbytes,
                          size_t first)
{
    struct hr_supply *supply = &dispatch->supplies[claim->source];
    const struct hr_source *source = &dispatch->sources->items[claim->source];
    struct hr_transfer *transfer = dispatch->transfer;
    uint64_t delivered = 0;
    for (size_t i = claim->first; i < first; i++) {
        delivered += hr_plan_wanted(&transfer->plan, chunk_at(dispatch, i));
    }
    /* A file's bytes are counted by the transfer that read them, which knows their route. */
    if (source->kind == HR_SOURCE_REMOTE || source->kind == HR_SOURCE_MEMORY) {
        transfer->route_bytes[source->object != NULL ? HR_ROUTE_REMOTE : HR_ROUTE_MEMORY] +=
            delivered;
        transfer->staged_bytes += transfer->memory.kind == HR_MEMORY_GPU ? delivered : 0;
    }
    pthread_mutex_lock(&dispatch->lock);
    transfer->drawn.replicas[claim->source] += dispatch->sources->are_replicas ? delivered : 0;
    supply->owed -= nbytes;
    supply->received += nbytes;
    dispatch->undelivered -= first - claim->first;
    pthread_mutex_unlock(&dispatch->lock);
    claim->owed -= nbytes;
    claim->first = first;
}

/* Frees the chunks that are left, and drops the lock. */
static void end_claim(struct hr_dispatch *dispatch, const struct hr_claim *claim)
{
    struct hr_supply *supply = &dispatch->supplies[claim->source];
    for (size_t i = claim->first; i < claim->end; i++) {
        dispatch->states[i] = FREE;
        dispatch->unclaimed += chunk_at(dispatch, i)->length;
        dispatch->cursors[FREE] = hr_min(dispatch->cursors[FREE], i);
    }
    supply->owed -= claim->owed;
    supply->busy_time += --supply->claims == 0 ? hr_now() - supply->busy_since : 0;
    dispatch->changes++;
    pthread_cond_broadcast(&dispatch->changed);
    pthread_mutex_unlock(&dispatch->lock);
}

void hr_dispatch_finish(struct hr_dispatch *dispatch, struct hr_claim *claim)
{
    struct hr_supply *supply = &dispatch->supplies[claim->source];
    hr_dispatch_progress(dispatch, claim, claim->owed, claim->end);
    pthread_mutex_lock(&dispatch->lock);
    if (supply->limit < supply->most && ++supply->successes >= supply->limit) {
        supply->limit++;
        supply->successes = 0;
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

/* Drops the source with the thread's error, and ends the claim. Returns whether others go on. */
static bool drop(struct hr_dispatch *dispatch, const struct hr_claim *claim, bool is_for_good)
{
    struct hr_source *source = &dispatch->sources->items[claim->source];
    struct hr_supply *supply = &dispatch->supplies[claim->source];
    bool is_news = supply->state == HR_SUPPLY_LIVE;
    supply->state = is_for_good ? HR_SUPPLY_FAILED : supply->state;
    supply->state = supply->state == HR_SUPPLY_LIVE ? HR_SUPPLY_RESTING : supply->state;
    bool goes_on = source->kind == HR_SOURCE_CACHE;
    if (goes_on) {
        forget_cache(dispatch);
    } else if (dispatch->sources->are_replicas) {
        hr_fail_within("replica", source->file != NULL ? source->file->path : "<memory>");
        hr_source_rest(source);
        goes_on = revive_if_needed(dispatch);
    }
    if (is_news) {
        hr_transfer_note_trouble(dispatch->transfer, hr_last_error()->cause);
    }
    end_claim(dispatch, claim);
    if (is_news && goes_on) {
        hr_log(HR_LOG_WARNING, "a read of '%s' goes on without %s%s", dispatch->transfer->path,
               dispatch->sources->are_replicas ? "" : "its cache: ", hr_last_error()->cause);
    }
    return goes_on;
}

void hr_dispatch_fail(struct hr_dispatch *dispatch, struct hr_claim *claim)
{
    pthread_mutex_lock(&dispatch->lock);
    if (!drop(dispatch, claim, true)) {
        hr_transfer_fail(dispatch->transfer);
    }
}

bool hr_dispatch_yield(struct hr_dispatch *dispatch, struct hr_claim *claim, uint64_t pause)
{
    struct hr_supply *supply = &dispatch->supplies[claim->source];
    pthread_mutex_lock(&dispatch->lock);
    supply->limit = (unsigned)hr_clamp(supply->claims - 1, 1, supply->limit);
    supply->successes = 0;
    supply->paused_until = hr_max(supply->paused_until, hr_now() + pause);
    if (supply->claims == 1) {
        pthread_mutex_unlock(&dispatch->lock);
        return false;
    }
    end_claim(dispatch, claim);
    return true;
}

bool hr_dispatch_reassign(struct hr_dispatch *dispatch, struct hr_claim *claim, bool is_silent)
{
    pthread_mutex_lock(&dispatch->lock);
    bool moves = hr_quota_is_forfeit(dispatch, claim->source, is_silent);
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
