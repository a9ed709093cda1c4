#include "columnar/pipeline.h"

#include "base/resources.h"
#include "base/thread.h"
#include "columnar/growth.h"
#include "columnar/tuning.h"
#include "compute/device.h"
#include "decode/reading.h"

enum phase {
    READING,
    READY, /* to advance */
    WAITING,
    MEASURED,
    PLACING,
    DONE
};

struct source {
    hr_file *handle;
    const struct hr_data_file *file;
};

struct batch {
    struct hr_unit_batch shown;
    struct hr_array units;
    struct hr_queue queue;
    enum phase phase;
    bool is_placed_next; /* once its queue is done */
    uint64_t size;
    uint64_t scratch_size;

    struct hr_array handles; /* of struct source, for the files that it reads */
    struct hr_extents extents;
    struct hr_background_step read;
    bool is_reading;
    uint64_t window_size;
    struct hr_region window;
};

struct hr_pipeline {
    struct hr_compute_device device;
    struct hr_pipeline_job job;
    unsigned fork_generation;
    bool may_spin;
    size_t file_share; /* of the descriptors, for one batch */
    bool has_failed;
    const struct hr_data_file *blamed; /* for that; NULL if it is no one file's fault */

    struct batch *filling; /* or NULL */
    struct batch *in_flight[HR_UNIT_BATCHES_IN_FLIGHT + HR_MAX_READS_IN_FLIGHT];
    size_t count;
    uint64_t size_so_far; /* of the batches that have started */
    struct hr_stretch stretch;
    uint64_t last_progress;
    uint64_t rows;      /* that the units reach */
    uint64_t next_loan; /* the time for it, or HR_NEVER */
};

/* By the batches of all calls. Past their share of the descriptors, a batch reads only one. */
static atomic_size_t held_files;

/* In a child that on_progress forked, everything belongs to threads that do not exist. */
static bool is_stranded(const struct hr_pipeline *pipeline)
{
    return pipeline->fork_generation != hr_fork_generation();
}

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

/* CUDA queues no copy while it allocates, so the reads get a pause to catch up after each. */
static int borrow(struct hr_pipeline *pipeline)
{
    struct hr_loan loan;
    int rc = hr_builder_lend_next(pipeline->job.lender, &loan);
    pipeline->next_loan = rc == HR_END ? HR_NEVER : hr_now() + HR_LOAN_INTERVAL;
    if (rc == 0 && loan.address != 0) {
        rc = hr_scratch_add_loan(&pipeline->device.scratch, loan);
    }
    return rc < 0 ? rc : 0;
}

static struct hr_unit *unit_at(const struct batch *batch, size_t index)
{
    return ((struct hr_unit **)batch->units.items)[index];
}

static hr_file *handle_at(const struct batch *batch, size_t index)
{
    return ((struct source *)batch->handles.items)[index].handle;
}

static void close_handles(struct batch *batch)
{
    for (; batch->handles.count > 0; batch->handles.count--) {
        hr_close(handle_at(batch, batch->handles.count - 1));
        held_files--;
    }
}

static void free_batch(struct hr_pipeline *pipeline, struct batch *batch)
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

static int blame(struct hr_pipeline *pipeline, const struct hr_data_file *file, int rc)
{
    pipeline->has_failed = true;
    pipeline->blamed = file;
    return rc;
}

/* Blames the file that is known to be at fault, or the batch's only one, or none. */
static int blame_batch(struct hr_pipeline *pipeline, const struct batch *batch, int rc)
{
    if (batch->shown.blamed != NULL) {
        return blame(pipeline, batch->shown.blamed->file, rc);
    }
    const struct source *sources = batch->handles.items;
    for (size_t i = 0; i < batch->handles.count; i++) {
        if (sources[i].handle == batch->extents.failed) {
            return blame(pipeline, sources[i].file, rc);
        }
    }
    const struct hr_data_file *first = unit_at(batch, 0)->file;
    return blame(pipeline, unit_at(batch, batch->units.count - 1)->file == first ? first : NULL,
                 rc);
}

