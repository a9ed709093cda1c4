#include "routes/cufile/cufile.h"

#include "base/log.h"
#include "cufile/session.h"
#include "observe/trace.h"
#include "routes/local.h"
#include "routes/pack.h"

void hr_gds_set_aside(const struct hr_transfer *transfer, const char *cause)
{
    struct hr_cufile_handle *handle = transfer->source->file->cufile;
    if (handle != NULL && hr_cufile_why_set_aside(handle, transfer->call->direction) == NULL) {
        hr_cufile_set_aside(handle, transfer->call->direction, cause);
        hr_log(HR_LOG_INFO, "no more %ss of '%s' go through cuFile: %s",
               hr_direction_name(transfer->call->direction), transfer->source->file->path, cause);
    }
}

/* Turns a refusal into HR_DECLINED, unless cuFile is demanded. Passes any other result on. */
static int handle_refusal(struct hr_gds *gds, int rc)
{
    struct hr_transfer *transfer = gds->transfer;
    if (rc == 0 || hr_last_error()->kind != HR_ERROR_ROUTE) {
        return rc;
    }
    struct hr_saved_error refusal;
    hr_error_save(&refusal);
    if (hr_cufile_is_demanded(&transfer->call->settings)) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "the setting %s demands cuFile, but %s",
                       transfer->call->settings.require_gds ? "require_gds" : "compat_mode=off",
                       refusal.cause);
    }
    hr_gds_add_obstacle(&gds->choice, refusal.cause);
    hr_gds_set_aside(transfer, refusal.cause);
    return HR_DECLINED;
}

static int open_cufile(struct hr_gds *gds)
{
    struct hr_transfer *transfer = gds->transfer;
    struct hr_memory *memory = &transfer->extents->memory;
    const struct hr_settings *settings = &transfer->call->settings;
    if (transfer->source->file->local.may_be_upload) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, HR_WRITABLE_ON_FUSE);
    }
    int refusal;
    transfer->source->facts.direct_alignment =
        hr_local_enable_direct(&transfer->source->file->local, &refusal);
    if (refusal != 0 && (settings->require_gds || settings->compat_mode != HR_COMPAT_OFF)) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP, "DMA needs O_DIRECT, which the file refuses (%s)",
                       hr_errno_text(refusal));
    }
    /* A plan for a buffer that does not exist yet has needed no context so far. */
    int rc = memory->context == NULL ? hr_context_of_device(memory->device, &memory->context) : 0;
    return rc < 0 ? rc : hr_cufile_open(memory->context);
}

int hr_gds_open(struct hr_gds *gds)
{
    int rc = handle_refusal(gds, open_cufile(gds));
    /* Where cuFile agrees with the guess, a write is refused before a probe changes the file. */
    if (rc == 0 && gds->transfer->call->settings.require_gds && hr_gds_has_obstacle(&gds->choice) &&
        !hr_cufile_lists_dma()) {
        hr_gds_add_obstacle(&gds->choice, "cuFile lists no storage with DMA");
        return hr_gds_fail_required(&gds->choice);
    }
    return rc;
}

int hr_gds_attach(struct hr_gds *gds)
{
    struct hr_transfer *transfer = gds->transfer;
    hr_file *file = transfer->source->file;
    int rc = hr_cufile_attach(&file->cufile, &file->local, transfer->extents->memory.context);
    gds->has_failed = rc < 0;
    if (rc == 0 && transfer->call->direction == HR_WRITE &&
        !hr_file_choose_writer(file, HR_WRITER_CUFILE) &&
        !hr_cufile_is_demanded(&transfer->call->settings)) {
        rc = hr_fail(HR_ERROR_ROUTE, ENOTSUP, "this handle has had stream-ordered writes");
    }
    if (rc < 0) {
        return handle_refusal(gds, rc);
    }
    hr_evidence_take(transfer->extents->memory.context, transfer->call->direction, &gds->before);
    if (transfer->call->settings.require_gds && gds->before.obstacle != NULL) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                       "require_gds is set, but the route could not be confirmed: %s",
                       gds->before.obstacle);
    }
    gds->awaits_verdict = true;
    return 0;
}

