/* Starts batches as memory allows, and takes those in flight through their phases. */
#include "columnar/growth.h"
#include "columnar/pipeline_state.h"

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
        return hr_pipeline_end_read(batch);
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
            hr_pipeline_free_batch(pipeline, pipeline->in_flight[i]);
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
                return hr_pipeline_blame_batch(pipeline, batch, rc);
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

int hr_pipeline_drive(struct hr_pipeline *pipeline, bool may_wait)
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
    unsigned most_reads = hr_pipeline_reads_for(pipeline, batch);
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
        rc = hr_pipeline_drive(pipeline, true);
    }
    return rc;
}

int hr_pipeline_start_batch(struct hr_pipeline *pipeline)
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
    rc = hr_pipeline_fill_window(pipeline, batch);
    if (rc == 0 && batch->size > 0 && batch->handles.count > 0) {
        rc = hr_pipeline_start_read(pipeline, batch);
    }
    if (rc == 0 && is_stranded(pipeline)) {
        return hr_fail_stranded();
    }
    /* The host would stop to decode before the next reads were under way. */
    return rc == 0 && pipeline->device.context != NULL ? hr_pipeline_drive(pipeline, false) : rc;
}
