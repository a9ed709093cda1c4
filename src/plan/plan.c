#include "plan/plan.h"

#include <stdlib.h>

#include "base/error.h"
#include "plan/cutter.h"

/* Smaller chunks would cost more in calls than they gain. A disk always gets the largest. */
#define MIN_CACHED_CHUNK (512 * HR_KIB)

/* The link idles until the first chunk is read, so that is a small part of the whole. */
#define CHUNKS_PER_EXTENT 4

/* Small, so that all threads together work on only a slot or two. */
#define MIN_PIECE (128 * HR_KIB)
#define MAX_PIECE (256 * HR_KIB)
#define PIECES_PER_EXTENT 32

/* One thread reads this much sooner than a second would arrive. */
#define MAX_UNSHARED (256 * HR_KIB)

/* Far enough in that readahead for an earlier read has not reached it. */
#define SAMPLE_DISTANCE (64 * HR_MIB)

/* Where nothing tells what is cached: a server's reply is rarely larger. */
#define MIN_UNKNOWN_CHUNK HR_MIB

/* Several times what the kernel may read beyond the end of a stretch, and the gaps within one. */
#define MIN_LONG_READ (32 * HR_MIB)
#define MAX_LONG_READ_GAP HR_MIB

/* Below this, waiting for the disk costs a writer more than the page cache's copy. */
#define MIN_DIRECT_WRITE (4 * HR_MIB)

/* Long enough to need few looks from the CPU, and short enough to cancel. */
#define PINNED_CHUNK (64 * HR_MIB)

/* Direct chunks in flight that keep a fast disk busy. */
#define DISK_QUEUE_DEPTH 16

uint64_t hr_plan_length(enum hr_direction direction, const struct hr_extent *extent)
{
    uint64_t available = extent->facts->size - hr_min(extent->facts->size, extent->offset);
    return direction == HR_READ ? hr_min(extent->length, available) : extent->length;
}

bool hr_plan_wants_direct(enum hr_direction direction, const struct hr_settings *settings,
                          const struct hr_extent *extent)
{
    if (extent->facts->kept_because != 0) {
        return false;
    }
    if (settings->cache != HR_AUTO) {
        return settings->cache == HR_CACHE_BYPASS;
    }
    if (direction == HR_WRITE) {
        return extent->length >= MIN_DIRECT_WRITE;
    }
    const struct hr_source_facts *facts = extent->facts;
    return facts->size + facts->siblings_size > facts->available_memory / 2;
}

hr_reasons hr_cutter_policy(const struct hr_cutter *cutter, bool wants_direct)
{
    const struct hr_plan_input *input = cutter->input;
    if (cutter->extent->facts->kept_because != 0) {
        return cutter->extent->facts->kept_because;
    }
    if (input->settings->cache != HR_AUTO) {
        return wants_direct ? HR_BECAUSE(CACHE_BYPASS) : HR_BECAUSE(CACHE_KEEP);
    }
    if (input->direction == HR_WRITE) {
        return wants_direct ? HR_BECAUSE(LARGE_WRITE) : HR_BECAUSE(SMALL_WRITE);
    }
    return wants_direct ? HR_BECAUSE(FILE_TOO_LARGE) : HR_BECAUSE(FILE_FITS);
}

void hr_cutter_choose_sizes(struct hr_cutter *cutter, uint64_t length)
{
    const struct hr_plan_input *input = cutter->input;
    uint64_t size = input->settings->task_size;
    cutter->piece_size = UINT64_MAX;
    if (size == HR_AUTO) {
        uint64_t sample = cutter->extent->offset + hr_min(length, SAMPLE_DISTANCE) - 1;
        enum hr_residency residency = input->direction == HR_READ && length > MAX_UNSHARED
                                          ? hr_cutter_residency(cutter, sample, 1)
                                          : HR_RESIDENCY_COLD;
        size = HR_MAX_CHUNK;
        if (residency == HR_RESIDENCY_UNKNOWN) {
            /* No pieces, each of which would be a request of its own if the data is cold. */
            size = hr_power_of_two_below(
                hr_clamp(cutter->scale / input->threads, MIN_UNKNOWN_CHUNK, HR_MAX_CHUNK));
        } else if (residency == HR_RESIDENCY_CACHED) {
            size = hr_power_of_two_below(
                hr_clamp(cutter->scale / CHUNKS_PER_EXTENT, MIN_CACHED_CHUNK, HR_MAX_CHUNK));
            cutter->piece_size = hr_power_of_two_below(
                hr_clamp(cutter->scale / PIECES_PER_EXTENT, MIN_PIECE, MAX_PIECE));
        }
    }
    if (input->on_gpu || cutter->direct) {
        size = hr_min(size, input->slot_size);
    }
    cutter->chunk_size = hr_max(hr_align_down(size, cutter->alignment), cutter->alignment);
}

