#include "transfer/gds.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/log.h"
#include "cufile/handle.h"
#include "cufile/platform.h"
#include "cufile/session.h"
#include "observe/trace.h"
#include "transfer/pack.h"

/* Some file systems send small or unaligned I/O by posix and the rest by DMA, so that proves
 * nothing. */
#define MIN_TELLING_SIZE HR_MIB

#define COMPAT_MODE_ON "the setting compat_mode is on"
#define HOST_MEMORY "the buffer is not in GPU memory"

bool hr_gds_is_demanded(const struct hr_settings *settings)
{
    return settings->require_gds || settings->compat_mode == HR_COMPAT_OFF;
}

static bool has_obstacle(const struct hr_transfer *transfer)
{
    return transfer->gds.obstacle[0] != '\0';
}

/* Ignores NULL. */
static void add_obstacle(struct hr_transfer *transfer, const char *clause)
{
    if (clause != NULL) {
        char *text = transfer->gds.obstacle;
        const char *separator = has_obstacle(transfer) ? "; " : "";
        strncat(text, separator, HR_REASON_MAX - 1 - strlen(text));
        strncat(text, clause, HR_REASON_MAX - 1 - strlen(text));
    }
}

static void add_platform_obstacle(struct hr_transfer *transfer)
{
    const struct hr_gds_platform *platform = hr_gds_platform();
    add_obstacle(transfer, platform->config_error.code < 0 ? platform->config_error.cause
                                                           : platform->obstacle);
}

static void add_file_system_obstacle(struct hr_transfer *transfer)
{
    const char *type = hr_compat_only_type_of(transfer->file->local.fd);
    if (type != NULL) {
        char clause[80];
        snprintf(clause, sizeof clause, "the file is on %s, where cuFile has no DMA", type);
        add_obstacle(transfer, clause);
    }
}

static int fail_required(const struct hr_transfer *transfer)
{
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                   "require_gds is set, but GPUDirect Storage through cuFile is ruled out: %s",
                   transfer->gds.obstacle);
}

int hr_gds_check(struct hr_transfer *transfer)
{
    if (!transfer->settings.require_gds) {
        return 0;
    }
    bool is_on_host = transfer->memory.kind != HR_MEMORY_GPU && transfer->extent.length > 0;
    add_obstacle(transfer, transfer->settings.compat_mode == HR_COMPAT_ON ? COMPAT_MODE_ON : NULL);
    add_obstacle(transfer, is_on_host ? HOST_MEMORY : NULL);
    add_obstacle(transfer,
                 transfer->file->sources != NULL ? "the file is remote or has replicas" : NULL);
    add_platform_obstacle(transfer);
    add_file_system_obstacle(transfer);
    return has_obstacle(transfer) ? fail_required(transfer) : 0;
}

/* The cheapest questions come first, and the first obstacle ends the search. */
enum hr_cufile_use hr_gds_choose(struct hr_transfer *transfer)
{
    const struct hr_settings *settings = &transfer->settings;
    bool is_demanded = hr_gds_is_demanded(settings);
    if (transfer->memory.kind != HR_MEMORY_GPU) {
        add_obstacle(transfer, is_demanded && transfer->extent.length > 0 ? HOST_MEMORY : NULL);
        return HR_CUFILE_NEVER;
    }
    if (settings->require_gds) {
        return HR_CUFILE_ALWAYS;
    }
    if (settings->compat_mode == HR_COMPAT_ON) {
        add_obstacle(transfer, COMPAT_MODE_ON);
        return HR_CUFILE_NEVER;
    }
    add_platform_obstacle(transfer);
    if (has_obstacle(transfer) && !is_demanded) {
        return HR_CUFILE_NEVER;
    }
    if (hr_plan_length(transfer->direction, &transfer->extent) < settings->gds_threshold) {
        add_obstacle(transfer, "the request is smaller than the setting gds_threshold");
        return HR_CUFILE_NEVER;
    }
    add_file_system_obstacle(transfer);
    if (is_demanded) {
        return HR_CUFILE_ALWAYS;
    }
    add_obstacle(transfer, hr_cufile_why_set_aside(transfer->file->cufile, transfer->direction));
    add_obstacle(transfer, transfer->facts.kept_because != 0 ? "the file is pinned" : NULL);
    add_obstacle(transfer, hr_order_is_queued(&transfer->order)
                               ? "a stream-ordered submit is always staged"
                               : NULL);
    return has_obstacle(transfer) ? HR_CUFILE_NEVER : HR_CUFILE_UNLESS_CACHED;
}

