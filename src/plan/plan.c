#include "plan/plan.h"

#include <stdlib.h>

#include "base/array.h"
#include "plan/cutter.h"

/* Several times what the kernel's readahead may waste beyond the end of a stretch. */
#define MIN_LONG_READ (32 * HR_MIB)
#define MAX_LONG_READ_GAP HR_MIB /* between two chunks of one stretch */

/* Each holds two more descriptors while its cached copy is filled. */
#define MAX_CACHED_SOURCES 32

/* Direct chunks in flight that keep a fast disk busy. */
#define DISK_QUEUE_DEPTH 16

struct hr_chunk *hr_cutter_add(const struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    struct hr_plan *plan = cutter->plan;
    struct hr_array chunks = {plan->chunks, plan->chunk_count, plan->capacity};
    struct hr_chunk *chunk = hr_array_add(&chunks, sizeof *chunk);
    if (chunk == NULL) {
        return NULL;
    }
    plan->chunks = chunks.items;
    plan->chunk_count = chunks.count;
    plan->capacity = chunks.capacity;
    *chunk = (struct hr_chunk){.source = cutter->source,
                               .offset = offset,
                               .address = cutter->input->extents->buffer,
                               .length = (uint32_t)(end - offset),
                               .piece_size = (uint32_t)(end - offset),
                               .kind = HR_BY_LOCAL,
                               .route = HR_ROUTE_BUFFERED};
    return chunk;
}

static int cut_source(const struct hr_cutter *cutter)
{
    const struct hr_extents *extents = cutter->input->extents;
    const struct hr_source *source = cutter->source;
    if (source->facts.mirrored_because != 0) {
        return hr_cut_for_mirrors(cutter);
    }
    if (extents->is_scattered) {
        return hr_cut_scattered(cutter);
    }
    int rc = 0;
    for (size_t i = source->first; rc == 0 && i < source->first + source->count; i++) {
        rc = hr_cut_stretch(cutter, &extents->items[i], extents->items[i].length);
    }
    return rc;
}

static bool is_plainly_buffered(const struct hr_chunk *chunk)
{
    return chunk->route == HR_ROUTE_BUFFERED && chunk->range_count == 0;
}

/* Finds the stretches of a source's chunks that are long, or that end with the file. */
static void mark_long_reads(struct hr_chunk *first, const struct hr_chunk *end, uint64_t file_size,
                            uint64_t lead)
{
    for (; first < end; lead = 0) {
        uint64_t reached = first->offset + first->length;
        struct hr_chunk *next = first + 1;
        for (; is_plainly_buffered(first) && next < end; next++) {
            if (!is_plainly_buffered(next)) {
                continue;
            }
            if (next->offset < reached || next->offset - reached > MAX_LONG_READ_GAP) {
                break;
            }
            reached = next->offset + next->length;
        }
        bool is_long = lead + reached - first->offset >= MIN_LONG_READ || reached == file_size;
        for (; first < next; first++) {
            first->is_in_long_read = is_long && is_plainly_buffered(first);
        }
    }
}

/* Gives the windows each long stretch that would be copied out of the page cache. */
static void mark_windows(struct hr_chunk *first, const struct hr_chunk *end, enum hr_window_use use)
{
    /* cuFile's DMA and O_DIRECT spare the CPU too, and need more than the windows' one thread. */
    for (const struct hr_chunk *chunk = first; use == HR_WINDOWS_ALWAYS && chunk < end; chunk++) {
        if (chunk->route != HR_ROUTE_BUFFERED) {
            return;
        }
    }
    for (struct hr_chunk *next; first < end; first = next) {
        bool suits =
            is_plainly_buffered(first) && (first->seems_cached || use == HR_WINDOWS_ALWAYS);
        for (next = first + 1; suits && next < end && is_plainly_buffered(next) &&
                               hr_chunk_continues(next - 1, next);) {
            next++;
        }
        suits = suits && next[-1].offset + next[-1].length - first->offset >= HR_MIN_WINDOW_RUN;
        for (struct hr_chunk *chunk = first; suits && chunk < next; chunk++) {
            chunk->kind = HR_BY_WINDOWS;
            chunk->route = use == HR_WINDOWS_ALWAYS ? HR_ROUTE_RESIDENT : chunk->route;
        }
    }
}

