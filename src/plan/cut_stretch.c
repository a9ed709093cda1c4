/* Cuts one stretch of a file into chunks: for a pin, for cuFile, or for the local route. */
#include "plan/cutter.h"

/* Smaller chunks would cost more in calls than they gain. A disk always gets the largest. */
#define MIN_CACHED_CHUNK (512 * HR_KIB)
#define MAX_CHUNK (4 * HR_MIB)

/* The link idles until the first chunk is read, so that is a small part of the whole. */
#define CHUNKS_PER_EXTENT 4

/* A short read has small pieces, so that all the threads get some. */
#define MIN_PIECE (128 * HR_KIB)
#define SHORT_READ_PIECE (256 * HR_KIB)
#define PIECES_PER_SHORT_READ 32

/*
 * A long read has larger pieces where the link waits for the CPU: on 8 cores, those of 2 MiB are
 * twice as fast as those of 256 KiB. More threads fill the link with small pieces too, which
 * occupy fewer slots.
 */
#define LINK_FILLING_THREADS 16
#define LONG_READ_PIECE (2 * HR_MIB)
#define PIECES_PER_LONG_READ 128

/* One thread reads this much sooner than a second would arrive. */
#define MAX_UNSHARED (256 * HR_KIB)

/* Far enough in that readahead for an earlier read has not reached it. */
#define SAMPLE_DISTANCE (64 * HR_MIB)

/* Where nothing tells what is cached: a server's reply is rarely larger. */
#define MIN_UNKNOWN_CHUNK HR_MIB

/* Below this, waiting for the disk costs a writer more than the page cache's copy. */
#define MIN_DIRECT_WRITE (4 * HR_MIB)

/* Long enough to need few looks from the CPU, and short enough to cancel. */
#define PINNED_CHUNK (64 * HR_MIB)

bool hr_plan_wants_direct(enum hr_direction direction, const struct hr_settings *settings,
                          const struct hr_source_facts *facts, uint64_t length)
{
    if (facts->kept_because != 0) {
        return false;
    }
    if (settings->cache != HR_AUTO) {
        return settings->cache == HR_CACHE_BYPASS;
    }
    return direction == HR_WRITE ? length >= MIN_DIRECT_WRITE
                                 : facts->working_set > facts->available_memory / 2;
}

hr_reasons hr_cutter_policy(const struct hr_cutter *cutter, bool wants_direct)
{
    const struct hr_plan_input *input = cutter->input;
    if (cutter->facts->kept_because != 0) {
        return cutter->facts->kept_because;
    }
    if (input->settings->cache != HR_AUTO) {
        return wants_direct ? HR_BECAUSE(CACHE_BYPASS) : HR_BECAUSE(CACHE_KEEP);
    }
    if (input->direction == HR_WRITE) {
        return wants_direct ? HR_BECAUSE(LARGE_WRITE) : HR_BECAUSE(SMALL_WRITE);
    }
    return wants_direct ? HR_BECAUSE(FILE_TOO_LARGE) : HR_BECAUSE(FILE_FITS);
}

static uint64_t choose_piece_size(const struct hr_cutter *cutter)
{
    /* Beside a window, a thread queues one copy between two pinnings. That should fill a slot. */
    if (cutter->facts->windows != HR_WINDOWS_NEVER) {
        return UINT64_MAX;
    }
    uint64_t small = hr_clamp(cutter->scale / PIECES_PER_SHORT_READ, MIN_PIECE, SHORT_READ_PIECE);
    uint64_t large = hr_min(cutter->scale / PIECES_PER_LONG_READ, LONG_READ_PIECE);
    bool link_waits = cutter->on_gpu && cutter->input->threads < LINK_FILLING_THREADS;
    return hr_power_of_two_below(hr_max(small, link_waits ? large : 0));
}