/* Later transfers on the file go straight to the other routes. */
static void set_aside(const struct hr_transfer *transfer, const char *cause)
{
    struct hr_cufile_handle *handle = transfer->file->cufile;
    if (handle != NULL && hr_cufile_why_set_aside(handle, transfer->direction) == NULL) {
        hr_cufile_set_aside(handle, transfer->direction, cause);
        hr_log(HR_LOG_INFO, "no more %ss of '%s' go through cuFile: %s",
               hr_direction_name(transfer->direction), transfer->path, cause);
    }
}

static int attach(struct hr_transfer *transfer)
{
    struct hr_local *local = &transfer->file->local;
    struct hr_memory *memory = &transfer->memory;
    const struct hr_settings *settings = &transfer->settings;
    int refusal;
    transfer->facts.direct_alignment = hr_local_enable_direct(local, &refusal);
    if (refusal != 0 && (settings->require_gds || settings->compat_mode != HR_COMPAT_OFF)) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "DMA needs O_DIRECT, which the file refuses (%s)",
                       hr_errno_text(refusal));
    }
    /* A plan for a buffer that does not exist yet has needed no context so far. */
    int rc = memory->context == NULL ? hr_context_of_device(memory->device, &memory->context) : 0;
    if (rc == 0) {
        rc = hr_cufile_open(memory->context);
    }
    if (rc == 0) {
        rc = hr_cufile_attach(&transfer->file->cufile, local, memory->context);
    }
    if (rc == 0) {
        hr_evidence_take(memory->context, transfer->direction, &transfer->gds.before);
    }
    return rc;
}

int hr_gds_begin(struct hr_transfer *transfer)
{
    int rc = attach(transfer);
    if (rc == 0 && transfer->direction == HR_WRITE &&
        !hr_file_choose_writer(transfer->file, HR_WRITER_CUFILE) &&
        !hr_gds_is_demanded(&transfer->settings)) {
        rc = hr_fail(HR_ERROR_ROUTE, ENOTSUP, "this handle has had stream-ordered writes");
    }
    if (rc == 0 && transfer->settings.require_gds && transfer->gds.before.obstacle != NULL) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                       "require_gds is set, but the route could not be confirmed: %s",
                       transfer->gds.before.obstacle);
    }
    if (rc == 0 || hr_last_error()->kind != HR_ERROR_ROUTE) {
        return rc;
    }
    struct hr_saved_error refusal;
    hr_error_save(&refusal);
    if (hr_gds_is_demanded(&transfer->settings)) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "the setting %s demands cuFile, but %s",
                       transfer->settings.require_gds ? "require_gds" : "compat_mode=off",
                       refusal.cause);
    }
    add_obstacle(transfer, refusal.cause);
    set_aside(transfer, refusal.cause);
    return HR_GDS_DECLINED;
}

/* A reset of the counters later in the transfer would wipe the evidence out. */
static void watch_for_posix(struct hr_transfer *transfer)
{
    struct hr_cufile_reading now;
    hr_evidence_take(transfer->memory.context, transfer->direction, &now);
    const struct hr_cufile_reading *before = &transfer->gds.before;
    if (now.all_gpus[HR_COUNTER_POSIX] != before->all_gpus[HR_COUNTER_POSIX] ||
        (transfer->gds.batch_entries > 0 &&
         now.batches[HR_COUNTER_POSIX] != before->batches[HR_COUNTER_POSIX])) {
        transfer->gds.saw_posix = true;
    }
}

