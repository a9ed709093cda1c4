#include "routes/cufile/cufile.h"

#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/log.h"
#include "cufile/handle.h"
#include "cufile/platform.h"
#include "cufile/session.h"
#include "observe/trace.h"
#include "routes/pack.h"

#define COMPAT_MODE_ON "the setting compat_mode is on"
#define WRITABLE_ON_FUSE                                                                           \
    "the file is open for writing on FUSE, where cuFile's own opens may lose data"
#define HOST_MEMORY "the buffer is not in GPU memory"

bool hr_gds_is_demanded(const struct hr_settings *settings)
{
    return settings->require_gds || settings->compat_mode == HR_COMPAT_OFF;
}

static bool has_obstacle(const struct hr_transfer *transfer)
{
    return transfer->gds.obstacle[0] != '\0';
}

void hr_gds_add_obstacle(struct hr_transfer *transfer, const char *clause)
{
    if (clause != NULL) {
        char *text = transfer->gds.obstacle;
        size_t used = strlen(text);
        snprintf(text + used, HR_REASON_MAX - used, "%s%s", used > 0 ? "; " : "", clause);
    }
}

/* For an obstacle that no evidence could overturn. Ignores NULL. */
static void bar(struct hr_transfer *transfer, const char *clause)
{
    transfer->gds.is_barred |= clause != NULL;
    hr_gds_add_obstacle(transfer, clause);
}

static void bar_by_file_system(struct hr_transfer *transfer, struct hr_file_system file_system)
{
    if (file_system.kind == HR_FS_COMPAT_ONLY) {
        char clause[80];
        snprintf(clause, sizeof clause, "the file is on %s, where cuFile has no DMA",
                 file_system.type);
        bar(transfer, clause);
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
    bar(transfer, transfer->settings.compat_mode == HR_COMPAT_ON ? COMPAT_MODE_ON : NULL);
    bar(transfer, is_on_host ? HOST_MEMORY : NULL);
    bar(transfer, transfer->file->sources != NULL ? "the file is remote or has replicas" : NULL);
    bar(transfer, hr_gds_platform()->ban);
    bar_by_file_system(transfer, hr_file_system_of(transfer->file->local.fd));
    return has_obstacle(transfer) ? fail_required(transfer) : 0;
}

/* What the platform lacks does not count for a mount that may do without it, or has done so. */
static const char *guess_obstacle(const struct hr_cufile_mount *mount)
{
    const struct hr_gds_platform *platform = hr_gds_platform();
    bool may_have_rdma =
        platform->has_rdma_devices && hr_mount_file_system(mount).kind == HR_FS_USER_RDMA;
    return may_have_rdma || hr_mount_has_shown_dma(mount) ? NULL : platform->lack;
}

/* Whether `auto` can tell without looking at the file that the platform keeps cuFile out. */
static const char *platform_obstacle(void)
{
    const struct hr_gds_platform *platform = hr_gds_platform();
    bool may_spare_mount = platform->has_rdma_devices || hr_cufile_is_open();
    return platform->ban != NULL || may_spare_mount ? platform->ban : platform->lack;
}

static void add_obstacles_of_auto(struct hr_transfer *transfer)
{
    const char *earlier = hr_cufile_why_set_aside(transfer->file->cufile, transfer->direction);
    hr_gds_add_obstacle(transfer,
                        earlier != NULL ? earlier : hr_mount_obstacle(&transfer->gds.use));
    if (transfer->file->local.may_be_upload) {
        bar(transfer, WRITABLE_ON_FUSE);
    } else if (transfer->facts.kept_because != 0) {
        hr_gds_add_obstacle(transfer, "the file is pinned");
    }
    hr_gds_add_obstacle(transfer, hr_order_is_queued(&transfer->order)
                                      ? "a stream-ordered submit is always staged"
                                      : NULL);
}

/* The cheapest questions come first, and the first obstacle ends the search. */
int hr_gds_choose(struct hr_transfer *transfer)
{
    const struct hr_settings *settings = &transfer->settings;
    bool is_demanded = hr_gds_is_demanded(settings);
    transfer->facts.cufile = HR_CUFILE_NEVER;
    if (transfer->memory.kind != HR_MEMORY_GPU) {
        bar(transfer, is_demanded && transfer->extent.length > 0 ? HOST_MEMORY : NULL);
        return 0;
    }
    if (!is_demanded) {
        bar(transfer, settings->compat_mode == HR_COMPAT_ON ? COMPAT_MODE_ON : platform_obstacle());
    }
    if (has_obstacle(transfer)) {
        return 0;
    }
    struct hr_cufile_mount *mount =
        hr_cufile_mount_of(&transfer->file->local, transfer->memory.device);
    if (mount == NULL) {
        return hr_fail_no_memory();
    }
    bar(transfer, hr_gds_platform()->ban);
    hr_gds_add_obstacle(transfer, guess_obstacle(mount));
    if (has_obstacle(transfer) && !is_demanded) {
        return 0;
    }
    uint64_t length = hr_plan_length(transfer->direction, &transfer->extent);
    if (length < settings->gds_threshold && !settings->require_gds) {
        bar(transfer, "the request is smaller than the setting gds_threshold");
        return 0;
    }
    /* Only the plan will show the true workload. */
    bool is_small = length < HR_MIN_LARGE_CALL && !hr_range_list_is_given(&transfer->list);
    transfer->gds.use = (struct hr_mount_use){mount, transfer->direction,
                                              is_small ? HR_SMALL_CALLS : HR_LARGE_CALLS};
    bar_by_file_system(transfer, hr_mount_file_system(mount));
    if (is_demanded) {
        transfer->facts.cufile = HR_CUFILE_ALWAYS;
        return 0;
    }
    add_obstacles_of_auto(transfer);
    transfer->facts.cufile = has_obstacle(transfer) ? HR_CUFILE_NEVER : HR_CUFILE_UNLESS_CACHED;
    return 0;
}

void hr_gds_set_aside(const struct hr_transfer *transfer, const char *cause)
{
    struct hr_cufile_handle *handle = transfer->file->cufile;
    if (handle != NULL && hr_cufile_why_set_aside(handle, transfer->direction) == NULL) {
        hr_cufile_set_aside(handle, transfer->direction, cause);
        hr_log(HR_LOG_INFO, "no more %ss of '%s' go through cuFile: %s",
               hr_direction_name(transfer->direction), transfer->path, cause);
    }
}

/* Turns a refusal into HR_GDS_DECLINED, unless cuFile is demanded. Passes any other result on. */
static int handle_refusal(struct hr_transfer *transfer, int rc)
{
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
    hr_gds_add_obstacle(transfer, refusal.cause);
    hr_gds_set_aside(transfer, refusal.cause);
    return HR_GDS_DECLINED;
}

static int open_cufile(struct hr_transfer *transfer)
{
    struct hr_memory *memory = &transfer->memory;
    const struct hr_settings *settings = &transfer->settings;
    if (transfer->file->local.may_be_upload) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, WRITABLE_ON_FUSE);
    }
    int refusal;
    transfer->facts.direct_alignment = hr_local_enable_direct(&transfer->file->local, &refusal);
    if (refusal != 0 && (settings->require_gds || settings->compat_mode != HR_COMPAT_OFF)) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "DMA needs O_DIRECT, which the file refuses (%s)",
                       hr_errno_text(refusal));
    }
    /* A plan for a buffer that does not exist yet has needed no context so far. */
    int rc = memory->context == NULL ? hr_context_of_device(memory->device, &memory->context) : 0;
    return rc < 0 ? rc : hr_cufile_open(memory->context);
}

