/* The end of a transfer: its outcome, its report, and its entry in the counters and the log. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/sized.h"
#include "engine/transfer.h"
#include "headrace/remote.h"
#include "observe/counters.h"
#include "observe/trace.h"
#include "staging/surplus.h"
#include "storage/ring.h"

/* Those that depend on how the run went. They explain direct I/O, so they need it to be tried. */
static hr_reasons direct_reasons(struct hr_transfer *transfer)
{
    if (transfer->facts.direct_alignment == 0) {
        return 0;
    }
    hr_reasons reasons = 0;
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
        return reasons | HR_BECAUSE(RING_MISSING);
    }
    return transfer->ring_refusal != 0 ? reasons | HR_BECAUSE(RING_REFUSED) : reasons;
}

void hr_transfer_collect_reasons(struct hr_transfer *transfer)
{
    bool explains_gds = transfer->gds.obstacle[0] != '\0' &&
                        (transfer->plan.chunk_count > 0 || transfer->gds.probed.length > 0);
    transfer->reasons |=
        transfer->plan.reasons | direct_reasons(transfer) |
        (explains_gds ? HR_BECAUSE(GDS_RULED_OUT) : 0) |
        (transfer->resident.obstacle[0] != '\0' ? HR_BECAUSE(RESIDENT_REFUSED) : 0) |
        (transfer->kernel_obstacle != NULL ? HR_BECAUSE(NO_KERNELS) : 0) |
        (transfer->order.obstacle != NULL ? HR_BECAUSE(ORDER_BLOCKED) : 0);
    if (transfer->direct_refusal == 0) {
        transfer->direct_refusal = atomic_load(&transfer->file->local.direct_refusal);
    }
}

void hr_transfer_quiesce(struct hr_transfer *transfer)
{
    hr_fence_clear(&transfer->fence);
    if (transfer->drawn.run != NULL) {
        hr_draw_end(transfer);
        if (hr_draw_confirm(transfer) < 0) {
            hr_transfer_fail(transfer);
        }
    }
    if (transfer->staging.context != NULL && hr_arena_drain(&transfer->staging) < 0) {
        hr_transfer_fail(transfer);
    }
    if (transfer->facts.resident != HR_RESIDENT_NEVER && hr_resident_end(transfer) < 0) {
        hr_transfer_fail(transfer);
    }
    if (hr_gds_end(transfer) < 0) {
        hr_transfer_fail(transfer);
    }
    hr_surplus_free(transfer->settings.staging_size);
    hr_mapping_close(&transfer->mapping);
    hr_transfer_collect_reasons(transfer);
    hr_plan_free(&transfer->plan);
    hr_range_list_free(&transfer->list);
}

bool hr_transfer_fail(struct hr_transfer *transfer)
{
    bool is_first = hr_outcome_settle(&transfer->outcome, HR_OUTCOME_FAILED);
    if (is_first) {
        hr_error_save(&transfer->error);
    }
    return is_first;
}

bool hr_transfer_cancel(struct hr_transfer *transfer)
{
    return hr_outcome_cancel(&transfer->outcome);
}

uint64_t hr_transfer_progress(const struct hr_transfer *transfer)
{
    uint64_t total = 0;
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        total += atomic_load(&transfer->route_bytes[route]);
    }
    return total;
}

void hr_transfer_tell_outcome(struct hr_transfer *transfer)
{
    hr_options *options = &transfer->options;
    if (options->on_outcome == NULL) {
        return;
    }
    int status = 0;
    if (transfer->outcome == HR_OUTCOME_CANCELLED) {
        status = hr_fail_cancelled();
    } else if (transfer->outcome == HR_OUTCOME_FAILED) {
        status = hr_error_restore(&transfer->error);
    }
    if (status < 0) {
        (void)hr_fail_during(hr_direction_name(transfer->direction), transfer->path);
    }
    options->on_outcome(options->user_data, status, hr_transfer_progress(transfer));
    options->on_outcome = NULL;
}