int hr_gds_move(struct hr_transfer *transfer, const struct hr_chunk *chunk)
{
    if (transfer->gds.gave_up) {
        return HR_GDS_DECLINED;
    }
    struct hr_operation operation = {
        .memory = chunk->address, .offset = chunk->offset, .length = chunk->length};
    struct hr_cufile_work work = {0};
    hr_trace_push("cufile", chunk->length);
    int rc = chunk->range_count > 0
                 ? hr_pack_move_by_cufile(transfer, chunk, &work)
                 : hr_cufile_move(transfer->file->cufile, transfer->memory.context,
                                  transfer->direction, &operation, &work);
    hr_trace_pop();
    if (rc == 0) {
        transfer->gds.calls += work.calls;
        transfer->gds.call_bytes += work.call_bytes;
        transfer->gds.batch_entries += work.batch_entries;
        transfer->gds.registered_bytes += work.registered_bytes;
        transfer->gds.aligned_bytes += work.aligned_bytes;
        transfer->route_bytes[HR_ROUTE_CUFILE_UNVERIFIED] += chunk->length;
        watch_for_posix(transfer);
        return 0;
    }
    /* A fault of the disk's will show again on the other routes. These say nothing of cuFile. */
    bool is_final = rc == -ENODATA || rc == -ENOSPC || rc == -EDQUOT;
    if (is_final || hr_gds_is_demanded(&transfer->settings)) {
        return rc;
    }
    set_aside(transfer, hr_last_error()->cause);
    transfer->gds.gave_up = true;
    return HR_GDS_DECLINED;
}

static hr_reasons verdict_reasons(const struct hr_gds *gds, uint64_t bytes)
{
    if (gds->verdict.route == HR_ROUTE_CUFILE_COMPAT) {
        return HR_BECAUSE(CUFILE_POSIX);
    }
    if (gds->verdict.route != HR_ROUTE_GDS) {
        return HR_BECAUSE(CUFILE_UNVERIFIED);
    }
    return HR_BECAUSE(GDS_CONFIRMED) |
           (gds->registered_bytes == bytes ? HR_BECAUSE(REGISTERED) : HR_BECAUSE(UNREGISTERED)) |
           (gds->verdict.counts.unaligned > 0 ? HR_BECAUSE(CUFILE_UNALIGNED) : 0);
}

static bool shows_file_has_no_dma(const struct hr_gds *gds)
{
    return gds->verdict.counts.nvfs + gds->verdict.counts.p2p == 0 &&
           gds->aligned_bytes >= MIN_TELLING_SIZE;
}

int hr_gds_end(struct hr_transfer *transfer)
{
    struct hr_gds *gds = &transfer->gds;
    if (gds->gave_up) {
        add_obstacle(transfer,
                     hr_cufile_why_set_aside(transfer->file->cufile, transfer->direction));
    }
    uint64_t bytes = transfer->route_bytes[HR_ROUTE_CUFILE_UNVERIFIED];
    if (bytes == 0) {
        return 0;
    }
    struct hr_cufile_reading after;
    hr_evidence_take(transfer->memory.context, transfer->direction, &after);
    gds->verdict = hr_evidence_judge(&gds->before, &after,
                                     &(struct hr_cufile_work){.calls = gds->calls,
                                                              .call_bytes = gds->call_bytes,
                                                              .batch_entries = gds->batch_entries});
    if (gds->verdict.route == HR_ROUTE_GDS && gds->saw_posix) {
        gds->verdict.route = HR_ROUTE_CUFILE_UNVERIFIED;
        gds->verdict.doubt = "cuFile's counters were reset or switched off meanwhile";
    }
    transfer->reasons |= verdict_reasons(gds, bytes);
    if (gds->verdict.route == HR_ROUTE_GDS) {
        /* The counters outrank what was guessed of the platform. */
        if (!gds->gave_up) {
            gds->obstacle[0] = '\0';
        }
        return 0;
    }
    bool is_compat = gds->verdict.route == HR_ROUTE_CUFILE_COMPAT;
    if (is_compat && !hr_gds_is_demanded(&transfer->settings) && shows_file_has_no_dma(gds)) {
        set_aside(transfer, "cuFile staged an earlier transfer on this file in host memory");
    }
    if (!transfer->settings.require_gds) {
        return 0;
    }
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "require_gds is set, but the data moved as %s: %s",
                   hr_route_name(gds->verdict.route),
                   is_compat ? "cuFile's counters show posix operations" : gds->verdict.doubt);
}
