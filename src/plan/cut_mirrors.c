/*
 * Plans a read from mirrors. Its extents are cut at the lines of a grid into parts, and the parts
 * of a cell that lie near each other make a chunk. Which mirror gets which chunks is left to the
 * run.
 */
#include <stdlib.h>

#include "base/error.h"
#include "plan/cutter.h"
#include "remote/cache/cache.h"

/* A connection reads a gap of this size in about a millisecond, less than a request takes. */
#define LONGEST_GAP (128 * HR_KIB)
/* The headers of one more request and its reply would be about as long. */
#define FREE_GAP HR_KIB
/* Gaps add at most one part in this many to a list that spares them. */
#define SPARED_GAP_SHARE 32

static uint64_t cell_size(const struct hr_cutter *cutter)
{
    uint64_t task_size = cutter->input->settings->task_size;
    return task_size == HR_AUTO || cutter->facts->residency != NULL
               ? HR_CACHE_BLOCK
               : hr_min(task_size, HR_CACHE_BLOCK);
}

static int cut_parts(const struct hr_range *ranges, size_t count, uint64_t cell,
                     struct hr_plan *plan)
{
    size_t first = plan->part_count;
    size_t most = first + 1;
    for (size_t i = 0; i < count; i++) {
        most += ranges[i].length > 0
                    ? hr_divide_up((ranges[i].offset % cell) + ranges[i].length, cell)
                    : 0;
    }
    struct hr_range *parts = reallocarray(plan->parts, most, sizeof *parts);
    if (parts == NULL) {
        return hr_fail_no_memory();
    }
    plan->parts = parts;
    bool is_sorted = true;
    for (size_t i = 0; i < count; i++) {
        for (uint64_t at = ranges[i].offset; at < ranges[i].offset + ranges[i].length;) {
            struct hr_range *part = &plan->parts[plan->part_count++];
            *part = hr_range_clip(ranges[i], at, at - (at % cell) + cell);
            is_sorted &= part == parts + first || part[-1].offset <= at;
            at += part->length;
        }
    }
    if (!is_sorted) {
        qsort(parts + first, plan->part_count - first, sizeof *parts, hr_range_compare_offsets);
    }
    return 0;
}

/* The bytes of those gaps between the parts from `first` on that are no longer than `longest`. */
static uint64_t sum_gaps(const struct hr_plan *plan, size_t first, uint64_t longest)
{
    uint64_t sum = 0;
    uint64_t end = 0;
    for (size_t i = first; i < plan->part_count; i++) {
        struct hr_range part = plan->parts[i];
        uint64_t gap = i > first && part.offset > end ? part.offset - end : 0;
        sum += gap <= longest ? gap : 0;
        end = hr_max(end, part.offset + part.length);
    }
    return sum;
}

/* The longest gap to read through. Short ones save the most requests for their bytes. */
static uint64_t choose_gap(const struct hr_cutter *cutter, size_t first)
{
    uint64_t gap = LONGEST_GAP;
    while (cutter->input->extents->spares_gaps && gap > FREE_GAP &&
           sum_gaps(cutter->plan, first, gap) > cutter->source->total / SPARED_GAP_SHARE) {
        gap /= 2;
    }
    return gap;
}

/* Takes the parts from `first` on that belong together, and returns where they end. */
static size_t span_parts(const struct hr_plan *plan, size_t first, uint64_t cell_end, uint64_t gap,
                         uint64_t *end)
{
    const struct hr_range *part = &plan->parts[first];
    for (*end = part->offset; part < plan->parts + plan->part_count && part->offset < cell_end &&
                              part->offset <= *end + gap;
         part++) {
        *end = hr_max(*end, part->offset + part->length);
    }
    return (size_t)(part - plan->parts);
}

int hr_cut_for_mirrors(const struct hr_cutter *cutter)
{
    const struct hr_source_facts *facts = cutter->facts;
    struct hr_plan *plan = cutter->plan;
    const struct hr_source *source = cutter->source;
    uint64_t cell = cell_size(cutter);
    size_t first = plan->part_count;
    int rc = cut_parts(cutter->input->extents->items + source->first, source->count, cell, plan);
    uint64_t gap = choose_gap(cutter, first);
    uint64_t last_end = 0;
    for (size_t next; rc == 0 && first < plan->part_count; first = next) {
        uint64_t start = plan->parts[first].offset;
        uint64_t cell_start = start - (start % cell);
        uint64_t cell_end = hr_min(cell_start + cell, facts->size);
        bool is_cached = facts->residency != NULL &&
                         hr_cutter_residency(cutter, start, 1) == HR_RESIDENCY_CACHED;
        bool is_widened = facts->fills_cache && !is_cached;
        uint64_t end;
        next = span_parts(plan, first, cell_end, is_widened ? cell : gap, &end);
        struct hr_chunk *chunk = is_widened ? hr_cutter_add(cutter, cell_start, cell_end)
                                            : hr_cutter_add(cutter, start, end);
        if (chunk == NULL) {
            return hr_fail_no_memory();
        }
        chunk->kind = HR_BY_MIRRORS;
        chunk->route = is_cached ? HR_ROUTE_BUFFERED : facts->mirror_route;
        chunk->follows_long_gap = chunk->offset - last_end > gap;
        last_end = chunk->offset + chunk->length;
        chunk->first_range = first;
        chunk->joined_count = (uint32_t)(next - first);
        plan->reasons |= is_cached ? HR_BECAUSE(FROM_CACHE_FOLDER) : facts->mirrored_because;
    }
    return rc;
}
