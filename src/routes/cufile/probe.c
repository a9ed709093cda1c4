/* Finds out with one task whether cuFile has DMA on a mount. */
#include <sys/stat.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/pages.h"
#include "cufile/io_tally.h"
#include "cufile/session.h"
#include "routes/cufile/cufile.h"

/* A whole task of the default size, so that a probe does not change how the rest is cut. */
#define MAX_PROBE (4 * HR_MIB)
#define MAX_PROBED_RANGES 32

#define CANCEL_INTERVAL (20 * HR_MILLISECOND)

static enum hr_workload workload_of(const struct hr_chunk *chunk)
{
    if (chunk->range_count > 0) {
        return HR_BATCHES;
    }
    return chunk->length >= HR_MIN_LARGE_CALL ? HR_LARGE_CALLS : HR_SMALL_CALLS;
}

/* The workload that has most of cuFile's bytes. */
static enum hr_workload main_workload(const struct hr_plan *plan)
{
    uint64_t bytes[HR_WORKLOAD_COUNT] = {0};
    enum hr_workload largest = HR_LARGE_CALLS;
    for (size_t i = 0; i < plan->chunk_count; i++) {
        enum hr_workload workload = workload_of(&plan->chunks[i]);
        bytes[workload] += plan->chunks[i].kind == HR_BY_CUFILE ? plan->chunks[i].length : 0;
        largest = bytes[workload] > bytes[largest] ? workload : largest;
    }
    return largest;
}

static void shorten_pack(const struct hr_range *ranges, struct hr_chunk *pack)
{
    uint32_t count = 0;
    pack->length = 0;
    for (unsigned taken = 0; count < pack->range_count && taken < MAX_PROBED_RANGES; count++) {
        uint64_t length = ranges[pack->first_range + count].length;
        pack->length += (uint32_t)length;
        taken += length > 0;
    }
    pack->range_count = count;
}

/* The start of the main workload's first task. One of whole pages has the best chance of DMA. */
static struct hr_chunk choose_probe(const struct hr_gds *gds)
{
    struct hr_transfer *transfer = gds->transfer;
    struct hr_chunk probe = {0};
    for (size_t i = 0; i < transfer->plan.chunk_count; i++) {
        const struct hr_chunk *chunk = &transfer->plan.chunks[i];
        if (chunk->kind != HR_BY_CUFILE || workload_of(chunk) != gds->choice.use.workload) {
            continue;
        }
        bool is_ideal =
            chunk->range_count > 0 || (chunk->offset | chunk->length) % hr_page_size() == 0;
        probe = is_ideal || probe.length == 0 ? *chunk : probe;
        if (is_ideal) {
            break;
        }
    }
    if (probe.range_count > 0) {
        shorten_pack(transfer->extents->items, &probe);
    } else if (probe.length > MAX_PROBE) {
        probe.length = (uint32_t)(MAX_PROBE - (probe.offset % hr_page_size()));
    }
    return probe;
}

/* The kernel's tally misses the asynchronous I/O with which a batch may be staged. */
static int move_ranges_singly(struct hr_gds *gds, const struct hr_chunk *pack)
{
    struct hr_transfer *transfer = gds->transfer;
    const struct hr_range *first = &transfer->extents->items[pack->first_range];
    struct hr_cufile_work work = {0};
    int rc = 0;
    for (const struct hr_range *range = first; rc == 0 && range < first + pack->range_count;
         range++) {
        struct hr_operation operation = {.memory = pack->address + range->position,
                                         .offset = range->offset,
                                         .length = range->length};
        rc = hr_cufile_move(transfer->source->file->cufile, transfer->extents->memory.context,
                            transfer->call->direction, &operation, &work);
    }
    return hr_gds_account(gds, rc, pack->length, &work);
}

static int leave_out_of_plans(struct hr_gds *gds, const struct hr_chunk *probe)
{
    struct hr_extents *extents = gds->transfer->extents;
    gds->has_probed = true;
    for (size_t i = 0; i < probe->range_count; i++) {
        extents->items[probe->first_range + i].length = 0;
    }
    return probe->range_count > 0
               ? 0
               : hr_extents_remove(extents, gds->transfer->source, probe->first_range,
                                   (struct hr_range){probe->offset, probe->length, 0});
}

