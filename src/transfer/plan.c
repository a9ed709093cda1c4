#include "transfer/plan.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"

/* Smaller chunks would cost more in calls than they gain. A disk always gets the largest. */
#define MIN_CACHED_CHUNK (512 * HR_KIB)
#define MAX_CHUNK (4 * HR_MIB)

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

/* Below this, waiting for the disk costs a writer more than the page cache's copy. */
#define MIN_DIRECT_WRITE (4 * HR_MIB)

/* Direct chunks in flight that keep a fast disk busy. */
#define DISK_QUEUE_DEPTH 16

/* What is decided once for an extent. */
struct cutter {
    const struct hr_plan_input *input;
    struct hr_plan *plan;
    const struct hr_extent *extent;
    bool direct;
    size_t alignment; /* of the cuts; 1 unless direct */
    uint64_t chunk_size;
    uint64_t piece_size; /* for buffered chunks */
};

uint64_t hr_plan_length(enum hr_direction direction, const struct hr_extent *extent)
{
    uint64_t available = extent->facts->size - hr_min(extent->facts->size, extent->offset);
    return direction == HR_READ ? hr_min(extent->length, available) : extent->length;
}

bool hr_plan_wants_direct(enum hr_direction direction, const struct hr_settings *settings,
                          const struct hr_extent *extent)
{
    if (settings->cache != HR_AUTO) {
        return settings->cache == HR_CACHE_BYPASS;
    }
    if (direction == HR_WRITE) {
        return extent->length >= MIN_DIRECT_WRITE;
    }
    return extent->facts->size > extent->facts->available_memory / 2;
}

static uint32_t policy_reason(const struct hr_plan_input *input, bool wants_direct)
{
    if (input->settings->cache != HR_AUTO) {
        return wants_direct ? HR_BECAUSE(CACHE_BYPASS) : HR_BECAUSE(CACHE_KEEP);
    }
    if (input->direction == HR_WRITE) {
        return wants_direct ? HR_BECAUSE(LARGE_WRITE) : HR_BECAUSE(SMALL_WRITE);
    }
    return wants_direct ? HR_BECAUSE(FILE_TOO_LARGE) : HR_BECAUSE(FILE_FITS);
}

static enum hr_residency residency(const struct cutter *cutter, uint64_t offset, uint64_t length)
{
    const struct hr_source_facts *facts = cutter->extent->facts;
    return facts->residency(facts->source, offset, length);
}

static void choose_sizes(struct cutter *cutter, uint64_t length)
{
    const struct hr_plan_input *input = cutter->input;
    uint64_t size = input->settings->task_size;
    cutter->piece_size = UINT64_MAX;
    if (size == HR_AUTO) {
        uint64_t sample = cutter->extent->offset + hr_min(length, SAMPLE_DISTANCE) - 1;
        bool is_cached = input->direction == HR_READ && length > MAX_UNSHARED &&
                         residency(cutter, sample, 1) != HR_RESIDENCY_COLD;
        size = MAX_CHUNK;
        if (is_cached) {
            size = hr_power_of_two_below(
                hr_clamp(length / CHUNKS_PER_EXTENT, MIN_CACHED_CHUNK, MAX_CHUNK));
            cutter->piece_size =
                hr_power_of_two_below(hr_clamp(length / PIECES_PER_EXTENT, MIN_PIECE, MAX_PIECE));
        }
    }
    if (input->on_gpu || cutter->direct) {
        size = hr_min(size, input->slot_size);
    }
    cutter->chunk_size = hr_max(hr_align_down(size, cutter->alignment), cutter->alignment);
}

static void choose_route(const struct cutter *cutter, struct hr_chunk *chunk)
{
    const struct hr_plan_input *input = cutter->input;
    uint32_t *reasons = &cutter->plan->reasons;
    chunk->route = HR_ROUTE_BUFFERED;
    chunk->staged = input->on_gpu;
    if (!cutter->direct) {
        return;
    }
    bool whole_blocks = (chunk->offset | chunk->length) % cutter->alignment == 0;
    if (input->direction == HR_WRITE && !whole_blocks) {
        *reasons |= HR_BECAUSE(UNALIGNED_EDGES);
        return;
    }
    if (input->direction == HR_READ &&
        residency(cutter, chunk->offset, chunk->length) == HR_RESIDENCY_CACHED) {
        *reasons |= HR_BECAUSE(ALREADY_CACHED);
        return;
    }
    chunk->route = HR_ROUTE_ODIRECT;
    *reasons |= policy_reason(input, true);
    /* Whole pages only: after a fork, a store to a page's other bytes would move it mid-read. */
    if (!input->on_gpu && !(whole_blocks && (uintptr_t)chunk->address % input->page_size == 0)) {
        chunk->staged = true;
        *reasons |= HR_BECAUSE(HOST_UNALIGNED);
    }
}

static struct hr_chunk *add_chunk(const struct cutter *cutter, uint64_t offset, uint64_t end)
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
                               .extent = (uint32_t)(extent - cutter->input->extents)};
    return chunk;
}

