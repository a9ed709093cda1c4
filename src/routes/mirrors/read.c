/* The route of a file that has mirrors: a server, its cache, or replicas. */
#include "base/clock.h"
#include "observe/trace.h"
#include "remote/cache/cache.h"
#include "remote/http/client.h"
#include "remote/stores/stores.h"
#include "routes/mirrors/connection_group.h"
#include "routes/mirrors/quota.h"

#define TURN (20 * HR_MILLISECOND)

struct mirror_read {
    struct hr_dispatch dispatch;
    struct hr_fill *fills;
    pthread_mutex_t lock;
    struct hr_list busy_groups; /* those that no thread has now */
    struct hr_list idle_groups;
    size_t group_count;
    struct hr_connection_group groups[];
};

static enum hr_residency residency_in_cache(void *cache, uint64_t offset, uint64_t length)
{
    (void)length;
    return hr_cache_has(cache, offset / HR_CACHE_BLOCK) ? HR_RESIDENCY_CACHED : HR_RESIDENCY_COLD;
}

/* The others need a read's whole attention: for their rates, their one stream or their version. */
static bool may_share_plan(const struct hr_mirrors *mirrors)
{
    const struct hr_object *object = mirrors->items[0].object;
    return object != NULL && !mirrors->are_replicas && !object->ignores_ranges &&
           !hr_object_needs_confirming(object);
}

static int survey(struct hr_transfer *transfer, struct hr_source *source)
{
    const struct hr_mirrors *mirrors = source->file->mirrors;
    struct hr_source_facts *facts = &source->facts;
    if (mirrors == NULL) {
        return 0;
    }
    transfer->call->tally.replica_count = mirrors->are_replicas ? mirrors->count : 0;
    static const hr_route routes[] = {HR_ROUTE_MEMORY, HR_ROUTE_BUFFERED, HR_ROUTE_BUFFERED,
                                      HR_ROUTE_REMOTE};
    enum hr_mirror_kind preferred = HR_MIRROR_REMOTE;
    facts->mirrored_because = mirrors->are_replicas ? HR_BECAUSE(REPLICAS) : HR_BECAUSE(REMOTE);
    for (const struct hr_mirror *mirror = mirrors->items; mirror < mirrors->items + mirrors->count;
         mirror++) {
        preferred = mirrors->are_replicas && mirror->kind < preferred ? mirror->kind : preferred;
        if (mirror->object != NULL && mirror->object->ignores_ranges) {
            facts->mirrored_because =
                (facts->mirrored_because & ~HR_BECAUSE(REMOTE)) | HR_BECAUSE(RANGES_IGNORED);
        }
    }
    facts->mirror_route = routes[preferred];
    facts->like_mirrors = may_share_plan(mirrors) ? (unsigned)mirrors->count : 0;
    facts->fills_cache = mirrors->cache != NULL;
    facts->residency = mirrors->cache != NULL ? residency_in_cache : NULL;
    facts->cache = mirrors->cache;
    if (mirrors->cache != NULL) {
        hr_cache_refresh(mirrors->cache);
    }
    return HR_TAKEN;
}

/* The threads for its servers, or for its other mirrors. */
static unsigned threads_for(const struct hr_transfer *transfer, bool are_remote)
{
    const struct hr_mirrors *mirrors = transfer->source->file->mirrors;
    uint64_t depth = 0;
    for (size_t i = 0; i < mirrors->count; i++) {
        if ((mirrors->items[i].kind == HR_MIRROR_REMOTE) == are_remote) {
            depth += hr_mirror_depth(transfer, &mirrors->items[i]);
        }
    }
    if (are_remote) {
        depth = hr_min(depth,
                       hr_min(transfer->threads, hr_connection_limit(&transfer->call->settings)));
    }
    return (unsigned)hr_min(depth, transfer->plan.chunk_count);
}

/* Starts to deal out the plan's chunks, which makes the route's state. */
static int start(struct hr_transfer *transfer)
{
    struct hr_fill *fills = NULL;
    int rc = hr_fills_begin(transfer, &fills);
    size_t group_count = threads_for(transfer, true);
    struct mirror_read *read =
        calloc(1, sizeof *read + (group_count * sizeof(struct hr_connection_group)));
    if (rc == 0) {
        rc = read != NULL ? hr_dispatch_begin(&read->dispatch, transfer) : hr_fail_no_memory();
    }
    if (rc != 0) {
        hr_fills_end(transfer, fills);
        free(read);
        return rc;
    }
    read->fills = fills;
    read->group_count = group_count;
    pthread_mutex_init(&read->lock, NULL);
    hr_list_init(&read->busy_groups);
    hr_list_init(&read->idle_groups);
    for (struct hr_connection_group *group = read->groups; group < read->groups + group_count;
         group++) {
        *group = (struct hr_connection_group){
            .dispatch = &read->dispatch,
            .fills = fills,
            .share = hr_divide_up(read->dispatch.total, group_count),
            .most = (unsigned)hr_divide_up(hr_connection_limit(&transfer->call->settings),
                                           group_count)};
        hr_list_append(&read->idle_groups, &group->link);
    }
    transfer->states[HR_BY_MIRRORS] = read;
    transfer->next_chunk = transfer->plan.chunk_count;
    return 0;
}

