/* The start of a transfer. Its chunks move in execute.c, and it ends in conclude.c. */
#include "transfer/transfer.h"

#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/pages.h"
#include "base/resources.h"
#include "observe/counters.h"
#include "observe/trace.h"

/* Twelve cores' copies from the page cache fill a PCIe 5 link; the rest is margin. */
#define MAX_AUTO_THREADS 16

const char *hr_direction_name(enum hr_direction direction)
{
    return direction == HR_READ ? "read" : "write";
}

int hr_report_check(const hr_report *report)
{
    if (report != NULL && report->size < sizeof *report) {
        return hr_fail_argument("the report was not started with HR_REPORT_INIT");
    }
    return 0;
}

static int copy_options(const hr_options *given, hr_options *options)
{
    if (given == NULL) {
        return 0;
    }
    if (given->size < sizeof *given) {
        return hr_fail_argument("the options were not started with HR_OPTIONS_INIT");
    }
    /* Ignoring what a later version's caller asks for could break an ordering that it relies on. */
    bool asks_more = (given->flags & ~(uint64_t)HR_STREAM_ORDERED) != 0;
    for (size_t i = sizeof *given; i < given->size && !asks_more; i++) {
        asks_more = ((const char *)given)[i] != 0;
    }
    if (asks_more) {
        return hr_fail_argument("the options ask for something that version %s lacks", HR_VERSION);
    }
    *options = *given;
    return 0;
}

static int check_arguments(const struct hr_transfer_arguments *arguments)
{
    const struct hr_local *local = &arguments->file->local;
    if (!(arguments->direction == HR_READ ? local->readable : local->writable)) {
        return hr_fail(HR_ERROR_SYSTEM, EBADF, "it is not open for %s",
                       arguments->direction == HR_READ ? "reading" : "writing");
    }
    if (arguments->buffer == NULL && arguments->size > 0) {
        return hr_fail_argument("the buffer is NULL");
    }
    if (arguments->offset > INT64_MAX || arguments->size > INT64_MAX - arguments->offset) {
        return hr_fail_argument("the offset plus the size is past the largest file offset, 2^63-1");
    }
    return 0;
}

int hr_transfer_describe(struct hr_transfer *transfer,
                         const struct hr_transfer_arguments *arguments)
{
    hr_file *file = arguments->file;
    *transfer = (struct hr_transfer){
        .direction = arguments->direction,
        .file = file,
        .path = file->path,
        .extent = {&transfer->facts, arguments->offset, arguments->size, arguments->buffer},
        .memory = {.kind = HR_MEMORY_PAGEABLE, .device = HR_DEVICE_HOST},
        .started = hr_now(),
        .first_route = HR_NO_ROUTE,
    };
    int rc = copy_options(arguments->options, &transfer->options);
    if (rc == 0) {
        rc = check_arguments(arguments);
    }
    if (rc == 0) {
        rc = hr_settings_resolve(transfer->options.override, &transfer->settings);
    }
    if (rc < 0) {
        return rc;
    }
    hr_file_claim_for_process(file);
    transfer->threads = (unsigned)(transfer->settings.threads != HR_AUTO
                                       ? transfer->settings.threads
                                       : hr_min(hr_usable_cores(), MAX_AUTO_THREADS));
    transfer->job.group = &file->jobs;
    transfer->job.pool_size = transfer->threads;
    return 0;
}

int hr_transfer_accept(struct hr_transfer *transfer, const struct hr_transfer_arguments *arguments)
{
    const char *operation = hr_direction_name(arguments->direction);
    if (arguments->file == NULL) {
        return hr_fail_argument("cannot %s: the file is NULL", operation);
    }
    int rc = hr_transfer_describe(transfer, arguments);
    if (rc == 0) {
        rc = hr_memory_identify(arguments->buffer, arguments->size, &transfer->memory);
    }
    if (rc == 0) {
        rc = hr_gds_check(transfer);
    }
    if (rc == 0) {
        rc = hr_fence_after_stream(&transfer->fence, transfer->options.stream, &transfer->memory);
    }
    if (rc < 0) {
        hr_count_error(transfer->memory.device, transfer->direction == HR_WRITE, HR_NO_ROUTE);
        return hr_fail_during(operation, transfer->path);
    }
    transfer->trace_range = hr_trace_start(operation, transfer->path, arguments->size);
    return 0;
}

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

int hr_transfer_make_plan(struct hr_transfer *transfer)
{
    bool on_gpu = transfer->memory.kind == HR_MEMORY_GPU;
    transfer->staging = (struct hr_arena_client){
        .share = &transfer->file->staging,
        .context = on_gpu ? transfer->memory.context : NULL,
        .cap = transfer->settings.staging_size,
        .slot_size = hr_arena_slot_size(transfer->settings.staging_size),
    };
    struct hr_plan_input input = {
        .direction = transfer->direction,
        .settings = &transfer->settings,
        .extents = &transfer->extent,
        .extent_count = 1,
        .on_gpu = on_gpu,
        .slot_size = transfer->staging.slot_size,
        .page_size = hr_page_size(),
        .threads = transfer->threads,
    };
    int rc = hr_plan_make(&input, &transfer->plan);
    if (hr_plan_has_pieces(&transfer->plan)) {
        hr_sharing_init(&transfer->sharing);
    }
    return rc;
}

/* Planning comes first, so that a read of cached data never loads cuFile. */
static int plan_for_cufile(struct hr_transfer *transfer)
{
    int rc = hr_transfer_make_plan(transfer);
    return rc == 0 && transfer->plan.cufile_chunk_count > 0 ? hr_gds_begin(transfer) : rc;
}

int hr_transfer_plan(struct hr_transfer *transfer)
{
    struct hr_local *local = &transfer->file->local;
    struct hr_source_facts *facts = &transfer->facts;
    *facts = (struct hr_source_facts){.residency = residency_of_local, .source = local};
    int rc = hr_local_size(local, &facts->size);
    if (rc < 0) {
        return rc;
    }
    facts->cufile = hr_gds_choose(transfer);
    rc = facts->cufile != HR_CUFILE_NEVER ? plan_for_cufile(transfer) : HR_GDS_DECLINED;
    if (rc != HR_GDS_DECLINED) {
        return rc;
    }
    hr_plan_free(&transfer->plan);
    gather_cache_facts(transfer);
    return hr_transfer_make_plan(transfer);
}

static int reserve_extension(const struct hr_transfer *transfer)
{
    uint64_t start = hr_max(transfer->extent.offset, transfer->facts.size);
    uint64_t end = transfer->extent.offset + transfer->extent.length;
    bool extends = transfer->direction == HR_WRITE && end > start;
    return extends && transfer->facts.direct_alignment != 0
               ? hr_local_reserve(&transfer->file->local, start, end - start)
               : 0;
}

bool hr_transfer_prepare(struct hr_transfer *transfer)
{
    int rc = hr_transfer_is_running(transfer) ? hr_transfer_plan(transfer) : 0;
    if (rc == 0 && transfer->plan.chunk_count > 0) {
        transfer->first_route = (int)transfer->plan.chunks[0].route;
        rc = reserve_extension(transfer);
    }
    if (rc < 0) {
        hr_transfer_fail(transfer);
    }
    return hr_transfer_is_running(transfer);
}