static int cut_range(const struct cutter *cutter, uint64_t offset, uint64_t end)
{
    while (offset < end) {
        uint64_t cut = hr_min(end, hr_align_down(offset, cutter->alignment) + cutter->chunk_size);
        struct hr_chunk *chunk = add_chunk(cutter, offset, cut);
        if (chunk == NULL) {
            return hr_fail_no_memory();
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

/* A write's partial blocks get tasks of their own, since nothing may be written beside them. */
static uint64_t end_of_task(const struct hr_plan_input *input, uint64_t offset, uint64_t end)
{
    uint64_t block = input->page_size;
    uint64_t size = input->settings->task_size != HR_AUTO ? input->settings->task_size : MAX_CHUNK;
    uint64_t cut =
        hr_min(end, hr_align_down(offset, block) + hr_max(hr_align_down(size, block), block));
    if (input->direction == HR_READ) {
        return cut;
    }
    if (offset % block != 0) {
        return hr_min(cut, hr_align_up(offset, block));
    }
    return hr_align_down(cut, block) > offset ? hr_align_down(cut, block) : cut;
}

/* Why the page cache serves a task better than cuFile, or 0. */
static uint32_t reason_to_spare_cufile(const struct cutter *cutter, uint64_t offset,
                                       uint64_t length)
{
    if (cutter->extent->facts->cufile == HR_CUFILE_ALWAYS) {
        return 0;
    }
    if (cutter->input->direction == HR_WRITE) {
        return (offset | length) % cutter->input->page_size != 0 ? HR_BECAUSE(UNALIGNED_EDGES) : 0;
    }
    return residency(cutter, offset, length) == HR_RESIDENCY_CACHED ? HR_BECAUSE(ALREADY_CACHED)
                                                                    : 0;
}

static uint32_t reason_for_cufile(const struct cutter *cutter)
{
    if (cutter->extent->facts->cufile != HR_CUFILE_ALWAYS) {
        return HR_BECAUSE(GDS_POSSIBLE);
    }
    return cutter->input->settings->require_gds ? HR_BECAUSE(GDS_REQUIRED)
                                                : HR_BECAUSE(COMPAT_MODE_OFF);
}

static int add_cufile_task(const struct cutter *cutter, uint64_t offset, uint64_t end)
{
    struct hr_chunk *chunk = add_chunk(cutter, offset, end);
    if (chunk == NULL) {
        return hr_fail_no_memory();
    }
    chunk->route = HR_ROUTE_CUFILE_UNVERIFIED;
    cutter->plan->cufile_chunk_count++;
    cutter->plan->piece_count++;
    cutter->plan->reasons |= reason_for_cufile(cutter);
    return 0;
}

static int cut_for_cufile(struct cutter *cutter, uint64_t offset, uint64_t end)
{
    if (cutter->extent->facts->cufile != HR_CUFILE_ALWAYS) {
        choose_sizes(cutter, end - offset);
    }
    int rc = 0;
    while (rc == 0 && offset < end) {
        uint64_t cut = end_of_task(cutter->input, offset, end);
        uint32_t reason = reason_to_spare_cufile(cutter, offset, cut - offset);
        cutter->plan->reasons |= reason;
        rc = reason != 0 ? cut_range(cutter, offset, cut) : add_cufile_task(cutter, offset, cut);
        offset = cut;
    }
    return rc;
}

/* Partial blocks get chunks of their own where that lets the rest be direct, or in place. */
static bool should_split_edges(const struct cutter *cutter)
{
    const struct hr_plan_input *input = cutter->input;
    uint64_t skew = (uintptr_t)cutter->extent->address - cutter->extent->offset;
    return cutter->direct &&
           (input->direction == HR_WRITE || (!input->on_gpu && skew % input->page_size == 0));
}

static int cut_extent(const struct hr_plan_input *input, const struct hr_extent *extent,
                      struct hr_plan *plan)
{
    uint64_t start = extent->offset;
    uint64_t end = start + hr_plan_length(input->direction, extent);
    if (end == start) {
        return 0;
    }
    struct cutter cutter = {.input = input, .plan = plan, .extent = extent, .alignment = 1};
    if (extent->facts->cufile != HR_CUFILE_NEVER) {
        return cut_for_cufile(&cutter, start, end);
    }
    bool wants_direct = hr_plan_wants_direct(input->direction, input->settings, extent);
    cutter.direct = wants_direct && extent->facts->direct_alignment != 0;
    cutter.alignment = cutter.direct ? extent->facts->direct_alignment : 1;
    choose_sizes(&cutter, end - start);
    if (!cutter.direct) {
        plan->reasons |= wants_direct ? HR_BECAUSE(DIRECT_REFUSED) : policy_reason(input, false);
    }

    uint64_t inner_start = hr_align_up(start, cutter.alignment);
    uint64_t inner_end = hr_align_down(end, cutter.alignment);
    if (!should_split_edges(&cutter) || inner_start >= inner_end) {
        return cut_range(&cutter, start, end);
    }
    int rc = cut_range(&cutter, start, inner_start);
    if (rc == 0) {
        rc = cut_range(&cutter, inner_start, inner_end);
    }
    return rc == 0 ? cut_range(&cutter, inner_end, end) : rc;
}

int hr_plan_make(const struct hr_plan_input *input, struct hr_plan *plan)
{
    *plan = (struct hr_plan){0};
    for (size_t i = 0; i < input->extent_count; i++) {
        int rc = cut_extent(input, &input->extents[i], plan);
        if (rc < 0) {
            return rc;
        }
    }
    plan->workers = (unsigned)hr_clamp(plan->piece_count, 1, input->threads);
    uint64_t depth = hr_min(plan->chunk_count, DISK_QUEUE_DEPTH);
    plan->batch = (unsigned)hr_clamp(depth / plan->workers, 1, HR_MAX_BATCH);
    return 0;
}

void hr_plan_free(struct hr_plan *plan)
{
    free(plan->chunks);
    *plan = (struct hr_plan){0};
}
