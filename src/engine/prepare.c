/* Gathers the facts about a transfer, and from them its plan. */
#include "base/arith.h"
#include "base/pages.h"
#include "base/resources.h"
#include "routes/cufile/probe.h"
#include "routes/file_list.h"
#include "source/pin.h"
#include "staging/staging.h"

/* Two are pinned at a time. Smaller ones cost more calls, and larger ones a longer start. */
#define MAX_WINDOW (256 * HR_MIB)
#define MIN_WINDOW (2 * HR_MIB)

/* Two threads on a mapping only match one pwrite, and more than eight only queue for new pages. */
#define MIN_MAPPED_WRITERS 4
#define MAX_MAPPED_WRITERS 8
#define MIN_MAPPED_WRITE (16 * HR_MIB)

/* A cold reader mostly sleeps, so a machine with few cores needs more readers than cores. */
#define MIN_COLD_READERS 8

static enum hr_residency residency_of_local(void *file, uint64_t offset, uint64_t length)
{
    return hr_page_cache_residency(file, offset, length);
}

/* For the routes other than cuFile. */
static void gather_cache_facts(struct hr_transfer *transfer)
{
    struct hr_source_facts *facts = &transfer->facts;
    facts->cufile = HR_CUFILE_NEVER;
    facts->direct_alignment = 0;
    if (transfer->direction == HR_READ && transfer->settings.cache == HR_AUTO) {
        facts->available_memory = hr_available_memory();
    }
    if (hr_plan_wants_direct(transfer->direction, &transfer->settings, &transfer->extent)) {
        facts->direct_alignment =
            hr_local_enable_direct(&transfer->file->local, &transfer->direct_refusal);
    }
}

void hr_transfer_set_staging(struct hr_transfer *transfer)
{
    bool on_gpu = transfer->memory.kind == HR_MEMORY_GPU;
    transfer->staging = hr_staging_client(
        &transfer->file->staging, on_gpu ? transfer->memory.context : NULL, &transfer->settings);
}

/* Gives the number of extents that are still to move. A list has had a probe's part taken out. */
static size_t find_extents_left(const struct hr_transfer *transfer, struct hr_extent left[2])
{
    const struct hr_extent *whole = &transfer->extent;
    const struct hr_range *probed = &transfer->gds.probed;
    left[0] = *whole;
    if (probed->length == 0 || hr_range_list_is_given(&transfer->list)) {
        return 1;
    }
    uint64_t done = probed->position + probed->length;
    left[0].length = probed->position;
    left[1] = (struct hr_extent){whole->facts, whole->offset + done, whole->length - done,
                                 whole->address + done};
    return 2;
}

int hr_transfer_make_plan(struct hr_transfer *transfer)
{
    struct hr_extent extents[2];
    hr_transfer_set_staging(transfer);
    struct hr_plan_input input = {
        .direction = transfer->direction,
        .settings = &transfer->settings,
        .extents = extents,
        .extent_count = find_extents_left(transfer, extents),
        .on_gpu = transfer->memory.kind == HR_MEMORY_GPU,
        .slot_size = transfer->staging.slot_size,
        .page_size = hr_page_size(),
        .threads = transfer->threads,
        .range_count = transfer->list.given.count,
        .ranges = transfer->list.items,
        .longest_range = transfer->list.longest,
        .are_files = transfer->files != NULL,
        .has_urls = transfer->has_urls,
        .may_join = transfer->files == NULL && !hr_order_is_queued(&transfer->order),
    };
    int rc = hr_plan_make(&input, &transfer->plan);
    if (hr_transfer_writes_in_order(transfer) && transfer->plan.chunk_count > 1) {
        transfer->plan.reasons |= HR_BECAUSE(WRITTEN_IN_ORDER);
        transfer->plan.workers = transfer->plan.batch = 1;
    }
    if (hr_plan_has_pieces(&transfer->plan)) {
        hr_sharing_init(&transfer->sharing);
    }
    return rc;
}

/* Planning comes first, so that a read of cached data never loads cuFile. */
static int plan_for_cufile(struct hr_transfer *transfer)
{
    int rc = hr_gds_choose(transfer);
    if (rc < 0 || transfer->facts.cufile == HR_CUFILE_NEVER) {
        return rc < 0 ? rc : HR_GDS_DECLINED;
    }
    rc = hr_transfer_make_plan(transfer);
    if (rc == 0 && transfer->plan.cufile_chunk_count > 0) {
        rc = hr_gds_start(transfer);
    }
    if (rc != 0 || transfer->gds.probed.length == 0) {
        return rc;
    }
    transfer->reasons |= transfer->plan.reasons;
    hr_plan_free(&transfer->plan);
    return hr_transfer_make_plan(transfer);
}