static void choose_route(const struct hr_cutter *cutter, struct hr_chunk *chunk)
{
    const struct hr_plan_input *input = cutter->input;
    hr_reasons *reasons = &cutter->plan->reasons;
    chunk->route = HR_ROUTE_BUFFERED;
    chunk->staged = input->on_gpu || chunk->joined_count > 0;
    if (!cutter->direct) {
        return;
    }
    bool whole_blocks = (chunk->offset | chunk->length) % cutter->alignment == 0;
    if (input->direction == HR_WRITE && !whole_blocks) {
        *reasons |= HR_BECAUSE(UNALIGNED_EDGES);
        return;
    }
    if (input->direction == HR_READ &&
        hr_cutter_residency(cutter, chunk->offset, chunk->length) == HR_RESIDENCY_CACHED) {
        *reasons |= HR_BECAUSE(ALREADY_CACHED);
        return;
    }
    chunk->route = HR_ROUTE_ODIRECT;
    *reasons |= hr_cutter_policy(cutter, true);
    /* Whole pages only: after a fork, a store to a page's other bytes would move it mid-read. */
    if (!input->on_gpu &&
        (chunk->staged || !whole_blocks || (uintptr_t)chunk->address % input->page_size != 0)) {
        chunk->staged = true;
        *reasons |= HR_BECAUSE(HOST_UNALIGNED);
    }
}

struct hr_chunk *hr_cutter_add(const struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    struct hr_plan *plan = cutter->plan;
    const struct hr_extent *extent = cutter->extent;
    if (plan->chunk_count == plan->capacity) {
        size_t capacity = (2 * plan->capacity) + 4;
        struct hr_chunk *grown = realloc(plan->chunks, capacity * sizeof *grown);
        if (grown == NULL) {
            return NULL;
        }
        plan->chunks = grown;
        plan->capacity = capacity;
    }
    struct hr_chunk *chunk = &plan->chunks[plan->chunk_count++];
    *chunk = (struct hr_chunk){.offset = offset,
                               .address = extent->address + (offset - extent->offset),
                               .length = (uint32_t)(end - offset),
                               .piece_size = (uint32_t)(end - offset),
                               .extent = cutter->extent_index};
    return chunk;
}

/* One that lies inside a single range is like any other chunk. */
static void place_in_ranges(struct hr_cutter *cutter, struct hr_chunk *chunk)
{
    while (cutter->joined->offset + cutter->joined->length <= chunk->offset) {
        cutter->joined++;
    }
    const struct hr_range *first = cutter->joined;
    while (cutter->joined->offset + cutter->joined->length < chunk->offset + chunk->length) {
        cutter->joined++;
    }
    chunk->address = cutter->buffer;
    if (cutter->joined == first) {
        chunk->address += first->position + (chunk->offset - first->offset);
    } else {
        chunk->first_range = (size_t)(first - cutter->input->ranges);
        chunk->joined_count = (uint32_t)(cutter->joined - first + 1);
    }
}

int hr_cut_range(struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    while (offset < end) {
        uint64_t cut = hr_min(end, hr_align_down(offset, cutter->alignment) + cutter->chunk_size);
        struct hr_chunk *chunk = hr_cutter_add(cutter, offset, cut);
        if (chunk == NULL) {
            return hr_fail_no_memory();
        }
        if (cutter->joined != NULL) {
            place_in_ranges(cutter, chunk);
        }
        choose_route(cutter, chunk);
        if (chunk->route == HR_ROUTE_BUFFERED) {
            chunk->piece_size = (uint32_t)hr_min(chunk->length, cutter->piece_size);
        }
        cutter->plan->piece_count += hr_divide_up(chunk->length, chunk->piece_size);
        cutter->plan->reasons |= cutter->input->on_gpu ? HR_BECAUSE(GPU_STAGED) : 0;
        offset = cut;
    }
    return 0;
}

/* Partial blocks get chunks of their own where that lets the rest be direct, or in place. */
static bool should_split_edges(const struct hr_cutter *cutter)
{
    const struct hr_plan_input *input = cutter->input;
    uint64_t skew = (uintptr_t)cutter->extent->address - cutter->extent->offset;
    return cutter->direct &&
           (input->direction == HR_WRITE || (!input->on_gpu && skew % input->page_size == 0));
}