struct hr_cufile_verdict hr_gds_judge(struct hr_gds *gds)
{
    /* Before the reading, so that it covers all of this work while other threads add more. */
    struct hr_cufile_work work = {
        .calls = gds->calls, .call_bytes = gds->call_bytes, .batch_entries = gds->batch_entries};
    struct hr_cufile_reading now;
    hr_evidence_take(gds->transfer->extents->memory.context, gds->transfer->call->direction, &now);
    /* A reset of the counters later in the run would wipe this out. */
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
static void watch_for_staging(struct hr_gds *gds)
{
    bool is_large = gds->choice.use.workload == HR_LARGE_CALLS;
    bool is_telling = !is_large || gds->call_bytes >= HR_MIN_LARGE_CALL;
    struct hr_cufile_verdict verdict = hr_gds_judge(gds);
    if (verdict.route == HR_ROUTE_CUFILE_COMPAT && verdict.counts.nvfs + verdict.counts.p2p == 0 &&
        is_telling && !hr_cufile_is_demanded(&gds->transfer->call->settings) && !gds->is_probing) {
        gds->why_given_up = "cuFile staged a transfer on this file in host memory";
        if (is_large) {
            hr_gds_set_aside(gds->transfer, gds->why_given_up);
        }
    }
}

int hr_gds_account(struct hr_gds *gds, int rc, uint64_t nbytes, const struct hr_cufile_work *work)
{
    struct hr_transfer *transfer = gds->transfer;
    if (rc == 0) {
        gds->calls += work->calls;
        gds->call_bytes += work->call_bytes;
        gds->batch_entries += work->batch_entries;
        gds->registered_bytes += work->registered_bytes;
        gds->nbytes += nbytes;
        transfer->call->tally.nbytes += nbytes;
        watch_for_staging(gds);
        return 0;
    }
    /* A fault of the disk's will show again on the other routes. These say nothing of cuFile. */
    bool is_final = rc == -ENODATA || rc == -ENOSPC || rc == -EDQUOT;
    if (is_final || hr_cufile_is_demanded(&transfer->call->settings)) {
        return rc;
    }
    hr_gds_set_aside(transfer, hr_last_error()->cause);
    gds->has_failed = true;
    gds->why_given_up =
        hr_cufile_why_set_aside(transfer->source->file->cufile, transfer->call->direction);
    return HR_DECLINED;
}

int hr_gds_move(struct hr_gds *gds, const struct hr_chunk *chunk)
{
    struct hr_transfer *transfer = gds->transfer;
    if (gds->why_given_up != NULL) {
        return HR_DECLINED;
    }
    struct hr_operation operation = {
        .memory = chunk->address, .offset = chunk->offset, .length = chunk->length};
    struct hr_cufile_work work = {0};
    hr_trace_push("cufile", chunk->length);
    int rc = chunk->range_count > 0
                 ? hr_pack_move_by_cufile(transfer, chunk, &work)
                 : hr_cufile_move(transfer->source->file->cufile, transfer->extents->memory.context,
                                  transfer->call->direction, &operation, &work);
    hr_trace_pop();
    return hr_gds_account(gds, rc, chunk->length, &work);
}

static hr_reasons verdict_reasons(const struct hr_gds *gds, const struct hr_cufile_verdict *verdict)
{
    if (verdict->route == HR_ROUTE_CUFILE_COMPAT) {
        return HR_BECAUSE(CUFILE_POSIX);
    }
    return HR_BECAUSE(GDS_CONFIRMED) |
           (gds->registered_bytes == gds->nbytes ? HR_BECAUSE(REGISTERED)
                                                 : HR_BECAUSE(UNREGISTERED)) |
           (verdict->counts.unaligned > 0 ? HR_BECAUSE(CUFILE_UNALIGNED) : 0);
}

int hr_gds_settle(struct hr_gds *gds, struct hr_cufile_verdict verdict)
{
    struct hr_transfer *transfer = gds->transfer;
    gds->awaits_verdict = false;
    hr_gds_add_obstacle(&gds->choice, gds->why_given_up);
    if (gds->why_given_up != NULL) {
        hr_mount_forget_dma(&gds->choice.use);
    }
    if (gds->nbytes == 0) {
        return 0;
    }
    struct hr_tally *tally = &transfer->call->tally;
    tally->routes[verdict.route] += gds->nbytes;
    hr_cufile_counts_add(&tally->cufile, &verdict.counts);
    if (verdict.route == HR_ROUTE_CUFILE_UNVERIFIED) {
        hr_tally_note(tally, HR_REASON_CUFILE_UNVERIFIED, verdict.doubt);
    } else {
        hr_cufile_counts_add(verdict.route == HR_ROUTE_GDS ? &tally->cufile_dma
                                                           : &tally->cufile_staged,
                             &verdict.counts);
        tally->reasons |= verdict_reasons(gds, &verdict);
    }
    if (transfer->error_route == HR_ROUTE_CUFILE_UNVERIFIED) {
        transfer->error_route = (int)verdict.route;
    }
    if (verdict.route == HR_ROUTE_GDS) {
        /* The counters outrank what was guessed of the platform, and any earlier probe. */
        if (gds->why_given_up == NULL) {
            gds->choice.obstacle[0] = '\0';
            hr_mount_note_dma(&gds->choice.use);
        }
        return 0;
    }
    if (!transfer->call->settings.require_gds) {
        return 0;
    }
    bool is_compat = verdict.route == HR_ROUTE_CUFILE_COMPAT;
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                   "require_gds is set, but cuFile moved data as %s: %s%s%s",
                   hr_route_name(verdict.route),
                   is_compat ? "its counters show posix operations" : verdict.doubt,
                   hr_gds_has_obstacle(&gds->choice) ? "; " : "", gds->choice.obstacle);
}

