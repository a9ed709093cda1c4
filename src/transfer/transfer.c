/* The start and end of a transfer. The moving of chunks is in execute.c. */
#include "transfer/transfer.h"

#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/pages.h"
#include "base/resources.h"
#include "storage/ring.h"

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

static int check_route(const struct hr_settings *settings)
{
    if (settings->require_gds || settings->compat_mode == HR_COMPAT_OFF) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                       "the setting %s demands cuFile, and this version has no cuFile route",
                       settings->require_gds ? "require_gds" : "compat_mode=off");
    }
    return 0;
}

static int check_and_fence(struct hr_transfer *transfer,
                           const struct hr_transfer_arguments *arguments)
{
    int rc = copy_options(arguments->options, &transfer->options);
    if (rc == 0) {
        rc = check_arguments(arguments);
    }
    if (rc == 0) {
        rc = hr_settings_resolve(transfer->options.override, &transfer->settings);
    }
    if (rc == 0) {
        rc = check_route(&transfer->settings);
    }
    if (rc == 0) {
        rc = hr_memory_identify(arguments->buffer, arguments->size, &transfer->memory);
    }
    if (rc == 0) {
        rc = hr_fence_after_stream(&transfer->fence, transfer->options.stream, &transfer->memory);
    }
    return rc;
}

int hr_transfer_accept(struct hr_transfer *transfer, const struct hr_transfer_arguments *arguments)
{
    const char *operation = hr_direction_name(arguments->direction);
    hr_file *file = arguments->file;
    if (file == NULL) {
        return hr_fail_argument("cannot %s: the file is NULL", operation);
    }
    *transfer = (struct hr_transfer){
        .direction = arguments->direction,
        .file = file,
        .extent = {&transfer->facts, arguments->offset, arguments->size, arguments->buffer},
        .started = hr_now(),
    };
    if (check_and_fence(transfer, arguments) < 0) {
        return hr_fail_during(operation, file->path);
    }
    hr_file_claim_for_process(file);
    transfer->threads = (unsigned)(transfer->settings.threads != HR_AUTO
                                       ? transfer->settings.threads
                                       : hr_min(hr_usable_cores(), MAX_AUTO_THREADS));
    transfer->job.group = &file->jobs;
    transfer->job.pool_size = transfer->threads;
    return 0;
}

static enum hr_residency residency_of_local(void *file, uint64_t offset, uint64_t length)
{
    return hr_page_cache_residency(file, offset, length);
}

static int gather_facts(struct hr_transfer *transfer)
{
    struct hr_local *local = &transfer->file->local;
    struct hr_source_facts *facts = &transfer->facts;
    *facts = (struct hr_source_facts){.residency = residency_of_local, .source = local};
    int rc = hr_local_size(local, &facts->size);
    if (transfer->direction == HR_READ && transfer->settings.cache == HR_AUTO) {
        facts->available_memory = hr_available_memory();
    }
    if (rc == 0 &&
        hr_plan_wants_direct(transfer->direction, &transfer->settings, &transfer->extent)) {
        facts->direct_alignment = hr_local_enable_direct(local, &transfer->direct_refusal);
    }
    return rc;
}

static int make_plan(struct hr_transfer *transfer)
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
    if (hr_transfer_is_running(transfer) &&
        (gather_facts(transfer) < 0 || make_plan(transfer) < 0 ||
         reserve_extension(transfer) < 0)) {
        hr_transfer_fail(transfer);
    }
    return hr_transfer_is_running(transfer);
}

/* Those that depend on how the run went. They explain direct I/O, so they need it to be tried. */
static uint32_t direct_reasons(struct hr_transfer *transfer)
{
    if (transfer->facts.direct_alignment == 0) {
        return 0;
    }
    uint32_t reasons = 0;
    if (transfer->direction == HR_READ && hr_page_cache_is_hidden(&transfer->file->local)) {
        reasons |= HR_BECAUSE(RESIDENCY_HIDDEN);
    }
    if (transfer->ring_bytes == transfer->route_bytes[HR_ROUTE_ODIRECT]) {
        return reasons;
    }
    if (transfer->settings.io_uring == HR_IO_URING_OFF) {
        return reasons | HR_BECAUSE(RING_OFF);
    }
    transfer->ring_refusal = hr_ring_refusal_since(transfer->started);
    if (transfer->ring_refusal == ENOPKG) {
        return reasons | HR_BECAUSE(RING_NOT_BUILT);
    }
    return transfer->ring_refusal != 0 ? reasons | HR_BECAUSE(RING_REFUSED) : reasons;
}

void hr_transfer_quiesce(struct hr_transfer *transfer)
{
    hr_fence_clear(&transfer->fence);
    if (transfer->staging.context != NULL && hr_arena_drain(&transfer->staging) < 0) {
        hr_transfer_fail(transfer);
    }
    transfer->reasons |= transfer->plan.reasons | direct_reasons(transfer);
    if (transfer->direct_refusal == 0) {
        transfer->direct_refusal = atomic_load(&transfer->file->local.direct_refusal);
    }
    hr_plan_free(&transfer->plan);
}

static bool settle_outcome(struct hr_transfer *transfer, enum hr_outcome outcome)
{
    enum hr_outcome running = HR_OUTCOME_RUNNING;
    return atomic_compare_exchange_strong(&transfer->outcome, &running, outcome);
}

void hr_transfer_fail(struct hr_transfer *transfer)
{
    if (settle_outcome(transfer, HR_OUTCOME_FAILED)) {
        hr_error_save(&transfer->error);
    }
}

bool hr_transfer_cancel(struct hr_transfer *transfer)
{
    settle_outcome(transfer, HR_OUTCOME_CANCELLED);
    return atomic_load(&transfer->outcome) == HR_OUTCOME_CANCELLED;
}

uint64_t hr_transfer_progress(const struct hr_transfer *transfer)
{
    uint64_t total = 0;
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        total += atomic_load(&transfer->route_bytes[route]);
    }
    return total;
}

static void fill_report(const struct hr_transfer *transfer, hr_report *report)
{
    report->nbytes = hr_transfer_progress(transfer);
    report->seconds = (double)(hr_now() - transfer->started) / (double)HR_SECOND;
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        report->routes[route] = transfer->route_bytes[route];
    }
    report->staged_bytes = transfer->staged_bytes;
    report->io_uring_bytes = transfer->ring_bytes;

    uint32_t reasons = transfer->reasons;
    const char *details[HR_REASON_COUNT] = {0};
    if (reasons & HR_BECAUSE(DIRECT_REFUSED)) {
        details[HR_REASON_DIRECT_REFUSED] = hr_errno_text(transfer->direct_refusal);
    }
    if (reasons & HR_BECAUSE(RING_REFUSED)) {
        details[HR_REASON_RING_REFUSED] = hr_errno_text(transfer->ring_refusal);
    }
    if (transfer->pin_error != CUDA_SUCCESS) {
        reasons |= HR_BECAUSE(PIN_REFUSED);
        details[HR_REASON_PIN_REFUSED] = hr_cuda_error_name(transfer->pin_error);
    }
    hr_report_set_reasons(report, reasons, details);
}

int hr_transfer_conclude(struct hr_transfer *transfer, hr_report *report)
{
    if (settle_outcome(transfer, HR_OUTCOME_SUCCEEDED)) {
        if (report != NULL) {
            fill_report(transfer, report);
        }
        return 0;
    }
    if (atomic_load(&transfer->outcome) == HR_OUTCOME_CANCELLED) {
        return hr_fail(HR_ERROR_SYSTEM, ECANCELED, "it was cancelled");
    }
    return hr_error_restore(&transfer->error);
}
