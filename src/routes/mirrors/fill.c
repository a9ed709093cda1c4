#include "routes/mirrors/fill.h"

#include "base/log.h"
#include "remote/cache/cache.h"
#include "routes/mirrors/dispatch.h"

/*
 * Looks for the source's first `*blocks` chunks that the cache lacks. Sets `*blocks` to how many it
 * found, and returns the index after the last chunk that it looked at.
 */
static size_t find_missing(const struct hr_plan *plan, const struct hr_source *source,
                           uint64_t *blocks)
{
    uint64_t found = 0;
    size_t end = 0;
    for (; end < plan->chunk_count && found < *blocks; end++) {
        found += plan->chunks[end].source == source && plan->chunks[end].route == HR_ROUTE_REMOTE;
    }
    *blocks = found;
    return end;
}

/* Returns false if the copy lacks blocks, and has room for none. */
static bool begin_fill(struct hr_transfer *transfer, const struct hr_source *source,
                       struct hr_fill *fill)
{
    struct hr_cache *cache = source->file->mirrors->cache;
    uint64_t missing = cache != NULL ? UINT64_MAX : 0;
    find_missing(&transfer->plan, source, &missing);
    if (missing == 0) {
        return true;
    }
    if (hr_cache_begin_fill(cache, transfer->call->settings.remote_cache_size, missing,
                            &fill->granted, &fill->blocks) < 0) {
        hr_mirrors_note_trouble(transfer, hr_last_error()->cause);
    } else if (fill->granted < missing) {
        hr_mirrors_note_trouble(transfer, "the setting remote_cache_size leaves no room for more");
    }
    transfer->call->tally.reasons |= fill->granted > 0 ? HR_BECAUSE(FILLS_CACHE_FOLDER) : 0;
    return fill->granted > 0;
}

int hr_fills_begin(struct hr_transfer *transfer, struct hr_fill **begun)
{
    size_t count = transfer->plan.end_source - transfer->plan.first_source;
    struct hr_fill *fills = *begun = calloc(count + 1, sizeof *fills);
    if (fills == NULL) {
        return hr_fail_no_memory();
    }
    bool has_room = true;
    for (size_t i = 0; i < count; i++) {
        fills[i].source = &transfer->source[i];
        /* Without room in the cache, there is no reason to fetch whole blocks. */
        if (!begin_fill(transfer, fills[i].source, &fills[i])) {
            has_room = transfer->source[i].facts.fills_cache = false;
        }
    }
    int rc = has_room ? 0 : hr_transfer_plan(transfer);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        fills[i].stored_end = find_missing(&transfer->plan, fills[i].source, &fills[i].granted);
    }
    return rc;
}

void hr_fills_end(const struct hr_transfer *transfer, struct hr_fill *fills)
{
    for (const struct hr_fill *fill = fills; fill != NULL && fill->source != NULL; fill++) {
        if (fill->blocks != NULL && hr_cache_end_fill(fill->blocks) < 0) {
            hr_mirrors_note_trouble(transfer, hr_last_error()->cause);
            hr_log(HR_LOG_WARNING, "'%s' could not be cached: %s", fill->source->file->path,
                   hr_last_error()->cause);
        }
    }
    free(fills);
}