static int plan_files(struct hr_transfer *transfer)
{
    int rc = hr_files_survey(transfer);
    if (rc < 0) {
        return rc;
    }
    transfer->extent.length = transfer->list.total;
    if (transfer->memory.kind == HR_MEMORY_GPU && hr_gds_is_demanded(&transfer->settings)) {
        transfer->facts.cufile = HR_CUFILE_ALWAYS;
    }
    return hr_transfer_make_plan(transfer);
}

/* Ranges stay on the GPU if a pin holds all that they could name and nobody wants their counts. */
static int settle_ranges(struct hr_transfer *transfer)
{
    struct hr_range_list *list = &transfer->list;
    struct hr_source_facts *facts = &transfer->facts;
    bool is_read = transfer->direction == HR_READ;
    if (hr_range_list_is_unseen(list)) {
        if (list->is_all_on_gpu && list->arrays.context == transfer->memory.context &&
            list->given.counts == NULL) {
            facts->resident = hr_resident_choose(transfer, 0, facts->size);
        }
        if (facts->resident != HR_RESIDENT_NEVER) {
            return 0;
        }
        int rc = hr_range_list_download(list, is_read ? facts->size : INT64_MAX);
        if (rc < 0) {
            return rc;
        }
    }
    hr_range_list_clip(list, is_read ? facts->size : INT64_MAX);
    if (hr_transfer_writes_in_order(transfer)) {
        hr_range_list_sort(list);
    }
    transfer->extent.length = list->total;
    facts->resident = hr_resident_choose(transfer, list->start, list->end);
    return 0;
}

static hr_reasons reason_to_keep(const struct hr_transfer *transfer)
{
    if (transfer->file->local.may_be_upload) {
        return HR_BECAUSE(KEPT_FOR_MOUNT);
    }
    if (transfer->file->pin_count > 0 && transfer->direction == HR_WRITE) {
        return HR_BECAUSE(KEPT_FOR_PIN);
    }
    /* O_DIRECT may need a slot, and getting one may call CUDA. */
    return hr_order_is_queued(&transfer->order) && transfer->memory.kind != HR_MEMORY_GPU
               ? HR_BECAUSE(KEPT_FOR_ORDER)
               : 0;
}

static int measure(const struct hr_transfer *transfer, uint64_t *size)
{
    const struct hr_range_list *list = &transfer->list;
    if (transfer->direction == HR_WRITE || hr_range_list_is_unseen(list)) {
        return hr_file_measure(transfer->file, size);
    }
    uint64_t end = hr_range_list_is_given(list) ? list->end
                                                : transfer->extent.offset + transfer->extent.length;
    return hr_file_measure_for_read(transfer->file, end, size);
}

static int gather_facts(struct hr_transfer *transfer)
{
    struct hr_source_facts *facts = &transfer->facts;
    int rc = measure(transfer, &facts->size);
    if (rc < 0) {
        return rc;
    }
    facts->size = hr_max(facts->size, transfer->order.promised_size);
    facts->kept_because = reason_to_keep(transfer);
    if (hr_range_list_is_given(&transfer->list)) {
        return settle_ranges(transfer);
    }
    uint64_t start = transfer->extent.offset;
    facts->resident = hr_resident_choose(
        transfer, start, start + hr_plan_length(transfer->direction, &transfer->extent));
    return 0;
}

static const struct hr_chunk *middle_chunk(const struct hr_plan *plan)
{
    return &plan->chunks[plan->chunk_count / 2];
}

/* Why a read's chunks must move one after another, or 0. */
static hr_reasons reason_for_order(struct hr_transfer *transfer)
{
    struct hr_local *file = &transfer->file->local;
    if (transfer->direction == HR_WRITE || hr_local_mount(file) != HR_MOUNT_FUSE) {
        return 0;
    }
    const struct hr_chunk *chunk = middle_chunk(&transfer->plan);
    uint64_t sample =
        chunk->range_count > 0 ? transfer->list.items[chunk->first_range].offset : chunk->offset;
    return hr_local_is_streamed_object(file) &&
                   hr_page_cache_residency(file, sample, 1) != HR_RESIDENCY_CACHED
               ? HR_BECAUSE(READ_IN_ORDER)
               : 0;
}