int hr_gds_open(struct hr_transfer *transfer)
{
    int rc = handle_refusal(transfer, open_cufile(transfer));
    /* Where cuFile agrees with the guess, a write is refused before a probe changes the file. */
    if (rc == 0 && transfer->settings.require_gds && has_obstacle(transfer) &&
        !hr_cufile_lists_dma()) {
        bar(transfer, "cuFile lists no storage with DMA");
        return fail_required(transfer);
    }
    return rc;
}

int hr_gds_begin(struct hr_transfer *transfer)
{
    struct hr_gds *gds = &transfer->gds;
    hr_file *file = transfer->file;
    int rc = hr_cufile_attach(&file->cufile, &file->local, transfer->memory.context);
    gds->has_failed = rc < 0;
    if (rc == 0 && transfer->direction == HR_WRITE &&
        !hr_file_choose_writer(file, HR_WRITER_CUFILE) &&
        !hr_gds_is_demanded(&transfer->settings)) {
        rc = hr_fail(HR_ERROR_ROUTE, ENOTSUP, "this handle has had stream-ordered writes");
    }
    if (rc < 0) {
        return handle_refusal(transfer, rc);
    }
    hr_evidence_take(transfer->memory.context, transfer->direction, &gds->before);
    if (transfer->settings.require_gds && gds->before.obstacle != NULL) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                       "require_gds is set, but the route could not be confirmed: %s",
                       gds->before.obstacle);
    }
    gds->awaits_verdict = true;
    return 0;
}

