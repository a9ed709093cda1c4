#include "routes/mirrors/read.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/part.h"
#include "observe/trace.h"
#include "remote/cache/cache.h"
#include "remote/http/client.h"
#include "routes/mirrors/connection_group.h"
#include "routes/mirrors/quota.h"

#define TURN (20 * HR_MILLISECOND)

struct hr_draw {
    struct hr_dispatch dispatch;
    struct hr_cache_fill *fill;
    pthread_mutex_t lock;
    struct hr_list busy_crews; /* those that no thread has now */
    struct hr_list idle_crews;
    size_t crew_count;
    struct hr_crew crews[];
};

void hr_transfer_note_trouble(struct hr_transfer *transfer, const char *clause)
{
    snprintf(transfer->drawn.trouble, HR_REASON_MAX, "%.*s", HR_REASON_MAX - 1, clause);
    transfer->reasons |=
        transfer->drawn.replica_count > 0 ? HR_BECAUSE(REPLICA_DROPPED) : HR_BECAUSE(CACHE_REFUSED);
}

static enum hr_residency residency_in_cache(void *cache, uint64_t offset, uint64_t length)
{
    (void)length;
    return hr_cache_has(cache, offset / HR_CACHE_BLOCK) ? HR_RESIDENCY_CACHED : HR_RESIDENCY_COLD;
}

static void gather_facts(struct hr_source_facts *facts, const struct hr_sources *sources)
{
    static const hr_route routes[] = {HR_ROUTE_MEMORY, HR_ROUTE_BUFFERED, HR_ROUTE_BUFFERED,
                                      HR_ROUTE_REMOTE};
    enum hr_source_kind preferred = HR_SOURCE_REMOTE;
    facts->drawn_because = sources->are_replicas ? HR_BECAUSE(REPLICAS) : HR_BECAUSE(REMOTE);
    for (const struct hr_source *source = sources->items; source < sources->items + sources->count;
         source++) {
        preferred = sources->are_replicas && source->kind < preferred ? source->kind : preferred;
        if (source->object != NULL && source->object->ignores_ranges) {
            facts->drawn_because =
                (facts->drawn_because & ~HR_BECAUSE(REMOTE)) | HR_BECAUSE(RANGES_IGNORED);
        }
    }
    facts->source_route = routes[preferred];
    facts->fills_cache = sources->cache != NULL;
    facts->residency = sources->cache != NULL ? residency_in_cache : NULL;
    facts->source = sources->cache;
    if (sources->cache != NULL) {
        hr_cache_refresh(sources->cache);
    }
}

/* The threads for its servers, or for its other sources. */
static unsigned threads_for(const struct hr_transfer *transfer, bool are_remote)
{
    const struct hr_sources *sources = transfer->file->sources;
    uint64_t depth = 0;
    for (size_t i = 0; i < sources->count; i++) {
        if ((sources->items[i].kind == HR_SOURCE_REMOTE) == are_remote) {
            depth += hr_source_depth(transfer, &sources->items[i]);
        }
    }
    if (are_remote) {
        depth = hr_min(depth, hr_min(transfer->threads, hr_connection_limit(&transfer->settings)));
    }
    return (unsigned)hr_min(depth, transfer->plan.chunk_count);
}

static int make_plan(struct hr_transfer *transfer)
{
    int rc = hr_transfer_make_plan(transfer);
    transfer->plan.workers =
        (unsigned)hr_clamp((uint64_t)threads_for(transfer, true) + threads_for(transfer, false), 1,
                           hr_max(transfer->plan.chunk_count, 1));
    return rc;
}

int hr_draw_plan(struct hr_transfer *transfer)
{
    const struct hr_sources *sources = transfer->file->sources;
    transfer->drawn.replica_count = sources->are_replicas ? sources->count : 0;
    if (sources->trouble[0] != '\0') {
        hr_transfer_note_trouble(transfer, sources->trouble);
    }
    gather_facts(&transfer->facts, sources);
    return make_plan(transfer);
}

/* Where the chunks end that hold the first `blocks` that the cache lacks, and how many those are.
 */
static size_t find_missing(const struct hr_plan *plan, uint64_t *blocks)
{
    uint64_t found = 0;
    size_t end = 0;
    while (end < plan->chunk_count && found < *blocks) {
        found += plan->chunks[end++].route == HR_ROUTE_REMOTE;
    }
    *blocks = found;
    return end;
}

/* Without room in the cache, there is no reason to fetch whole blocks. */
static int begin_fill(struct hr_transfer *transfer, struct hr_cache_fill **fill, size_t *stored_end)
{
    struct hr_cache *cache = transfer->file->sources->cache;
    uint64_t missing = cache != NULL ? UINT64_MAX : 0;
    uint64_t granted = 0;
    find_missing(&transfer->plan, &missing);
    if (missing == 0) {
        return 0;
    }
    if (hr_cache_begin_fill(cache, transfer->settings.remote_cache_size, missing, &granted, fill) <
        0) {
        hr_transfer_note_trouble(transfer, hr_last_error()->cause);
        *fill = NULL;
        granted = 0;
    } else if (granted < missing) {
        hr_transfer_note_trouble(transfer, "the setting remote_cache_size leaves no room for more");
    }
    *stored_end = find_missing(&transfer->plan, &granted);
    if (granted > 0) {
        transfer->reasons |= HR_BECAUSE(FILLS_CACHE_FOLDER);
        return 0;
    }
    hr_plan_free(&transfer->plan);
    transfer->facts.fills_cache = false;
    return make_plan(transfer);
}

