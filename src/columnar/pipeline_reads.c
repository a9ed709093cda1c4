/* A batch's files, and the read of its window. */
#include "columnar/pipeline_state.h"

/* By the batches of all calls. Past their share of the descriptors, a batch reads only one. */
static atomic_size_t held_files;

static void close_handles(struct batch *batch)
{
    for (; batch->handles.count > 0; batch->handles.count--) {
        hr_close(handle_at(batch, batch->handles.count - 1));
        held_files--;
    }
}

void hr_pipeline_free_batch(struct hr_pipeline *pipeline, struct batch *batch)
{
    if (batch->is_reading) {
        hr_latch_wait(&batch->read.has_ended, 0, HR_NEVER);
    }
    hr_queue_free(&batch->queue);
    if (batch->shown.state != NULL && unit_at(batch, 0)->kind->free_state != NULL) {
        unit_at(batch, 0)->kind->free_state(batch->shown.state);
    }
    hr_scratch_return(&pipeline->device.scratch, &batch->window);
    hr_segments_free(&batch->shown.segments);
    hr_extents_free(&batch->extents);
    close_handles(batch);
    free(batch->handles.items);
    hr_array_free_kept(&batch->units);
    free(batch);
}

int hr_pipeline_blame(struct hr_pipeline *pipeline, const struct hr_data_file *file, int rc)
{
    pipeline->has_failed = true;
    pipeline->blamed = file;
    return rc;
}

int hr_pipeline_blame_batch(struct hr_pipeline *pipeline, const struct batch *batch, int rc)
{
    if (batch->shown.blamed != NULL) {
        return hr_pipeline_blame(pipeline, batch->shown.blamed->file, rc);
    }
    const struct source *sources = batch->handles.items;
    for (size_t i = 0; i < batch->handles.count; i++) {
        if (sources[i].handle == batch->extents.failed) {
            return hr_pipeline_blame(pipeline, sources[i].file, rc);
        }
    }
    const struct hr_data_file *first = unit_at(batch, 0)->file;
    return hr_pipeline_blame(
        pipeline, unit_at(batch, batch->units.count - 1)->file == first ? first : NULL, rc);
}

bool hr_pipeline_can_read_too(const struct hr_pipeline *pipeline, const struct batch *batch,
                              const hr_file *handle)
{
    size_t count = batch->handles.count;
    if (count == 0 || handle == NULL) {
        return count == 0 && (handle == NULL || batch->size == 0);
    }
    const hr_file *last = handle_at(batch, count - 1);
    bool has_descriptor = count < hr_min(pipeline->file_share, HR_MAX_BATCH_FILES) &&
                          held_files / HR_UNIT_BATCHES_AHEAD < pipeline->file_share;
    return handle == last || (has_descriptor && handle->mirrors == NULL && last->mirrors == NULL);
}

int hr_pipeline_add_ranges(struct batch *batch, struct hr_unit *unit, hr_file *handle)
{
    size_t count = batch->handles.count;
    if (handle != NULL && (count == 0 || handle_at(batch, count - 1) != handle)) {
        struct source *source = hr_array_add(&batch->handles, sizeof *source);
        if (source == NULL) {
            return hr_fail_no_memory();
        }
        *source = (struct source){hr_file_retain(handle), unit->file};
        held_files++;
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < unit->range_count; i++) {
        struct hr_range *range = &unit->ranges[i];
        batch->size += range->length;
        if (handle != NULL && range->length > 0) {
            rc = hr_window_add(&batch->extents, handle, range, &batch->window_size);
        } else {
            range->position = batch->window_size;
            batch->window_size += hr_max(range->length, 1);
        }
    }
    return rc;
}

int hr_pipeline_find_handle(const struct hr_pipeline *pipeline, const struct hr_unit *unit,
                            hr_file **handle)
{
    const struct batch *batch = pipeline->filling;
    const struct hr_unit *last = batch != NULL ? unit_at(batch, batch->units.count - 1) : NULL;
    if (last != NULL && last->file == unit->file && last->range_count > 0 &&
        batch->handles.count > 0) {
        *handle = hr_file_retain(handle_at(batch, batch->handles.count - 1));
        return 0;
    }
    return hr_data_file_handle(unit->file, pipeline->device.call, handle);
}

int hr_pipeline_fill_window(struct hr_pipeline *pipeline, const struct batch *batch)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < batch->units.count; i++) {
        struct hr_unit *unit = unit_at(batch, i);
        for (size_t k = 0; rc == 0 && k < unit->range_count; k++) {
            struct hr_range *range = &unit->ranges[k];
            range->position += batch->window.address;
            if (batch->handles.count == 0) {
                hr_tally_count(&pipeline->device.call->tally, HR_ROUTE_MEMORY, range->length);
                rc = hr_copy((void *)range->position, unit->file->origin->data + range->offset,
                             range->length);
            }
        }
    }
    return rc;
}

unsigned hr_pipeline_reads_for(const struct hr_pipeline *pipeline, const struct batch *batch)
{
    if (batch->handles.count == 0) {
        return batch->window_size > 0 ? HR_UNIT_BATCHES_AHEAD : HR_MAX_READS_IN_FLIGHT;
    }
    return hr_short_reads_in_flight(pipeline->device.call, handle_at(batch, 0), batch->size);
}

static void do_nothing(void *argument)
{
    (void)argument;
}

int hr_pipeline_start_read(struct hr_pipeline *pipeline, struct batch *batch)
{
    struct hr_compute_device *device = &pipeline->device;
    struct hr_extents *extents = &batch->extents;
    hr_window_locate(extents, (char *)batch->window.address, batch->window_size, device->context);
    extents->spares_gaps = true;
    hr_follow_stretch(&pipeline->stretch, extents);
    extents->path = pipeline->job.path != NULL ? pipeline->job.path : extents->path;
    if (pipeline->job.size <= batch->size || hr_pool_start() < 0) {
        int rc = hr_step_move(device->call, extents);
        if (rc < 0) {
            return hr_pipeline_blame_batch(pipeline, batch, rc);
        }
        close_handles(batch);
        return 0;
    }
    uint64_t batches = hr_divide_up(pipeline->job.size, batch->size);
    bool has_mirrors = handle_at(batch, 0)->mirrors != NULL;
    extents->whole_size = pipeline->job.size;
    hr_window_begin_read(
        &batch->read.call, device->call, extents,
        has_mirrors ? (unsigned)hr_min(batches, hr_pipeline_reads_for(pipeline, batch)) : 1);
    batch->phase = READING;
    batch->is_reading = true;
    hr_step_start(&batch->read, extents, do_nothing, NULL);
    return 0;
}

int hr_pipeline_end_read(struct batch *batch)
{
    if (!hr_latch_is_open(&batch->read.has_ended)) {
        return 0;
    }
    batch->is_reading = false;
    int rc = hr_step_collect(&batch->read);
    if (rc < 0) {
        return rc;
    }
    close_handles(batch);
    batch->phase = READY;
    return 0;
}
