/* Groups units into batches. */
#include "base/resources.h"
#include "columnar/pipeline_state.h"

static int open_scratch(struct hr_pipeline *pipeline)
{
    const struct hr_pipeline_job *job = &pipeline->job;
    uint64_t limit = hr_min(pipeline->device.call->settings.decode_memory, HR_MOST_MEMORY);
    /* An eighth is left for the table's spare room and for CUDA. */
    limit = hr_max(limit - hr_min(limit, (limit / 8) + job->spared), limit / 4);
    uint64_t wanted =
        (2 * hr_max(hr_min(job->size, limit), hr_min(job->scratch_size, limit))) + (4 * HR_MIB);
    return hr_scratch_open(&pipeline->device.scratch, pipeline->device.context,
                           hr_min(wanted, limit), limit);
}

int hr_pipeline_begin(struct hr_call *call, const struct hr_pipeline_job *job,
                      struct hr_pipeline **begun)
{
    struct hr_pipeline *pipeline = calloc(1, sizeof *pipeline);
    *begun = pipeline;
    if (pipeline == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_compute_device *device = &pipeline->device;
    bool is_small = job->size + job->scratch_size < HR_SMALL_JOB;
    device->call = call;
    device->threads = is_small ? 1 : hr_settings_threads(&call->settings);
    hr_job_group_init(&device->jobs);
    pipeline->job = *job;
    pipeline->next_loan = job->lender != NULL && job->device >= 0 ? 0 : HR_NEVER;
    pipeline->fork_generation = hr_fork_generation();
    pipeline->file_share = hr_descriptor_limit() / HR_BATCH_DESCRIPTOR_SHARE;
    pipeline->may_spin =
        call->settings.prefer != HR_PREFER_LOW_CPU && hr_usable_cores() > HR_SPARED_CORES;
    int rc = job->device >= 0 ? hr_context_of_device(job->device, &device->context) : 0;
    return rc < 0 ? rc : open_scratch(pipeline);
}

void hr_pipeline_reach(struct hr_pipeline *pipeline, uint64_t rows)
{
    pipeline->rows = rows;
}

static uint64_t wanted_size(const struct hr_pipeline *pipeline, const struct batch *batch)
{
    const struct hr_compute_device *device = &pipeline->device;
    const hr_file *file = batch->handles.count > 0 ? handle_at(batch, 0) : NULL;
    if (file != NULL && file->mirrors != NULL) {
        return hr_restarts_each_read(file) ? UINT64_MAX : HR_UNIT_BATCH_SIZE;
    }
    if (device->context == NULL) {
        return hr_clamp(device->threads * HR_UNIT_BATCH_SIZE_A_THREAD, HR_HOST_BATCH_SIZE,
                        HR_UNIT_BATCH_SIZE);
    }
    uint64_t left = pipeline->job.size - hr_min(pipeline->job.size, pipeline->size_so_far);
    return left > 0 ? hr_clamp(left / 2, HR_LAST_BATCH_SIZE, HR_UNIT_BATCH_SIZE)
                    : HR_UNIT_BATCH_SIZE;
}

/* What a batch may take, unless its only unit needs more. */
static uint64_t share_of_memory(const struct hr_pipeline *pipeline)
{
    const struct hr_scratch *scratch = &pipeline->device.scratch;
    uint64_t own = hr_max(scratch->size, 4 * HR_MIB);
    if (pipeline->job.size + pipeline->job.scratch_size <= own / 2) {
        return own / 2;
    }
    uint64_t room = hr_scratch_room(scratch, pipeline->rows, own / HR_UNIT_BATCH_SHARES);
    return hr_clamp(room / HR_UNIT_BATCH_SHARES, own / HR_UNIT_BATCH_SHARES, own / 3);
}

static bool has_room(const struct hr_pipeline *pipeline, const struct batch *batch,
                     const struct hr_unit *unit, uint64_t size)
{
    const struct hr_unit *last = unit_at(batch, batch->units.count - 1);
    return unit->kind == last->kind && batch->units.count < HR_MAX_BATCH_UNITS &&
           batch->size < wanted_size(pipeline, batch) &&
           batch->size + batch->scratch_size + size + unit->scratch_size <=
               share_of_memory(pipeline);
}

static int measure(const struct hr_unit *unit, uint64_t *size)
{
    *size = 0;
    for (size_t i = 0; i < unit->range_count; i++) {
        const struct hr_range *range = &unit->ranges[i];
        if (range->offset > unit->file->size || range->length > unit->file->size - range->offset) {
            return hr_fail_format("its metadata names bytes past its end");
        }
        *size += range->length;
    }
    return 0;
}

/* It takes the unit over only once it has set `*is_taken`. */
static int add_unit(struct hr_pipeline *pipeline, struct hr_unit *unit, uint64_t size,
                    hr_file *handle, bool *is_taken)
{
    struct batch *batch = pipeline->filling;
    bool is_full = batch != NULL &&
                   (!has_room(pipeline, batch, unit, size) ||
                    (unit->range_count > 0 && !hr_pipeline_can_read_too(pipeline, batch, handle)));
    int rc = is_full ? hr_pipeline_start_batch(pipeline) : 0;
    if (rc < 0) {
        return rc;
    }
    if (pipeline->filling == NULL) {
        batch = pipeline->filling = calloc(1, sizeof *batch);
        if (batch == NULL) {
            return hr_fail_no_memory();
        }
        batch->queue =
            (struct hr_queue){.device = &pipeline->device, .is_in_order = unit->kind->runs_in_turn};
        batch->shown.queue = &batch->queue;
        batch->phase = READY;
    }
    *is_taken = hr_array_add_pointer(&batch->units, unit);
    batch->scratch_size += unit->scratch_size;
    batch->queue.rows = pipeline->rows;
    rc = *is_taken ? hr_pipeline_add_ranges(batch, unit, handle) : hr_fail_no_memory();
    return rc == 0 && unit->kind->runs_in_turn ? hr_pipeline_start_batch(pipeline) : rc;
}

int hr_pipeline_add(struct hr_pipeline *pipeline, struct hr_unit *unit)
{
    hr_file *handle = NULL;
    uint64_t size;
    bool is_taken = false;
    int rc = measure(unit, &size);
    if (rc == 0 && unit->range_count > 0) {
        rc = hr_pipeline_find_handle(pipeline, unit, &handle);
    }
    rc = rc < 0 ? hr_pipeline_blame(pipeline, unit->file, rc)
                : add_unit(pipeline, unit, size, handle, &is_taken);
    if (!is_taken) {
        free(unit);
    }
    hr_close(handle);
    return rc;
}

int hr_pipeline_finish(struct hr_pipeline *pipeline, int rc, const struct hr_data_file **blamed)
{
    if (pipeline == NULL) {
        return rc;
    }
    rc = rc < 0 ? rc : hr_pipeline_start_batch(pipeline);
    while (rc == 0 && pipeline->count > 0) {
        rc = hr_pipeline_drive(pipeline, true);
    }
    if (rc < 0 && blamed != NULL && pipeline->has_failed) {
        *blamed = pipeline->blamed;
    }
    if (is_stranded(pipeline)) {
        return rc;
    }
    struct hr_saved_error error;
    hr_error_save(&error);
    for (size_t i = 0; i < pipeline->count; i++) {
        if (pipeline->in_flight[i]->is_reading) {
            hr_step_cancel(&pipeline->in_flight[i]->read);
        }
    }
    for (size_t i = 0; i < pipeline->count; i++) {
        hr_pipeline_free_batch(pipeline, pipeline->in_flight[i]);
    }
    if (pipeline->filling != NULL) {
        hr_pipeline_free_batch(pipeline, pipeline->filling);
    }
    hr_scratch_close(&pipeline->device.scratch);
    free(pipeline);
    return rc < 0 ? hr_error_restore(&error) : 0;
}