static bool needs_own_plan(const struct hr_chunk *chunk, const struct hr_chunk *end)
{
    while (chunk < end && (chunk->kind == HR_BY_LOCAL || chunk->kind == HR_BY_WINDOWS)) {
        chunk++;
    }
    return chunk < end;
}

static bool has_like_mirrors(const struct hr_source *first, const struct hr_source *next)
{
    return first->facts.like_mirrors != 0 &&
           first->facts.like_mirrors == next->facts.like_mirrors &&
           (next->facts.cache == NULL || next - first < MAX_CACHED_SOURCES);
}

/* Adds the next source. One that needs its own plan sets `*is_full`, and is added only if first. */
static int add_source(struct hr_cutter cutter, bool *is_full)
{
    struct hr_plan *plan = cutter.plan;
    cutter.source = &cutter.input->extents->sources[plan->end_source];
    cutter.facts = &cutter.source->facts;
    size_t before = plan->chunk_count;
    hr_reasons reasons = plan->reasons;
    bool is_alike =
        has_like_mirrors(&cutter.input->extents->sources[plan->first_source], cutter.source);
    if (!is_alike && before > 0 && plan->chunks[0].kind == HR_BY_MIRRORS) {
        *is_full = true;
        return 0;
    }
    int rc = cut_source(&cutter);
    if (rc < 0 || plan->chunk_count == before || is_alike) {
        plan->end_source++;
        return rc;
    }
    struct hr_chunk *first = plan->chunks + before;
    const struct hr_chunk *end = plan->chunks + plan->chunk_count;
    *is_full = needs_own_plan(first, end);
    if (*is_full && plan->end_source > plan->first_source) {
        plan->chunk_count = before;
        plan->reasons = reasons;
        return 0;
    }
    plan->end_source++;
    if (cutter.input->direction == HR_READ) {
        mark_long_reads(first, end, cutter.facts->size,
                        before == 0 ? cutter.input->extents->lead : 0);
    }
    if (cutter.facts->windows != HR_WINDOWS_NEVER) {
        mark_windows(first, end, cutter.facts->windows);
    }
    return 0;
}

static void count_chunks(struct hr_plan *plan, const struct hr_plan_input *input, bool on_gpu)
{
    bool is_resident = false;
    bool has_direct = false;
    for (size_t i = 0; i < plan->chunk_count; i++) {
        const struct hr_chunk *chunk = &plan->chunks[i];
        plan->chunks_of[chunk->kind]++;
        plan->piece_count += chunk->length > 0 ? hr_divide_up(chunk->length, chunk->piece_size) : 1;
        is_resident |= chunk->route == HR_ROUTE_RESIDENT;
        has_direct |= chunk->route == HR_ROUTE_ODIRECT;
    }
    if (on_gpu && plan->chunks_of[HR_BY_LOCAL] + plan->chunks_of[HR_BY_MIRRORS] > 0) {
        plan->reasons |= HR_BECAUSE(GPU_STAGED);
    }
    plan->workers =
        is_resident && !has_direct ? 1 : (unsigned)hr_clamp(plan->piece_count, 1, input->threads);
    uint64_t depth = input->extents->whole_size > 0 ? DISK_QUEUE_DEPTH
                                                    : hr_min(plan->chunk_count, DISK_QUEUE_DEPTH);
    plan->batch = (unsigned)hr_clamp(depth / plan->workers, 1, HR_MAX_BATCH);
}

int hr_plan_make(const struct hr_plan_input *input, struct hr_plan *plan)
{
    *plan =
        (struct hr_plan){.first_source = input->first_source, .end_source = input->first_source};
    struct hr_cutter cutter = {
        .input = input,
        .plan = plan,
        .on_gpu = input->extents->memory.kind == HR_MEMORY_GPU,
        .scale = hr_max(hr_extents_total(input->extents), input->extents->whole_size)};
    bool is_full = false;
    int rc = 0;
    while (rc == 0 && !is_full && plan->end_source < input->extents->source_count) {
        rc = add_source(cutter, &is_full);
    }
    count_chunks(plan, input, cutter.on_gpu);
    return rc;
}

void hr_plan_free(struct hr_plan *plan)
{
    free(plan->chunks);
    free(plan->parts);
    *plan = (struct hr_plan){.first_source = plan->first_source, .end_source = plan->end_source};
}