static int end_read(struct batch *batch)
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

static int advance(struct batch *batch)
{
    int rc = unit_at(batch, 0)->kind->advance(&batch->shown);
    if (rc == HR_ADVANCE_AGAIN || rc == HR_ADVANCE_PLACE) {
        batch->is_placed_next = rc == HR_ADVANCE_PLACE;
        batch->phase = WAITING;
    }
    return rc < 0 ? rc : 0;
}

static int place(const struct hr_pipeline *pipeline, struct batch *batch)
{
    if (pipeline->job.lender != NULL) {
        hr_builder_allow(pipeline->job.lender, batch->queue.rows);
    }
    const void *blamed = NULL;
    batch->queue.is_in_order = true;
    batch->phase = PLACING;
    int rc = hr_segments_place(&batch->shown.segments, &batch->queue, &blamed);
    batch->shown.blamed = blamed;
    return rc;
}

static int poll_queue(struct batch *batch, enum phase next)
{
    int rc = hr_queue_poll(&batch->queue);
    batch->phase = rc == 0 ? next : batch->phase;
    return rc < 0 ? rc : 0;
}

/* Takes it to its next phase, if it can go. */
static int step(struct hr_pipeline *pipeline, struct batch *batch, bool has_turn)
{
    switch (batch->phase) {
    case READING:
        return end_read(batch);
    case READY:
        return has_turn || !batch->queue.is_in_order ? advance(batch) : 0;
    case WAITING:
        return poll_queue(batch, batch->is_placed_next ? MEASURED : READY);
    case MEASURED:
        return has_turn ? place(pipeline, batch) : 0;
    case PLACING:
        return poll_queue(batch, DONE);
    default:
        return 0;
    }
}

static void drop_done(struct hr_pipeline *pipeline)
{
    size_t kept = 0;
    for (size_t i = 0; i < pipeline->count; i++) {
        if (pipeline->in_flight[i]->phase == DONE) {
            free_batch(pipeline, pipeline->in_flight[i]);
        } else {
            pipeline->in_flight[kept++] = pipeline->in_flight[i];
        }
    }
    pipeline->count = kept;
}

/* Moves each batch as far as it goes. The host moves only the oldest, to keep to its caches. */
static int step_all(struct hr_pipeline *pipeline, bool *has_moved)
{
    bool has_turn = true;
    bool may_reserve = true;
    size_t count =
        hr_min(pipeline->count, pipeline->device.context != NULL ? HR_UNIT_BATCHES_IN_FLIGHT : 1);
    for (size_t i = 0; i < count; i++) {
        struct batch *batch = pipeline->in_flight[i];
        batch->queue.may_reserve = may_reserve;
        batch->queue.must_reserve = i == 0;
        for (enum phase before = DONE; batch->phase != before;) {
            before = batch->phase;
            int rc = step(pipeline, batch, has_turn);
            if (rc < 0) {
                return blame_batch(pipeline, batch, rc);
            }
            *has_moved |= batch->phase != before;
        }
        has_turn &= batch->phase >= PLACING;
        /* Memory goes to the batches in their order, or the later ones could starve an earlier. */
        may_reserve &= batch->queue.is_in_order || batch->phase >= MEASURED ||
                       (batch->queue.has_reserved && batch->phase != READY);
    }
    drop_done(pipeline);
    return 0;
}