static int cut_resident(const struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    const struct hr_source_facts *facts = cutter->extent->facts;
    bool is_pinned = facts->resident == HR_RESIDENT_PINNED;
    uint64_t size = is_pinned ? PINNED_CHUNK : facts->window_size;
    cutter->plan->reasons |= is_pinned ? HR_BECAUSE(FILE_PINNED) : HR_BECAUSE(LOW_CPU);
    while (offset < end) {
        uint64_t cut = hr_min(end, hr_align_down(offset, size) + size);
        struct hr_chunk *chunk = hr_cutter_add(cutter, offset, cut);
        if (chunk == NULL) {
            return hr_fail_no_memory();
        }
        chunk->route = HR_ROUTE_RESIDENT;
        cutter->plan->piece_count++;
        offset = cut;
    }
    return 0;
}

int hr_cut_extent(struct hr_cutter *cutter)
{
    const struct hr_plan_input *input = cutter->input;
    const struct hr_extent *extent = cutter->extent;
    uint64_t start = extent->offset;
    uint64_t end = start + hr_plan_length(input->direction, extent);
    if (end == start) {
        return 0;
    }
    if (extent->facts->resident != HR_RESIDENT_NEVER) {
        return cut_resident(cutter, start, end);
    }
    if (extent->facts->cufile != HR_CUFILE_NEVER) {
        return hr_cut_for_cufile(cutter, start, end);
    }
    bool wants_direct = hr_plan_wants_direct(input->direction, input->settings, extent);
    cutter->direct = wants_direct && extent->facts->direct_alignment != 0;
    cutter->alignment = cutter->direct ? extent->facts->direct_alignment : 1;
    hr_cutter_choose_sizes(cutter, end - start);
    if (!cutter->direct) {
        cutter->plan->reasons |=
            wants_direct ? HR_BECAUSE(DIRECT_REFUSED) : hr_cutter_policy(cutter, false);
    }

    uint64_t inner_start = hr_align_up(start, cutter->alignment);
    uint64_t inner_end = hr_align_down(end, cutter->alignment);
    if (!should_split_edges(cutter) || inner_start >= inner_end) {
        return hr_cut_range(cutter, start, end);
    }
    int rc = hr_cut_range(cutter, start, inner_start);
    if (rc == 0) {
        rc = hr_cut_range(cutter, inner_start, inner_end);
    }
    return rc == 0 ? hr_cut_range(cutter, inner_end, end) : rc;
}

static bool is_plainly_buffered(const struct hr_chunk *chunk)
{
    return chunk->route == HR_ROUTE_BUFFERED && chunk->range_count == 0;
}

/* Finds the stretches of an extent's chunks that are long, or that end with the file. */
static void mark_long_reads(struct hr_chunk *first, const struct hr_chunk *end, uint64_t file_size)
{
    while (first < end) {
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
        bool is_long = reached - first->offset >= MIN_LONG_READ || reached == file_size;
        for (; first < next; first++) {
            first->is_in_long_read = is_long && is_plainly_buffered(first);
        }
    }
}

int hr_plan_make(const struct hr_plan_input *input, struct hr_plan *plan)
{
    *plan = (struct hr_plan){0};
    bool is_resident = false;
    for (size_t i = 0; i < input->extent_count; i++) {
        const struct hr_extent *extent = &input->extents[i];
        bool is_list = input->range_count > 0;
        struct hr_cutter cutter = {.input = input,
                                   .plan = plan,
                                   .extent = extent,
                                   .extent_index = (uint32_t)i,
                                   .scale = is_list ? extent->length
                                                    : hr_plan_length(input->direction, extent),
                                   .alignment = 1};
        size_t first_chunk = plan->chunk_count;
        int rc;
        if (extent->facts->drawn_because != 0) {
            rc = hr_cut_for_sources(&cutter);
        } else {
            rc = is_list ? hr_cut_list(&cutter) : hr_cut_extent(&cutter);
        }
        if (rc < 0) {
            return rc;
        }
        if (input->direction == HR_READ && plan->chunk_count > first_chunk) {
            mark_long_reads(plan->chunks + first_chunk, plan->chunks + plan->chunk_count,
                            extent->facts->size);
        }
        is_resident |= extent->facts->resident != HR_RESIDENT_NEVER;
    }
    plan->workers = is_resident ? 1 : (unsigned)hr_clamp(plan->piece_count, 1, input->threads);
    uint64_t depth = hr_min(plan->chunk_count, DISK_QUEUE_DEPTH);
    plan->batch = (unsigned)hr_clamp(depth / plan->workers, 1, HR_MAX_BATCH);
    return 0;
}

void hr_plan_free(struct hr_plan *plan)
{
    free(plan->chunks);
    free(plan->parts);
    *plan = (struct hr_plan){0};
}