static void choose_sizes(struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    uint64_t length = end - offset;
    const struct hr_plan_input *input = cutter->input;
    uint64_t size = input->settings->task_size;
    cutter->piece_size = UINT64_MAX;
    if (size == HR_AUTO) {
        uint64_t sample = offset + hr_min(length, SAMPLE_DISTANCE) - 1;
        enum hr_residency residency = input->direction == HR_READ && length > MAX_UNSHARED
                                          ? hr_cutter_residency(cutter, sample, 1)
                                          : HR_RESIDENCY_COLD;
        size = MAX_CHUNK;
        if (residency == HR_RESIDENCY_UNKNOWN) {
            /* No pieces, each of which would be a request of its own if the data is cold. */
            size = hr_power_of_two_below(
                hr_clamp(cutter->scale / input->threads, MIN_UNKNOWN_CHUNK, MAX_CHUNK));
        } else if (residency == HR_RESIDENCY_CACHED) {
            size = hr_power_of_two_below(
                hr_clamp(cutter->scale / CHUNKS_PER_EXTENT, MIN_CACHED_CHUNK, MAX_CHUNK));
            cutter->piece_size = choose_piece_size(cutter);
            cutter->seems_cached = true;
        }
    }
    if (cutter->on_gpu || cutter->direct || input->extents->composer != NULL) {
        size = hr_min(size, input->slot_size);
    }
    if (cutter->facts->windows != HR_WINDOWS_NEVER) {
        size = hr_min(size, cutter->facts->window_size);
    }
    cutter->chunk_size = hr_max(hr_align_down(size, cutter->alignment), cutter->alignment);
}

/* It asks what is cached before any chunk is read, since readahead would change the answers. */
static void choose_route(const struct hr_cutter *cutter, struct hr_chunk *chunk)
{
    const struct hr_plan_input *input = cutter->input;
    hr_reasons *reasons = &cutter->plan->reasons;
    chunk->staged = cutter->on_gpu || chunk->joined_count > 0 || input->extents->composer != NULL;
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
    if (!cutter->on_gpu &&
        (chunk->staged || !whole_blocks || (uintptr_t)chunk->address % input->page_size != 0)) {
        chunk->staged = true;
        *reasons |= HR_BECAUSE(HOST_UNALIGNED);
    }
}

static void give_to_local(const struct hr_cutter *cutter, struct hr_chunk *chunk)
{
    choose_route(cutter, chunk);
    if (chunk->route == HR_ROUTE_BUFFERED) {
        chunk->piece_size = (uint32_t)hr_min(chunk->length, cutter->piece_size);
        chunk->seems_cached = cutter->seems_cached;
    }
}

/* Appends the stretch's next chunk, finds its place in memory, and has `give` set its route. */
static int add_next(struct hr_cutter *cutter, uint64_t offset, uint64_t end,
                    void (*give)(const struct hr_cutter *, struct hr_chunk *))
{
    struct hr_chunk *chunk = hr_cutter_add(cutter, offset, end);
    if (chunk == NULL) {
        return hr_fail_no_memory();
    }
    while (cutter->range->offset + cutter->range->length <= offset) {
        cutter->range++;
    }
    const struct hr_range *first = cutter->range;
    while (cutter->range->offset + cutter->range->length < end) {
        cutter->range++;
    }
    chunk->first_range = (size_t)(first - cutter->input->extents->items);
    if (cutter->range != first) {
        chunk->joined_count = (uint32_t)(cutter->range - first + 1);
    } else if (cutter->input->extents->composer == NULL) {
        chunk->address += first->position + (offset - first->offset);
    }
    give(cutter, chunk);
    return 0;
}

static int cut_local(struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    /* A window that starts or ends inside a huge page has to map it page by page. */
    uint64_t grid =
        cutter->facts->windows != HR_WINDOWS_NEVER ? cutter->chunk_size : cutter->alignment;
    int rc = 0;
    for (uint64_t cut; rc == 0 && offset < end; offset = cut) {
        cut = hr_min(end, offset - (offset % grid) + cutter->chunk_size);
        rc = add_next(cutter, offset, cut, give_to_local);
    }
    return rc;
}

/* Partial blocks get chunks of their own where that lets the rest be direct, or in place. */
static bool should_split_edges(const struct hr_cutter *cutter)
{
    const struct hr_plan_input *input = cutter->input;
    uint64_t skew =
        (uintptr_t)input->extents->buffer + cutter->range->position - cutter->range->offset;
    return cutter->direct &&
           (input->direction == HR_WRITE || (!cutter->on_gpu && skew % input->page_size == 0));
}