static void doze(const struct hr_pipeline *pipeline)
{
    struct batch *reading = NULL;
    bool waits_for_gpu = false;
    for (size_t i = pipeline->count; i-- > 0;) {
        struct batch *batch = pipeline->in_flight[i];
        reading = batch->phase == READING ? batch : reading;
        waits_for_gpu |= batch->queue.is_busy;
    }
    uint64_t now = hr_now();
    uint64_t waited = now - pipeline->last_progress;
    bool spins =
        pipeline->may_spin && pipeline->device.context != NULL && waited < HR_PIPELINE_SPIN;
    if (spins) {
        while (hr_now() - now < HR_PIPELINE_POLL) {
            hr_relax();
        }
    } else if (reading != NULL && !waits_for_gpu) {
        hr_latch_wait(&reading->read.has_ended, 0, now + HR_PROGRESS_INTERVAL);
    } else {
        hr_sleep(hr_fence_poll_interval(waited));
    }
}

/* Moves the batches on, or waits a little if none can move. */
static int drive(struct hr_pipeline *pipeline, bool may_wait)
{
    uint64_t pending = 0;
    for (size_t i = 0; i < pipeline->count; i++) {
        const struct batch *batch = pipeline->in_flight[i];
        pending += batch->is_reading ? hr_min(batch->read.call.tally.nbytes, batch->size) : 0;
    }
    hr_call_show_progress(pipeline->device.call, pending);
    bool has_moved = false;
    int rc = hr_call_check(pipeline->device.call);
    rc = rc < 0 ? rc : step_all(pipeline, &has_moved);
    if (rc == 0 && may_wait && hr_now() >= pipeline->next_loan) {
        rc = borrow(pipeline);
        has_moved = true;
    }
    if (has_moved || !may_wait) {
        pipeline->last_progress = hr_now();
    } else if (rc == 0) {
        doze(pipeline);
    }
    return rc;
}

/* How many such batches may be read at once. */
static unsigned reads_for(const struct hr_pipeline *pipeline, const struct batch *batch)
{
    if (batch->handles.count == 0) {
        return batch->window_size > 0 ? HR_UNIT_BATCHES_AHEAD : HR_MAX_READS_IN_FLIGHT;
    }
    return hr_short_reads_in_flight(pipeline->device.call, handle_at(batch, 0), batch->size);
}

static bool may_start(const struct hr_pipeline *pipeline, unsigned most_reads)
{
    unsigned reads = 0;
    unsigned ahead = 0;
    for (size_t i = 0; i < pipeline->count; i++) {
        struct batch *batch = pipeline->in_flight[i];
        reads += batch->is_reading && !hr_latch_is_open(&batch->read.has_ended);
        ahead += batch->window_size > 0 && !batch->queue.has_reserved && batch->phase < MEASURED;
    }
    return pipeline->count < hr_max(HR_UNIT_BATCHES_IN_FLIGHT, most_reads) && reads < most_reads &&
           ahead < hr_max(HR_UNIT_BATCHES_AHEAD, most_reads);
}

static int find_window(struct hr_pipeline *pipeline, struct batch *batch)
{
    unsigned most_reads = reads_for(pipeline, batch);
    int rc = 0;
    while (rc == 0) {
        if (may_start(pipeline, most_reads)) {
            struct hr_scratch_request request = {batch->window_size + HR_SLACK, HR_SCRATCH_LOW,
                                                 pipeline->count == 0, batch->queue.rows};
            rc = batch->window_size > 0
                     ? hr_scratch_take(&pipeline->device.scratch, request, &batch->window)
                     : 0;
            if (rc < 0 || batch->window_size == 0 || batch->window.size > 0) {
                break;
            }
        }
        rc = drive(pipeline, true);
    }
    return rc;
}

/* Gives the ranges their addresses, and fetches those that are in memory. */
static int fill_window(struct hr_pipeline *pipeline, const struct batch *batch)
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

static void do_nothing(void *argument)
{
    (void)argument;
}