static int begin(struct hr_transfer *transfer)
{
    struct hr_plan *plan = &transfer->plan;
    if (plan->chunks_of[HR_BY_MIRRORS] == 0) {
        return 0;
    }
    for (size_t i = plan->first_source; i < plan->end_source; i++) {
        const char *trouble = transfer->extents->sources[i].file->mirrors->trouble;
        if (*trouble != '\0') {
            hr_mirrors_note_trouble(transfer, trouble);
        }
    }
    int rc = transfer->is_explained ? 0 : start(transfer);
    plan->workers =
        (unsigned)hr_clamp((uint64_t)threads_for(transfer, true) + threads_for(transfer, false), 1,
                           hr_max(plan->chunk_count, 1));
    return rc;
}

static int copy_from_memory(struct hr_transfer *transfer, const char *memory,
                            const struct hr_claim *claim)
{
    struct hr_sink sink = {.transfer = transfer};
    struct hr_sink_cursor cursor = {0};
    int rc = 0;
    hr_trace_push(hr_route_name(HR_ROUTE_MEMORY), claim->owed);
    for (size_t i = claim->first; rc == 0 && i < claim->end; i++) {
        const struct hr_chunk *chunk = &transfer->plan.chunks[i];
        rc = hr_sink_put(&sink, &cursor, chunk, chunk->offset, memory + chunk->offset,
                         chunk->length);
    }
    hr_trace_pop();
    int flushed = hr_sink_flush(&sink);
    return flushed < 0 ? flushed : rc;
}

/* The claim's parts become a list of their own, in which those that abut are one extent. */
static int read_from_file(struct hr_transfer *transfer, hr_file *file, const struct hr_claim *claim)
{
    const struct hr_plan *plan = &transfer->plan;
    const struct hr_chunk *last = &plan->chunks[claim->end - 1];
    const struct hr_range *part = plan->parts + plan->chunks[claim->first].first_range;
    const struct hr_range *end = plan->parts + last->first_range + last->joined_count;
    struct hr_extents extents = {.buffer = transfer->extents->buffer,
                                 .buffer_size = transfer->extents->buffer_size,
                                 .memory = transfer->extents->memory,
                                 .seams = transfer->extents->seams,
                                 .seam_count = transfer->extents->seam_count};
    int rc = hr_extents_add_source(&extents, file);
    while (rc == 0 && part < end) {
        struct hr_range range = *part++;
        uint64_t seam = hr_extents_next_seam(&extents, range.position);
        for (; part < end && part->position < seam && part->offset == range.offset + range.length &&
               part->position == range.position + range.length;
             part++) {
            range.length += part->length;
        }
        rc = hr_extents_add(&extents, range);
    }
    extents.is_scattered = extents.count > 1;
    rc = rc < 0 ? rc : transfer->run_part(transfer, &extents);
    hr_extents_free(&extents);
    return rc;
}

static void run_claim(struct hr_transfer *transfer, struct hr_dispatch *dispatch,
                      struct hr_claim *claim)
{
    const struct hr_mirror *mirror = hr_claim_mirror(claim);
    int rc = mirror->kind == HR_MIRROR_MEMORY ? copy_from_memory(transfer, mirror->memory, claim)
                                              : read_from_file(transfer, mirror->file, claim);
    if (rc == 0) {
        hr_dispatch_finish(dispatch, claim);
    } else if (mirror->file == NULL || hr_last_error()->kind != HR_ERROR_SYSTEM || rc == -EFAULT ||
               rc == -ECANCELED || rc == -ECHILD) {
        /* No other mirror would fare better. */
        hr_transfer_fail_at(transfer, claim->source);
    } else {
        hr_dispatch_fail(dispatch, claim);
    }
}

static bool work_without_group(struct hr_transfer *transfer, struct hr_dispatch *dispatch)
{
    struct hr_claim claim;
    for (enum hr_mirror_kind kind = HR_MIRROR_MEMORY; kind < HR_MIRROR_REMOTE; kind++) {
        if (hr_dispatch_claim(dispatch, kind, &claim)) {
            run_claim(transfer, dispatch, &claim);
            return true;
        }
    }
    return false;
}

/* Returns whether it found a group, and left it with more to do. */
static bool work_with_group(struct mirror_read *read, struct hr_list *groups, uint64_t deadline)
{
    pthread_mutex_lock(&read->lock);
    struct hr_list *link = hr_list_is_empty(groups) ? NULL : groups->next;
    if (link != NULL) {
        hr_list_remove(link);
    }
    pthread_mutex_unlock(&read->lock);
    if (link == NULL) {
        return false;
    }
    struct hr_connection_group *group = HR_CONTAINER_OF(link, struct hr_connection_group, link);
    hr_trace_push(hr_route_name(HR_ROUTE_REMOTE), 0);
    hr_connection_group_work(group, deadline);
    hr_trace_pop();
    bool is_busy = hr_connection_group_is_busy(group);
    pthread_mutex_lock(&read->lock);
    if (is_busy) {
        hr_list_append(&read->busy_groups, link);
    } else {
        hr_list_prepend(&read->idle_groups, link);
    }
    pthread_mutex_unlock(&read->lock);
    return is_busy;
}