int hr_draw_begin(struct hr_transfer *transfer)
{
    struct hr_cache_fill *fill = NULL;
    size_t stored_end = 0;
    int rc = begin_fill(transfer, &fill, &stored_end);
    size_t crew_count = threads_for(transfer, true);
    struct hr_draw *draw = calloc(1, sizeof *draw + (crew_count * sizeof(struct hr_crew)));
    if (rc == 0) {
        rc = draw != NULL ? hr_dispatch_begin(&draw->dispatch, transfer) : hr_fail_no_memory();
    }
    if (rc != 0) {
        if (fill != NULL) {
            hr_cache_end_fill(fill);
        }
        free(draw);
        return rc;
    }
    draw->fill = fill;
    draw->crew_count = crew_count;
    pthread_mutex_init(&draw->lock, NULL);
    hr_list_init(&draw->busy_crews);
    hr_list_init(&draw->idle_crews);
    for (struct hr_crew *crew = draw->crews; crew < draw->crews + crew_count; crew++) {
        *crew = (struct hr_crew){
            .dispatch = &draw->dispatch,
            .fill = fill,
            .stored_end = stored_end,
            .share = hr_divide_up(draw->dispatch.total, crew_count),
            .most = (unsigned)hr_divide_up(hr_connection_limit(&transfer->settings), crew_count)};
        hr_list_append(&draw->idle_crews, &crew->link);
    }
    transfer->drawn.run = draw;
    return 0;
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

static void run_claim(struct hr_transfer *transfer, struct hr_dispatch *dispatch,
                      struct hr_claim *claim)
{
    const struct hr_source *source = &dispatch->sources->items[claim->source];
    const struct hr_chunk *first = &transfer->plan.chunks[claim->first];
    const struct hr_chunk *last = &transfer->plan.chunks[claim->end - 1];
    int rc =
        source->kind == HR_SOURCE_MEMORY
            ? copy_from_memory(transfer, source->memory, claim)
            : hr_part_read_ranges(transfer, source->file, transfer->plan.parts + first->first_range,
                                  last->first_range + last->joined_count - first->first_range);
    if (rc == 0) {
        hr_dispatch_finish(dispatch, claim);
    } else if (source->file == NULL || hr_last_error()->kind != HR_ERROR_SYSTEM || rc == -EFAULT ||
               rc == -ECANCELED) {
        /* No other source would fare better. */
        hr_transfer_fail(transfer);
    } else {
        hr_dispatch_fail(dispatch, claim);
    }
}

static bool work_without_crew(struct hr_transfer *transfer, struct hr_dispatch *dispatch)
{
    struct hr_claim claim;
    for (enum hr_source_kind kind = HR_SOURCE_MEMORY; kind < HR_SOURCE_REMOTE; kind++) {
        if (hr_dispatch_claim(dispatch, kind, &claim)) {
            run_claim(transfer, dispatch, &claim);
            return true;
        }
    }
    return false;
}

/* Returns whether it found a crew, and left it with more to do. */
static bool work_with_crew(struct hr_draw *draw, struct hr_list *crews, uint64_t deadline)
{
    pthread_mutex_lock(&draw->lock);
    struct hr_list *link = hr_list_is_empty(crews) ? NULL : crews->next;
    if (link != NULL) {
        hr_list_remove(link);
    }
    pthread_mutex_unlock(&draw->lock);
    if (link == NULL) {
        return false;
    }
    struct hr_crew *crew = HR_CONTAINER_OF(link, struct hr_crew, link);
    hr_trace_push(hr_route_name(HR_ROUTE_REMOTE), 0);
    hr_crew_work(crew, deadline);
    hr_trace_pop();
    bool is_busy = hr_crew_is_busy(crew);
    pthread_mutex_lock(&draw->lock);
    if (is_busy) {
        hr_list_append(&draw->busy_crews, link);
    } else {
        hr_list_prepend(&draw->idle_crews, link);
    }
    pthread_mutex_unlock(&draw->lock);
    return is_busy;
}

static bool has_work(const struct hr_transfer *transfer)
{
    return hr_transfer_is_running(transfer) && transfer->drawn.run->dispatch.undelivered > 0;
}

/* A thread with nothing to do stays, since a source that fails gives its chunks back. */
bool hr_draw_advance(struct hr_transfer *transfer)
{
    struct hr_draw *draw = transfer->drawn.run;
    unsigned seen = draw->dispatch.changes;
    uint64_t deadline = hr_now() + TURN;
    if (has_work(transfer) && !work_with_crew(draw, &draw->busy_crews, deadline) &&
        !work_without_crew(transfer, &draw->dispatch) &&
        !work_with_crew(draw, &draw->idle_crews, deadline) && has_work(transfer)) {
        hr_dispatch_await(&draw->dispatch, seen, deadline);
    }
    return has_work(transfer);
}

void hr_draw_end(struct hr_transfer *transfer)
{
    struct hr_draw *draw = transfer->drawn.run;
    for (size_t i = 0; i < draw->crew_count; i++) {
        hr_crew_end(&draw->crews[i]);
    }
    for (size_t i = 0; i < HR_MAX_REPLICAS; i++) {
        transfer->drawn.has_delivered[i] = draw->dispatch.supplies[i].received > 0;
    }
    hr_dispatch_end(&draw->dispatch);
    if (draw->fill != NULL && hr_cache_end_fill(draw->fill) < 0) {
        hr_transfer_note_trouble(transfer, hr_last_error()->cause);
        hr_log(HR_LOG_WARNING, "'%s' could not be cached: %s", transfer->path,
               hr_last_error()->cause);
    }
    free(draw);
    transfer->drawn.run = NULL;
}