static bool has_holes(const struct hr_local *file)
{
    struct stat status;
    return fstat(file->fd, &status) == 0 && status.st_blocks * 512 < status.st_size;
}

struct findings {
    struct hr_cufile_verdict verdict;
    enum hr_answer was_tallied; /* whether the bytes went through read or write calls */
};

static enum hr_answer shows_dma(const struct hr_gds *gds, const struct findings *findings)
{
    hr_route route = findings->verdict.route;
    if (route != HR_ROUTE_CUFILE_UNVERIFIED) {
        return route == HR_ROUTE_GDS ? HR_ANSWER_YES : HR_ANSWER_NO;
    }
    /* Dynamic routing and holes keep the verdict from gds, but are no reason to leave cuFile. */
    const hr_cufile_counts *counts = &findings->verdict.counts;
    if (counts->n > 0 && counts->posix == 0 && counts->nvfs + counts->p2p >= counts->n) {
        return HR_ANSWER_YES;
    }
    if (findings->was_tallied == HR_ANSWER_UNKNOWN || gds->batch_entries > 0) {
        return HR_ANSWER_UNKNOWN;
    }
    /* P2PDMA makes such calls too. Where cuFile may not stage, that is what they are. */
    bool is_p2pdma = hr_wants_p2pdma(&hr_gds_platform()->config) && !hr_cufile_may_stage();
    return findings->was_tallied == HR_ANSWER_NO || is_p2pdma ? HR_ANSWER_YES : HR_ANSWER_NO;
}

/* Tells the mount what the probe found. Returns why cuFile is no use to this run, or NULL. */
static const char *learn(struct hr_gds *gds, const struct findings *findings)
{
    struct hr_transfer *transfer = gds->transfer;
    const struct hr_mount_use *use = &gds->choice.use;
    enum hr_answer has_dma = shows_dma(gds, findings);
    if (has_dma == HR_ANSWER_YES) {
        hr_mount_note_dma(use);
        return NULL;
    }
    const char *cause = findings->verdict.route == HR_ROUTE_CUFILE_COMPAT
                            ? "cuFile staged a probe of this mount in host memory"
                            : "a probe of this mount gave no evidence of DMA";
    if (has_dma == HR_ANSWER_UNKNOWN) {
        hr_mount_note_doubt(use, findings->verdict.doubt);
    } else if (transfer->call->direction == HR_READ && has_holes(&transfer->source->file->local)) {
        /* cuFile may stage a sparse file on a mount that has DMA. */
        cause = "a probe of this sparse file showed no DMA";
        hr_gds_set_aside(transfer, cause);
        hr_mount_note_doubt(use, "the file was sparse");
    } else {
        hr_mount_note_no_dma(use, cause);
        hr_log(HR_LOG_INFO, "no more %ss like that of '%s' go through cuFile: %s",
               hr_direction_name(transfer->call->direction), transfer->source->file->path, cause);
    }
    return cause;
}

/* Returns as hr_gds_move. */
static int run(struct hr_gds *gds, const struct hr_chunk *probe, struct findings *findings)
{
    bool has_counters = gds->before.obstacle == NULL;
    struct hr_io_tally tally = hr_io_tally_take(gds->transfer->call->direction);
    gds->is_probing = true;
    int rc = probe->range_count > 0 && !has_counters ? move_ranges_singly(gds, probe)
                                                     : hr_gds_move(gds, probe);
    gds->is_probing = false;
    findings->was_tallied =
        hr_io_tally_includes(&tally, gds->transfer->call->direction, probe->length);
    findings->verdict = hr_gds_judge(gds);
    return rc;
}

static int run_in_place(struct hr_gds *gds, const struct hr_chunk *probe, struct findings *findings)
{
    /* A full disk is better found before any byte has changed, but require_gds may yet fail. */
    int rc = gds->transfer->call->settings.require_gds ? 0 : hr_transfer_reserve(gds->transfer);
    rc = rc < 0 ? rc : run(gds, probe, findings);
    return rc == 0 ? leave_out_of_plans(gds, probe) : rc;
}