static void suit_workers_to_storage(struct hr_transfer *transfer)
{
    struct hr_plan *plan = &transfer->plan;
    hr_reasons in_order = reason_for_order(transfer);
    if (in_order != 0) {
        plan->reasons |= in_order;
        plan->workers = plan->batch = 1;
        return;
    }
    /* Cached data would have been cut into pieces. */
    const struct hr_chunk *chunk = middle_chunk(plan);
    bool is_cold = transfer->direction == HR_READ && transfer->settings.task_size == HR_AUTO &&
                   chunk->route == HR_ROUTE_BUFFERED && chunk->range_count == 0 &&
                   !hr_plan_has_pieces(plan);
    if (is_cold && transfer->settings.threads == HR_AUTO && transfer->threads < MIN_COLD_READERS) {
        plan->workers = (unsigned)hr_min(plan->chunk_count, MIN_COLD_READERS);
        transfer->job.pool_size = MIN_COLD_READERS;
        transfer->job.waits = true;
    }
}

int hr_transfer_plan(struct hr_transfer *transfer)
{
    struct hr_source_facts *facts = &transfer->facts;
    *facts = (struct hr_source_facts){.siblings_size = transfer->siblings_size,
                                      .residency = residency_of_local,
                                      .source = &transfer->file->local};
    if (transfer->files != NULL) {
        return plan_files(transfer);
    }
    int rc = gather_facts(transfer);
    if (rc == 0 && transfer->file->sources != NULL) {
        return hr_draw_plan(transfer);
    }
    if (rc < 0 || facts->resident == HR_RESIDENT_PINNED) {
        return rc < 0 ? rc : hr_transfer_make_plan(transfer);
    }
    /* cuFile's DMA and O_DIRECT spare the CPU too, so they come before windows. */
    bool wants_windows = facts->resident == HR_RESIDENT_WINDOWS;
    facts->resident = HR_RESIDENT_NEVER;
    rc = plan_for_cufile(transfer);
    if (rc != HR_GDS_DECLINED &&
        !(rc == 0 && wants_windows && transfer->plan.cufile_chunk_count == 0)) {
        return rc;
    }
    hr_plan_free(&transfer->plan);
    gather_cache_facts(transfer);
    if (wants_windows && facts->direct_alignment == 0) {
        facts->resident = HR_RESIDENT_WINDOWS;
        facts->window_size = hr_power_of_two_below(
            hr_clamp(hr_pin_limit(&transfer->settings) / 2, MIN_WINDOW, MAX_WINDOW));
    }
    rc = hr_transfer_make_plan(transfer);
    if (rc == 0 && transfer->plan.chunk_count > 1) {
        suit_workers_to_storage(transfer);
    }
    return rc;
}

int hr_transfer_reserve(const struct hr_transfer *transfer)
{
    uint64_t start = hr_max(transfer->extent.offset, transfer->facts.size);
    uint64_t end = transfer->extent.offset + transfer->extent.length;
    bool extends =
        transfer->direction == HR_WRITE && !hr_range_list_is_given(&transfer->list) && end > start;
    return extends && transfer->facts.direct_alignment != 0
               ? hr_local_reserve(&transfer->file->local, start, end - start)
               : 0;
}

static void consider_mapping(struct hr_transfer *transfer)
{
    struct hr_plan *plan = &transfer->plan;
    if (transfer->direction != HR_WRITE || transfer->extent.length < MIN_MAPPED_WRITE ||
        plan->workers < MIN_MAPPED_WRITERS || transfer->settings.prefer == HR_PREFER_LOW_CPU ||
        !hr_local_is_in_memory(&transfer->file->local)) {
        return;
    }
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;
    for (const struct hr_chunk *chunk = plan->chunks; chunk < plan->chunks + plan->chunk_count;
         chunk++) {
        if (chunk->route == HR_ROUTE_BUFFERED && chunk->range_count == 0) {
            start = hr_min(start, chunk->offset);
            end = hr_max(end, chunk->offset + chunk->length);
        }
    }
    if (start < end && hr_mapping_open(&transfer->mapping, &transfer->file->local, start, end)) {
        plan->workers = (unsigned)hr_min(plan->workers, MAX_MAPPED_WRITERS);
    }
}

bool hr_transfer_prepare(struct hr_transfer *transfer)
{
    int rc = hr_transfer_is_running(transfer) ? hr_transfer_plan(transfer) : 0;
    if (rc == 0 && transfer->plan.chunk_count > 0) {
        if (middle_chunk(&transfer->plan)->route == HR_ROUTE_ODIRECT) {
            transfer->job.waits = true;
        }
        transfer->first_route = (int)transfer->plan.chunks[0].route;
        consider_mapping(transfer);
        rc = hr_order_is_queued(&transfer->order) ? 0 : hr_transfer_reserve(transfer);
        rc = rc == 0 && transfer->file->sources != NULL ? hr_draw_begin(transfer) : rc;
    }
    if (rc < 0) {
        hr_transfer_fail(transfer);
    }
    return hr_transfer_is_running(transfer);
}
