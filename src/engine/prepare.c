/* The start of a run: the routes survey its sources, the planner cuts them, the routes begin. */
#include "engine/run.h"
#include "engine/step.h"
#include "headrace/stats.h"

int hr_run_init(struct hr_run *run, struct hr_call *call, struct hr_extents *extents)
{
    hr_file *file = extents->sources->file;
    const struct hr_memory *memory = &extents->memory;
    unsigned threads = hr_settings_threads(&call->settings);
    bool has_mirrors = file->mirrors != NULL;
    /* The whole list gets its first file's share of the workers and of the staging memory. */
    *run = (struct hr_run){
        .transfer = {
            .call = call,
            .extents = extents,
            .staging = hr_staging_client(&file->staging,
                                         memory->kind == HR_MEMORY_GPU ? memory->context : NULL,
                                         &call->settings),
            .run_part = hr_step_run_part,
            .threads = threads,
            .pool_size = has_mirrors ? (unsigned)hr_max(threads, HR_WAITING_WORKERS) : threads,
            .waits = has_mirrors,
            .error_route = HR_NO_ROUTE,
            .source = extents->sources}};
    run->job = (struct hr_job){
        .group = &file->jobs, .pool_size = run->transfer.pool_size, .waits = has_mirrors};
    int rc = 0;
    for (int kind = 0; rc == 0 && kind < HR_ROUTE_KIND_COUNT; kind++) {
        rc = hr_routes[kind]->check != NULL ? hr_routes[kind]->check(&run->transfer) : 0;
    }
    return rc;
}

static enum hr_residency residency_in_page_cache(void *file, uint64_t offset, uint64_t length)
{
    return hr_page_cache_residency(file, offset, length);
}

static hr_reasons reason_to_keep(const struct hr_transfer *transfer, const hr_file *file)
{
    if (file->local.may_be_upload) {
        return HR_BECAUSE(KEPT_FOR_MOUNT);
    }
    if (file->pin_count > 0 && transfer->call->direction == HR_WRITE) {
        return HR_BECAUSE(KEPT_FOR_PIN);
    }
    /* O_DIRECT may need a slot, and getting one may call CUDA. */
    return transfer->slot_ring != NULL && !hr_transfer_is_on_gpu(transfer)
               ? HR_BECAUSE(KEPT_FOR_ORDER)
               : 0;
}

/* The facts that belong to no one route. A list of files has no file of its own to measure. */
static int measure(const struct hr_transfer *transfer, struct hr_source *source)
{
    hr_file *file = source->file;
    uint64_t size = 0;
    int rc = 0;
    if (transfer->extents->files == NULL) {
        bool is_bounded = file->mirrors == NULL && transfer->call->direction == HR_READ &&
                          !hr_extents_are_on_gpu(transfer->extents);
        rc = is_bounded ? hr_local_size_for_read(&file->local, source->end, &size)
                        : hr_file_measure(file, &size);
    }
    source->facts = (struct hr_source_facts){
        .size = hr_max(size, transfer->slot_ring != NULL ? transfer->slot_ring->promised_size : 0),
        .residency = residency_in_page_cache,
        .cache = &file->local,
        .kept_because = reason_to_keep(transfer, file)};
    return rc;
}

static int survey_from(struct hr_transfer *transfer, struct hr_source *source, int first_kind)
{
    bool is_settled = first_kind > 0;
    int rc = 0;
    for (int kind = first_kind; rc == 0 && kind < HR_ROUTE_KIND_COUNT; kind++) {
        if (!is_settled && !hr_routes[kind]->surveys_early) {
            is_settled = true;
            rc = hr_transfer_settle_extents(transfer, source);
        }
        rc = rc < 0 ? rc : hr_routes[kind]->survey(transfer, source);
    }
    return rc < 0 ? rc : 0;
}

static void survey_all(struct hr_transfer *transfer)
{
    struct hr_extents *extents = transfer->extents;
    for (size_t i = 0; i < extents->source_count && hr_transfer_is_running(transfer); i++) {
        struct hr_source *source = &extents->sources[i];
        if (measure(transfer, source) < 0 || survey_from(transfer, source, 0) < 0) {
            hr_transfer_fail_at(transfer, source);
        }
    }
}

static int plan_and_begin(struct hr_transfer *transfer)
{
    int rc = hr_transfer_plan(transfer);
    for (int kind = 0; rc == 0 && transfer->plan.chunk_count > 0 && kind < HR_ROUTE_KIND_COUNT;
         kind++) {
        rc = hr_routes[kind]->begin != NULL ? hr_routes[kind]->begin(transfer) : 0;
        if (rc == HR_DECLINED) {
            rc = survey_from(transfer, transfer->source, kind + 1);
            rc = rc < 0 ? rc : hr_transfer_plan(transfer);
        }
    }
    return rc;
}

bool hr_run_prepare(struct hr_run *run)
{
    struct hr_transfer *transfer = &run->transfer;
    const struct hr_plan *plan = &transfer->plan;
    /* All sources are surveyed before the first plan. */
    if (transfer->source == transfer->extents->sources) {
        survey_all(transfer);
    }
    if (hr_transfer_is_running(transfer) && plan_and_begin(transfer) < 0) {
        hr_transfer_fail(transfer);
    }
    if (!hr_transfer_is_running(transfer)) {
        return false;
    }
    transfer->call->tally.reasons |= plan->reasons;
    if (plan->chunk_count > 0) {
        transfer->error_route = (int)plan->chunks[0].route;
    }
    run->job.pool_size = transfer->pool_size;
    run->job.waits = transfer->waits;
    /* The lock is held for nanoseconds, so a brief spin beats sleeping. */
    run->sharing = (struct hr_sharing){.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
                                       .opened = PTHREAD_COND_INITIALIZER};
    return true;
}