void hr_cutter_give_to_pin(const struct hr_cutter *cutter, struct hr_chunk *chunk)
{
    chunk->kind = HR_BY_PIN;
    chunk->route = HR_ROUTE_RESIDENT;
    cutter->plan->reasons |= HR_BECAUSE(FILE_PINNED);
}

void hr_cutter_give_to_cufile(const struct hr_cutter *cutter, struct hr_chunk *chunk)
{
    hr_reasons demand = cutter->input->settings->require_gds ? HR_BECAUSE(GDS_REQUIRED)
                                                             : HR_BECAUSE(COMPAT_MODE_OFF);
    chunk->kind = HR_BY_CUFILE;
    chunk->route = HR_ROUTE_CUFILE_UNVERIFIED;
    cutter->plan->reasons |=
        cutter->facts->cufile == HR_CUFILE_ALWAYS ? demand : HR_BECAUSE(GDS_POSSIBLE);
}

static int cut_pinned(struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    int rc = 0;
    for (uint64_t cut; rc == 0 && offset < end; offset = cut) {
        cut = hr_min(end, hr_align_down(offset, PINNED_CHUNK) + PINNED_CHUNK);
        rc = add_next(cutter, offset, cut, hr_cutter_give_to_pin);
    }
    return rc;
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
static hr_reasons reason_to_spare_cufile(const struct hr_cutter *cutter, uint64_t offset,
                                         uint64_t length)
{
    if (cutter->facts->cufile == HR_CUFILE_ALWAYS) {
        return 0;
    }
    if (cutter->input->direction == HR_WRITE) {
        return (offset | length) % cutter->input->page_size != 0 ? HR_BECAUSE(UNALIGNED_EDGES) : 0;
    }
    return hr_cutter_residency(cutter, offset, length) == HR_RESIDENCY_CACHED
               ? HR_BECAUSE(ALREADY_CACHED)
               : 0;
}

/* Into cuFile's tasks, and local chunks where those serve better. */
static int cut_for_cufile(struct hr_cutter *cutter, uint64_t offset, uint64_t end)
{
    if (cutter->facts->cufile != HR_CUFILE_ALWAYS) {
        choose_sizes(cutter, offset, end);
    }
    int rc = 0;
    for (uint64_t cut; rc == 0 && offset < end; offset = cut) {
        cut = end_of_task(cutter->input, offset, end);
        hr_reasons reason = reason_to_spare_cufile(cutter, offset, cut - offset);
        cutter->plan->reasons |= reason;
        rc = reason != 0 ? cut_local(cutter, offset, cut)
                         : add_next(cutter, offset, cut, hr_cutter_give_to_cufile);
    }
    return rc;
}

int hr_cut_stretch(const struct hr_cutter *whole, const struct hr_range *first, uint64_t length)
{
    struct hr_cutter cutter = *whole;
    const struct hr_plan_input *input = cutter.input;
    uint64_t start = first->offset;
    uint64_t end = start + length;
    cutter.range = first;
    cutter.alignment = 1;
    if (length == 0) {
        return 0;
    }
    if (cutter.facts->is_pinned) {
        return cut_pinned(&cutter, start, end);
    }
    if (cutter.facts->cufile != HR_CUFILE_NEVER) {
        return cut_for_cufile(&cutter, start, end);
    }
    bool wants_direct =
        hr_plan_wants_direct(input->direction, input->settings, cutter.facts, length);
    cutter.direct = wants_direct && cutter.facts->direct_alignment != 0;
    cutter.alignment = cutter.direct ? cutter.facts->direct_alignment : 1;
    choose_sizes(&cutter, start, end);
    if (!cutter.direct) {
        cutter.plan->reasons |=
            wants_direct ? HR_BECAUSE(DIRECT_REFUSED) : hr_cutter_policy(&cutter, false);
    }

    uint64_t inner_start = hr_align_up(start, cutter.alignment);
    uint64_t inner_end = hr_align_down(end, cutter.alignment);
    if (!should_split_edges(&cutter) || inner_start >= inner_end) {
        return cut_local(&cutter, start, end);
    }
    int rc = cut_local(&cutter, start, inner_start);
    if (rc == 0) {
        rc = cut_local(&cutter, inner_start, inner_end);
    }
    return rc == 0 ? cut_local(&cutter, inner_end, end) : rc;
}