hr_route hr_gds_predict(const struct hr_transfer *transfer, bool is_registered)
{
    const struct hr_gds *gds = transfer->states[HR_BY_CUFILE];
    struct hr_tally *tally = &transfer->call->tally;
    bool has_obstacle = hr_gds_has_obstacle(&gds->choice);
    if (!has_obstacle) {
        tally->reasons |= is_registered ? HR_BECAUSE(REGISTERED) : HR_BECAUSE(UNREGISTERED);
    }
    if (gds->before.obstacle != NULL) {
        hr_tally_note(tally, HR_REASON_CUFILE_UNVERIFIED, gds->before.obstacle);
        return HR_ROUTE_CUFILE_UNVERIFIED;
    }
    tally->reasons |= HR_BECAUSE(ONLY_EXPECTED);
    return has_obstacle ? HR_ROUTE_CUFILE_COMPAT : HR_ROUTE_GDS;
}

static void note_obstacle(const struct hr_transfer *transfer, const struct hr_gds_choice *choice)
{
    if (hr_gds_has_obstacle(choice)) {
        hr_tally_note(&transfer->call->tally, HR_REASON_GDS_RULED_OUT, choice->obstacle);
    }
}

/* It leaves cuFile to be loaded by begin, so that a read of cached data never loads it. */
static int survey(struct hr_transfer *transfer, struct hr_source *source)
{
    struct hr_gds_choice choice;
    if (source->total == 0) {
        return 0;
    }
    int rc = hr_gds_choose(transfer, source, &choice);
    source->facts.cufile = choice.cufile;
    if (choice.cufile == HR_CUFILE_NEVER) {
        note_obstacle(transfer, &choice);
    }
    return rc;
}

/* It chooses again, since an earlier source of the list may have shown what the mount can do. */
static int begin(struct hr_transfer *transfer)
{
    if (transfer->plan.chunks_of[HR_BY_CUFILE] == 0) {
        return 0;
    }
    struct hr_gds *gds = transfer->states[HR_BY_CUFILE] = calloc(1, sizeof *gds);
    if (gds == NULL) {
        return hr_fail_no_memory();
    }
    gds->transfer = transfer;
    int rc = hr_gds_choose(transfer, transfer->source, &gds->choice);
    if (rc == 0) {
        rc = gds->choice.cufile != HR_CUFILE_NEVER ? hr_gds_start(gds) : HR_DECLINED;
    }
    if (rc == HR_DECLINED) {
        transfer->source->facts.cufile = HR_CUFILE_NEVER;
    } else if (rc == 0 && gds->has_probed) {
        transfer->call->tally.reasons |= transfer->plan.reasons;
        rc = hr_transfer_plan(transfer);
    }
    return rc;
}

static int move(struct hr_transfer *transfer, const struct hr_chunk_batch *batch)
{
    int rc = hr_gds_move(transfer->states[HR_BY_CUFILE], batch->chunks[0]);
    return rc == HR_DECLINED ? hr_local_stage(transfer, batch->chunks[0]) : rc;
}

static int end(struct hr_transfer *transfer)
{
    struct hr_gds *gds = transfer->states[HR_BY_CUFILE];
    if (gds == NULL) {
        return 0;
    }
    int rc =
        gds->awaits_verdict && !transfer->is_explained ? hr_gds_settle(gds, hr_gds_judge(gds)) : 0;
    note_obstacle(transfer, &gds->choice);
    free(gds);
    return rc;
}

const struct hr_route_hooks hr_cufile_route = {
    .check = hr_gds_check, .survey = survey, .begin = begin, .move = move, .end = end};