struct hr_cufile_verdict hr_gds_judge(struct hr_transfer *transfer)
{
    struct hr_gds *gds = &transfer->gds;
    /* Before the reading, so that it covers all of this work while other threads add more. */
    struct hr_cufile_work work = {
        .calls = gds->calls, .call_bytes = gds->call_bytes, .batch_entries = gds->batch_entries};
    struct hr_cufile_reading now;
    hr_evidence_take(transfer->memory.context, transfer->direction, &now);
    /* A reset of the counters later in the transfer would wipe this out. */
    if (now.all_gpus[HR_COUNTER_POSIX] != gds->before.all_gpus[HR_COUNTER_POSIX] ||
        (work.batch_entries > 0 &&
         now.batches[HR_COUNTER_POSIX] != gds->before.batches[HR_COUNTER_POSIX])) {
        gds->saw_posix = true;
    }
    struct hr_cufile_verdict verdict = hr_evidence_judge(&gds->before, &now, &work);
    if (verdict.route == HR_ROUTE_GDS && gds->saw_posix) {
        verdict.route = HR_ROUTE_CUFILE_UNVERIFIED;
        verdict.doubt = "cuFile's counters were reset or switched off meanwhile";
    }
    return verdict;
}

/* A mount that had DMA may lose it, or have files without. The next probe tells which. */
static void watch_for_staging(struct hr_transfer *transfer)
{
    struct hr_gds *gds = &transfer->gds;
    bool is_large = gds->use.workload == HR_LARGE_CALLS;
    bool is_telling = !is_large || gds->call_bytes >= HR_MIN_LARGE_CALL;
    struct hr_cufile_verdict verdict = hr_gds_judge(transfer);
    if (verdict.route == HR_ROUTE_CUFILE_COMPAT && verdict.counts.nvfs + verdict.counts.p2p == 0 &&
        is_telling && !hr_gds_is_demanded(&transfer->settings) && !gds->is_probing) {
        gds->why_given_up = "cuFile staged a transfer on this file in host memory";
        if (is_large) {
            hr_gds_set_aside(transfer, gds->why_given_up);
        }
    }
}

int hr_gds_account(struct hr_transfer *transfer, int rc, uint64_t nbytes,
                   const struct hr_cufile_work *work)
{
    struct hr_gds *gds = &transfer->gds;
    if (rc == 0) {
        gds->calls += work->calls;
        gds->call_bytes += work->call_bytes;
        gds->batch_entries += work->batch_entries;
        gds->registered_bytes += work->registered_bytes;
        transfer->route_bytes[HR_ROUTE_CUFILE_UNVERIFIED] += nbytes;
        watch_for_staging(transfer);
        return 0;
    }
    /* A fault of the disk's will show again on the other routes. These say nothing of cuFile. */
    bool is_final = rc == -ENODATA || rc == -ENOSPC || rc == -EDQUOT;
    if (is_final || hr_gds_is_demanded(&transfer->settings)) {
        return rc;
    }
    hr_gds_set_aside(transfer, hr_last_error()->cause);
    gds->has_failed = true;
    gds->why_given_up = hr_cufile_why_set_aside(transfer->file->cufile, transfer->direction);
    return HR_GDS_DECLINED;
}

int hr_gds_move(struct hr_transfer *transfer, const struct hr_chunk *chunk)
{
    if (transfer->gds.why_given_up != NULL) {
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
    return hr_gds_account(transfer, rc, chunk->length, &work);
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

int hr_gds_settle(struct hr_transfer *transfer, struct hr_cufile_verdict verdict)
{
    struct hr_gds *gds = &transfer->gds;
    gds->awaits_verdict = false;
    hr_gds_add_obstacle(transfer, gds->why_given_up);
    if (gds->why_given_up != NULL) {
        hr_mount_forget_dma(&gds->use);
    }
    uint64_t bytes = transfer->route_bytes[HR_ROUTE_CUFILE_UNVERIFIED];
    if (bytes == 0) {
        return 0;
    }
    gds->verdict = verdict;
    transfer->reasons |= verdict_reasons(gds, bytes);
    if (gds->verdict.route == HR_ROUTE_GDS) {
        /* The counters outrank what was guessed of the platform, and any earlier probe. */
        if (gds->why_given_up == NULL) {
            gds->obstacle[0] = '\0';
            hr_mount_note_dma(&gds->use);
        }
        return 0;
    }
    if (!transfer->settings.require_gds) {
        return 0;
    }
    bool is_compat = gds->verdict.route == HR_ROUTE_CUFILE_COMPAT;
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                   "require_gds is set, but cuFile moved data as %s: %s%s%s",
                   hr_route_name(gds->verdict.route),
                   is_compat ? "its counters show posix operations" : gds->verdict.doubt,
                   has_obstacle(transfer) ? "; " : "", gds->obstacle);
}

int hr_gds_end(struct hr_transfer *transfer)
{
    return transfer->gds.awaits_verdict ? hr_gds_settle(transfer, hr_gds_judge(transfer)) : 0;
}