static bool has_work(const struct hr_transfer *transfer)
{
    const struct mirror_read *read = transfer->states[HR_BY_MIRRORS];
    return hr_transfer_is_running(transfer) && read->dispatch.undelivered > 0;
}

/* A thread with nothing to do stays, since a mirror that fails gives its chunks back. */
static bool take_turn(struct hr_transfer *transfer)
{
    struct mirror_read *read = transfer->states[HR_BY_MIRRORS];
    unsigned seen = read->dispatch.changes;
    uint64_t deadline = hr_now() + TURN;
    if (has_work(transfer) && !work_with_group(read, &read->busy_groups, deadline) &&
        !work_without_group(transfer, &read->dispatch) &&
        !work_with_group(read, &read->idle_groups, deadline) && has_work(transfer)) {
        hr_dispatch_await(&read->dispatch, seen, deadline);
    }
    return has_work(transfer);
}

/* Frees the state. Returns a bit for each mirror that has delivered any byte. */
static unsigned stop(struct hr_transfer *transfer)
{
    struct mirror_read *read = transfer->states[HR_BY_MIRRORS];
    for (size_t i = 0; i < read->group_count; i++) {
        hr_connection_group_end(&read->groups[i]);
    }
    unsigned have_delivered = 0;
    for (size_t i = 0; i < HR_MAX_REPLICAS; i++) {
        have_delivered |= (unsigned)(read->dispatch.shares[i].received > 0) << i;
    }
    hr_dispatch_end(&read->dispatch);
    hr_fills_end(transfer, read->fills);
    free(read);
    transfer->states[HR_BY_MIRRORS] = NULL;
    return have_delivered;
}

/* Checks the versions that the mirrors' replies could not show. Gives one that fails, or NULL. */
static struct hr_mirror *confirm_versions(const struct hr_transfer *transfer,
                                          unsigned have_delivered)
{
    struct hr_call *call = transfer->call;
    struct hr_mirrors *mirrors = transfer->source->file->mirrors;
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    for (size_t i = 0; i < mirrors->count && hr_call_is_running(call); i++) {
        struct hr_object *object = mirrors->items[i].object;
        if (object != NULL && hr_object_needs_confirming(object) &&
            (have_delivered >> i & 1) != 0) {
            call->tally.requests++;
            if (hr_object_confirm(object, &call->settings, &cancel) < 0) {
                return &mirrors->items[i];
            }
        }
    }
    return NULL;
}

/* A file with replicas is always alone in its list, so these bytes are all its own. */
static void forget_bytes(struct hr_call *call)
{
    struct hr_tally *tally = &call->tally;
    hr_call_show_progress(call, 0);
    tally->nbytes = tally->staged_bytes = tally->ring_bytes = 0;
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        tally->routes[route] = 0;
    }
    for (size_t i = 0; i < HR_MAX_REPLICAS; i++) {
        tally->replicas[i] = 0;
    }
}

/* Any of the replica's bytes may be wrong. That is rare enough to read all again, on one thread. */
static int read_again_without(struct hr_transfer *transfer, struct hr_mirror *suspect,
                              unsigned *have_delivered)
{
    struct hr_saved_error cause;
    hr_fail_within("replica", suspect->file->path);
    hr_error_save(&cause);
    hr_mirror_rest(suspect);
    forget_bytes(transfer->call);
    int rc = start(transfer);
    if (rc != 0) {
        return rc;
    }
    hr_mirrors_note_trouble(transfer, cause.cause);
    struct hr_cancel_check cancel = hr_call_cancel_check(transfer->call);
    while (rc == 0 && take_turn(transfer)) {
        rc = hr_check_cancel(&cancel);
    }
    if (rc == -ECHILD) {
        return rc;
    }
    *have_delivered = stop(transfer);
    int drained = hr_arena_drain(&transfer->staging);
    return rc < 0 ? rc : drained;
}

static int end(struct hr_transfer *transfer)
{
    if (transfer->states[HR_BY_MIRRORS] == NULL) {
        return 0;
    }
    unsigned have_delivered = stop(transfer);
    int rc = 0;
    struct hr_mirror *suspect;
    for (size_t tries = 1;
         rc == 0 && (suspect = confirm_versions(transfer, have_delivered)) != NULL; tries++) {
        rc = hr_last_error()->code;
        if (rc != -ECHILD && rc != -ECANCELED && tries < transfer->call->tally.replica_count) {
            rc = read_again_without(transfer, suspect, &have_delivered);
        }
    }
    return rc;
}

const struct hr_route_hooks hr_mirrors_route = {
    .survey = survey, .begin = begin, .take_turn = take_turn, .end = end};