static int start_read(struct hr_pipeline *pipeline, struct batch *batch)
{
    struct hr_compute_device *device = &pipeline->device;
    struct hr_extents *extents = &batch->extents;
    hr_window_locate(extents, (char *)batch->window.address, batch->window_size, device->context);
    hr_follow_stretch(&pipeline->stretch, extents);
    extents->path = pipeline->job.path != NULL ? pipeline->job.path : extents->path;
    if (pipeline->job.size <= batch->size || hr_pool_start() < 0) {
        int rc = hr_step_move(device->call, extents);
        if (rc < 0) {
            return blame_batch(pipeline, batch, rc);
        }
        close_handles(batch);
        return 0;
    }
    uint64_t batches = hr_divide_up(pipeline->job.size, batch->size);
    bool has_mirrors = handle_at(batch, 0)->mirrors != NULL;
    extents->whole_size = pipeline->job.size;
    hr_window_begin_read(&batch->read.call, device->call, extents,
                         has_mirrors ? (unsigned)hr_min(batches, reads_for(pipeline, batch)) : 1);
    batch->phase = READING;
    batch->is_reading = true;
    hr_step_start(&batch->read, extents, do_nothing, NULL);
    return 0;
}

static int start_filling(struct hr_pipeline *pipeline)
{
    struct batch *batch = pipeline->filling;
    int rc = batch != NULL ? find_window(pipeline, batch) : 0;
    if (rc < 0 || batch == NULL) {
        return rc;
    }
    pipeline->filling = NULL;
    pipeline->in_flight[pipeline->count++] = batch;
    pipeline->size_so_far += batch->size;
    batch->queue.is_urgent = pipeline->job.size <= pipeline->size_so_far + HR_URGENT_SIZE;
    batch->shown.units = (struct hr_unit **)batch->units.items;
    batch->shown.count = batch->units.count;
    rc = fill_window(pipeline, batch);
    if (rc == 0 && batch->size > 0 && batch->handles.count > 0) {
        rc = start_read(pipeline, batch);
    }
    if (rc == 0 && is_stranded(pipeline)) {
        return hr_fail_stranded();
    }
    /* The host would stop to decode before the next reads were under way. */
    return rc == 0 && pipeline->device.context != NULL ? drive(pipeline, false) : rc;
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

/* The engine reads files with mirrors one after another, whereas batches run side by side. */
static bool can_read_too(const struct hr_pipeline *pipeline, const struct batch *batch,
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

static int add_ranges(struct batch *batch, struct hr_unit *unit, hr_file *handle)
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

/* It takes the unit over only once it has set `*is_taken`. */
static int add_unit(struct hr_pipeline *pipeline, struct hr_unit *unit, uint64_t size,
                    hr_file *handle, bool *is_taken)
{
    struct batch *batch = pipeline->filling;
    bool is_full =
        batch != NULL && (!has_room(pipeline, batch, unit, size) ||
                          (unit->range_count > 0 && !can_read_too(pipeline, batch, handle)));
    int rc = is_full ? start_filling(pipeline) : 0;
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
    rc = *is_taken ? add_ranges(batch, unit, handle) : hr_fail_no_memory();
    return rc == 0 && unit->kind->runs_in_turn ? start_filling(pipeline) : rc;
}

/* The last unit's file has its handle at hand, which spares opening it again. */
static int find_handle(const struct hr_pipeline *pipeline, const struct hr_unit *unit,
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

int hr_pipeline_add(struct hr_pipeline *pipeline, struct hr_unit *unit)
{
    hr_file *handle = NULL;
    uint64_t size;
    bool is_taken = false;
    int rc = measure(unit, &size);
    if (rc == 0 && unit->range_count > 0) {
        rc = find_handle(pipeline, unit, &handle);
    }
    rc = rc < 0 ? blame(pipeline, unit->file, rc)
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
    rc = rc < 0 ? rc : start_filling(pipeline);
    while (rc == 0 && pipeline->count > 0) {
        rc = drive(pipeline, true);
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
        free_batch(pipeline, pipeline->in_flight[i]);
    }
    if (pipeline->filling != NULL) {
        free_batch(pipeline, pipeline->filling);
    }
    hr_scratch_close(&pipeline->device.scratch);
    free(pipeline);
    return rc < 0 ? hr_error_restore(&error) : 0;
}