size_t hr_transfer_write_reasons(const struct hr_transfer *transfer,
                                 char sentences[HR_MAX_REASONS][HR_REASON_MAX])
{
    hr_reasons reasons = transfer->reasons;
    char counts_text[128];
    const char *details[HR_REASON_COUNT] = {
        [HR_REASON_REPLICA_DROPPED] = transfer->drawn.trouble,
        [HR_REASON_CACHE_REFUSED] = transfer->drawn.trouble,
        [HR_REASON_GDS_CONFIRMED] = counts_text,
        [HR_REASON_CUFILE_POSIX] = counts_text,
        [HR_REASON_CUFILE_UNVERIFIED] = transfer->gds.verdict.doubt,
        [HR_REASON_GDS_RULED_OUT] = transfer->gds.obstacle,
        [HR_REASON_RESIDENT_REFUSED] = transfer->resident.obstacle,
        [HR_REASON_NO_KERNELS] = transfer->kernel_obstacle,
        [HR_REASON_ORDER_BLOCKED] = transfer->order.obstacle,
    };
    if (reasons & (HR_BECAUSE(GDS_CONFIRMED) | HR_BECAUSE(CUFILE_POSIX))) {
        const hr_cufile_counts *counts = &transfer->gds.verdict.counts;
        snprintf(counts_text, sizeof counts_text,
                 "n=%" PRIu64 ", posix=%" PRIu64 ", nvfs=%" PRIu64 ", p2p=%" PRIu64, counts->n,
                 counts->posix, counts->nvfs, counts->p2p);
    }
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
    return hr_write_reasons(reasons, details, sentences);
}

/* cuFile's bytes are kept as unverified throughout, so that progress never sees them move. */
int hr_transfer_final_route(const struct hr_transfer *transfer, int route)
{
    bool has_verdict = route == HR_ROUTE_CUFILE_UNVERIFIED && transfer->files == NULL &&
                       transfer->facts.drawn_because == 0 && transfer->route_bytes[route] > 0;
    return has_verdict ? (int)transfer->gds.verdict.route : route;
}

static void fill_report(const struct hr_transfer *transfer, uint64_t elapsed, hr_report *report)
{
    report->nbytes = hr_transfer_progress(transfer);
    report->seconds = (double)elapsed / (double)HR_SECOND;
    memset(report->routes, 0, sizeof report->routes);
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        report->routes[hr_transfer_final_route(transfer, route)] += transfer->route_bytes[route];
    }
    report->staged_bytes = transfer->staged_bytes;
    report->io_uring_bytes = transfer->ring_bytes;
    report->cufile = transfer->gds.verdict.counts;
    report->requests = transfer->drawn.requests;
    report->retries = transfer->drawn.retries;
    report->replica_count = transfer->drawn.replica_count;
    memcpy(report->replicas, transfer->drawn.replicas, sizeof report->replicas);
    report->reason_count = hr_transfer_write_reasons(transfer, report->reasons);
}

static void record_success(const struct hr_transfer *transfer, uint64_t elapsed)
{
    int device = transfer->memory.device;
    bool is_write = transfer->direction == HR_WRITE;
    if (hr_transfer_progress(transfer) == 0) {
        hr_count_success(device, is_write, HR_NO_ROUTE, 0, elapsed);
    }
    for (int planned = 0; planned < HR_MAX_ROUTES; planned++) {
        uint64_t nbytes = transfer->route_bytes[planned];
        if (nbytes == 0) {
            continue;
        }
        int route = hr_transfer_final_route(transfer, planned);
        hr_count_success(device, is_write, route, nbytes, elapsed);
        if (hr_log_wants(HR_LOG_DEBUG)) {
            hr_log(HR_LOG_DEBUG, "%s '%s': %" PRIu64 " bytes by %s in %.6f s",
                   hr_direction_name(transfer->direction), transfer->path, nbytes,
                   hr_route_name(route), (double)elapsed / (double)HR_SECOND);
        }
    }
}

int hr_transfer_conclude(struct hr_transfer *transfer, hr_report *report)
{
    hr_trace_end(transfer->trace_range);
    if (hr_outcome_settle(&transfer->outcome, HR_OUTCOME_SUCCEEDED)) {
        uint64_t elapsed = hr_now() - transfer->started;
        record_success(transfer, elapsed);
        /* In place where it fits: a copy would show in the time of a small read. */
        if (report != NULL && report->size >= sizeof *report) {
            fill_report(transfer, elapsed, report);
        } else if (report != NULL) {
            hr_report whole = HR_REPORT_INIT;
            fill_report(transfer, elapsed, &whole);
            hr_sized_write(&hr_sized_report, &whole, report);
        }
        return 0;
    }
    if (atomic_load(&transfer->outcome) == HR_OUTCOME_CANCELLED) {
        return hr_fail_cancelled();
    }
    hr_count_error(transfer->memory.device, transfer->direction == HR_WRITE,
                   hr_transfer_final_route(transfer, transfer->first_route));
    char name[HR_REASON_MAX];
    hr_redact(transfer->path, name, sizeof name);
    hr_log(HR_LOG_DEBUG, "cannot %s '%s': %s", hr_direction_name(transfer->direction), name,
           transfer->error.cause);
    return hr_error_restore(&transfer->error);
}