#define NO_SCRATCH (HR_DECLINED + 1)

/* An explanation must leave the caller's buffer alone. */
static int run_in_scratch(struct hr_gds *gds, struct hr_chunk *probe, struct findings *findings)
{
    struct hr_cufile_scope scope;
    int rc = hr_cufile_enter(gds->transfer->extents->memory.context, &scope);
    if (rc < 0) {
        return rc;
    }
    CUdeviceptr scratch;
    rc = hr_cuda.cuMemAlloc(&scratch, probe->length) == CUDA_SUCCESS ? 0 : NO_SCRATCH;
    if (rc == 0) {
        probe->address = (char *)(uintptr_t)scratch;
        rc = run(gds, probe, findings);
        hr_cuda.cuMemFree(scratch);
    }
    hr_cufile_leave(&scope);
    return rc;
}

static int probe_mount(struct hr_gds *gds)
{
    struct hr_chunk probe = choose_probe(gds);
    struct findings findings = {0};
    int rc = gds->transfer->is_explained ? run_in_scratch(gds, &probe, &findings)
                                         : run_in_place(gds, &probe, &findings);
    if (rc < 0 || rc == NO_SCRATCH) {
        return rc < 0 ? rc : 0;
    }
    const char *cause = rc == 0 ? learn(gds, &findings) : NULL;
    if (rc == 0 && cause == NULL) {
        gds->choice.obstacle[0] = '\0';
        return 0;
    }
    /* Now, before other calls can blur the verdict. */
    rc = hr_gds_settle(gds, findings.verdict);
    hr_gds_add_obstacle(&gds->choice, cause);
    return rc < 0 || hr_cufile_is_demanded(&gds->transfer->call->settings) ? rc : HR_DECLINED;
}

/* compat_mode=off stays in cuFile whatever a probe shows, so only its explanation needs one. */
static int start_as_demanded(struct hr_gds *gds)
{
    int rc = hr_gds_open(gds);
    rc = rc == 0 ? hr_gds_attach(gds) : rc;
    bool wants_probe = gds->transfer->call->settings.require_gds ||
                       (gds->transfer->is_explained && !gds->choice.is_barred);
    return rc == 0 && wants_probe && !hr_mount_has_dma(&gds->choice.use) ? probe_mount(gds) : rc;
}

static int take_turn(struct hr_gds *gds)
{
    const struct hr_mount_use *use = &gds->choice.use;
    int rc = hr_gds_attach(gds);
    rc = rc == 0 ? probe_mount(gds) : rc;
    if (gds->has_failed) {
        hr_mount_note_doubt(use, gds->choice.obstacle);
    }
    hr_mount_end_probe(use);
    return rc;
}

static int decline(struct hr_gds *gds, const char *cause)
{
    hr_gds_add_obstacle(&gds->choice, cause);
    return HR_DECLINED;
}

int hr_gds_start(struct hr_gds *gds)
{
    struct hr_transfer *transfer = gds->transfer;
    struct hr_mount_use *use = &gds->choice.use;
    use->workload = main_workload(&transfer->plan);
    if (hr_cufile_is_demanded(&transfer->call->settings)) {
        return start_as_demanded(gds);
    }
    int rc = hr_mount_obstacle(use) == NULL ? hr_gds_open(gds) : 0;
    if (rc != 0) {
        return rc;
    }
    enum hr_probe_turn turn;
    do {
        turn = hr_mount_await_probe(use, hr_now() + CANCEL_INTERVAL);
    } while (turn == HR_PROBE_PENDING && hr_transfer_is_running(transfer));
    if (turn == HR_PROBE_GRANTED) {
        return take_turn(gds);
    }
    if (turn != HR_PROBE_NEEDLESS) {
        return decline(gds, "another transfer's probe of this mount has not ended");
    }
    const char *obstacle = hr_mount_obstacle(use);
    return obstacle != NULL ? decline(gds, obstacle) : hr_gds_attach(gds);
}
