#include "engine/stream_order.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "engine/blocking.h"
#include "gpu/scatter.h"
#include "routes/pack.h"

#define STEP_SPIN (100 * HR_MICROSECOND)

static struct hr_transfer *transfer_of(struct hr_lane_task *task)
{
    return HR_CONTAINER_OF(task, struct hr_transfer, order.task);
}

enum patience {
    WHILE_RUNNING,
    TO_THE_END
};

/* Whether the stream reached `step`. A broken one fails the transfer. */
static bool await_step(struct hr_transfer *transfer, uint32_t step, enum patience patience,
                       uint64_t deadline)
{
    const struct hr_lane *lane = transfer->order.lane;
    uint64_t start = hr_now();
    for (uint64_t now = start; !hr_gates_has_reached(&lane->gates, step); now = hr_now()) {
        if (lane->is_broken) {
            hr_error_restore(&lane->failure);
            hr_transfer_fail(transfer);
            return false;
        }
        if (now >= deadline || (patience == WHILE_RUNNING && !hr_transfer_is_running(transfer))) {
            return false;
        }
        if (now - start < STEP_SPIN) {
            hr_relax();
        } else {
            hr_sleep(hr_fence_poll_interval(now - start));
        }
    }
    return true;
}

struct hr_slot *hr_order_await_slot(struct hr_transfer *transfer, size_t chunk, uint64_t deadline)
{
    const struct hr_order *order = &transfer->order;
    size_t copies = transfer->direction == HR_WRITE
                        ? chunk + 1
                        : chunk + 1 - hr_min(chunk + 1, order->ring_size);
    return await_step(transfer, order->first_step + (uint32_t)copies, WHILE_RUNNING, deadline)
               ? order->ring[chunk % order->ring_size]
               : NULL;
}

void hr_order_pass(const struct hr_order *order, size_t chunk)
{
    order->lane->last_progress = hr_coarse_now();
    hr_gates_open(&order->lane->gates, (int)(chunk % order->ring_size),
                  order->first_step + (uint32_t)chunk);
}

/* The copies were cut to the file as it was to be, and a short count must not hide more of it. */
static int check_growth(const struct hr_transfer *transfer)
{
    uint64_t size = 0;
    int rc = transfer->order.end > transfer->facts.size
                 ? hr_local_size(&transfer->file->local, &size)
                 : 0;
    return rc == 0 && size > transfer->facts.size
               ? hr_fail(HR_ERROR_SYSTEM, ESTALE,
                         "it grew after the submit, other than by that stream's own writes")
               : rc;
}

/* However the transfer ends, the stream goes on, and is waited for until its last copy is over. */
static void run(struct hr_lane_task *task)
{
    struct hr_transfer *transfer = transfer_of(task);
    struct hr_order *order = &transfer->order;
    if (await_step(transfer, order->first_step, WHILE_RUNNING, HR_NEVER)) {
        order->lane->last_progress = hr_coarse_now();
        if ((transfer->direction == HR_READ ? check_growth(transfer)
                                            : hr_transfer_reserve(transfer)) < 0) {
            hr_transfer_fail(transfer);
        }
        hr_move_chunks(transfer);
        order->lane->last_progress = 0;
    }
    hr_latch_open(&order->has_left_slots);
    uint32_t last_step = order->first_step + (uint32_t)order->copy_count;
    for (int gate = 0; gate < (order->tells_outcome ? HR_END_GATE : HR_GATE_COUNT); gate++) {
        hr_gates_open(&order->lane->gates, gate, last_step);
    }
    hr_latch_wait(&order->queued, STEP_SPIN, HR_NEVER);
    if (!order->was_synchronised) {
        await_step(transfer, last_step, TO_THE_END, HR_NEVER);
    }
    if (order->tells_outcome) {
        hr_transfer_tell_outcome(transfer);
        hr_gates_open(&order->lane->gates, HR_END_GATE, last_step);
    }
}

static bool do_nothing(void *unused)
{
    (void)unused;
    return false;
}

/* On a worker, since the caller's callback and the file's close may call CUDA. */
static void retire(struct hr_lane_task *task)
{
    hr_pool_post(&transfer_of(task)->order.completion, 1);
}

/* What comes before the copy of that chunk, or after the last. */
static int queue_gate(const struct hr_transfer *transfer, size_t chunk)
{
    const struct hr_order *order = &transfer->order;
    uint32_t step = order->first_step + (uint32_t)chunk;
    int gate = HR_NO_GATE;
    uint32_t awaited = step;
    if (chunk == order->copy_count) {
        bool waits = chunk == 0 || transfer->direction == HR_WRITE || order->tells_outcome;
        gate = waits ? HR_END_GATE : HR_NO_GATE;
    } else if (transfer->direction == HR_READ || chunk >= order->ring_size) {
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a transfer with copies has a slot. */
        gate = (int)(chunk % order->ring_size);
        awaited -= transfer->direction == HR_WRITE ? order->ring_size : 0;
    }
    return hr_gates_queue(&order->lane->gates, order->stream, step, gate, awaited);
}

static int queue_copies(const struct hr_transfer *transfer, size_t index)
{
    const struct hr_order *order = &transfer->order;
    const struct hr_chunk *chunk = &transfer->plan.chunks[index];
    struct hr_range whole = {hr_chunk_skew(chunk, &transfer->facts), chunk->length, 0};
    struct hr_range *segments = NULL;
    if (chunk->range_count > 0) {
        segments = malloc(chunk->range_count * sizeof whole);
        if (segments == NULL) {
            return hr_fail_no_memory();
        }
    }
    struct hr_scatter scatter = {
        .to_host = transfer->direction == HR_WRITE,
        .host = order->ring[index % order->ring_size]->memory,
        .host_end = order->ring[index % order->ring_size]->size,
        .buffer = chunk->address,
        .segments = segments != NULL ? segments : &whole,
        .count = segments != NULL ? hr_pack_segments(transfer, chunk, segments) : 1};
    int rc = hr_scatter_work(&scatter).queue(&scatter, order->stream);
    free(segments);
    return rc;
}

static void synchronise(const struct hr_order *order)
{
    struct hr_context_scope scope;
    if (hr_context_enter(order->context, &scope) == 0) {
        hr_cuda.cuStreamSynchronize(order->stream);
        hr_context_leave(&scope);
    }
}

static void queue_all(struct hr_transfer *transfer)
{
    struct hr_order *order = &transfer->order;
    struct hr_context_scope scope;
    int rc = hr_context_enter(order->context, &scope);
    bool entered = rc == 0;
    for (size_t i = 0; rc == 0 && i <= order->copy_count; i++) {
        rc = queue_gate(transfer, i);
        if (rc == 0 && i < order->copy_count) {
            rc = queue_copies(transfer, i);
        }
    }
    if (rc < 0) {
        /* No mark follows what was queued, so only CUDA can tell when that is over. */
        hr_transfer_fail(transfer);
        order->was_synchronised = true;
        synchronise(order);
        /* Nor does any gate keep the next transfer's copies out of the slots. */
        hr_latch_wait(&order->has_left_slots, 0, HR_NEVER);
        hr_transfer_tell_outcome(transfer);
    }
    /* The last gate may wait for this, so no call to CUDA comes between the two. */
    hr_latch_open(&order->queued);
    if (entered) {
        hr_context_leave(&scope);
    }
}

static const char *find_obstacle(const struct hr_transfer *transfer)
{
    if (transfer->file->sources != NULL) {
        return "the file is remote or has replicas";
    }
    if (transfer->memory.kind == HR_MEMORY_GPU && hr_gds_is_demanded(&transfer->settings)) {
        return "the settings demand cuFile";
    }
    if (hr_range_list_is_unseen(&transfer->list)) {
        return "its ranges are held on the GPU";
    }
    if (transfer->memory.kind == HR_MEMORY_GPU &&
        transfer->memory.context != transfer->order.context) {
        return "the stream and the buffer are in different contexts";
    }
    if (transfer->direction == HR_WRITE &&
        !hr_file_choose_writer(transfer->file, HR_WRITER_LANES)) {
        return "this handle's writes go through cuFile";
    }
    return hr_pool_start() < 0 ? "no thread could be started" : NULL;
}

/* The size is asked for after the promise, in case a write ends between the two. */
static void note_file(struct hr_transfer *transfer)
{
    struct hr_order *order = &transfer->order;
    const struct hr_extent *extent = &transfer->extent;
    order->end = extent->length > 0 ? extent->offset + extent->length : 0;
    order->end = hr_range_list_is_given(&transfer->list) ? transfer->list.end : order->end;
    struct stat status;
    if (fstat(transfer->file->local.fd, &status) < 0) {
        return;
    }
    if (transfer->direction == HR_READ) {
        order->promised_size = hr_lane_promised_size(order->lane, &status);
        return;
    }
    order->task.device = status.st_dev;
    order->task.inode = status.st_ino;
    order->task.written_end = order->end;
}

static void start(struct hr_transfer *transfer)
{
    struct hr_order *order = &transfer->order;
    struct hr_lane *lane = order->lane;
    order->copy_count = transfer->memory.kind == HR_MEMORY_GPU ? transfer->plan.chunk_count : 0;
    hr_lane_grow(lane, &transfer->staging, order->copy_count);
    memcpy((void *)order->ring, (const void *)lane->ring, sizeof order->ring);
    order->ring_size = lane->ring_size;
    order->first_step = lane->last_step + 1;
    lane->last_step = order->first_step + (uint32_t)order->copy_count;
    order->tells_outcome = transfer->options.on_outcome != NULL;
    order->task.run = run;
    order->task.retire = retire;
    /* The lane comes first, since CUDA's queue may be full until it opens some gates. */
    hr_lane_add(lane, &order->task);
    queue_all(transfer);
}

bool hr_order_submit(struct hr_transfer *transfer, void (*complete)(void *), void *argument)
{
    struct hr_order *order = &transfer->order;
    order->obstacle = find_obstacle(transfer);
    if (order->obstacle != NULL) {
        return false;
    }
    hr_transfer_set_staging(transfer);
    struct hr_lane *lane = hr_lane_join(order->context, order->stream);
    bool needs_ring = transfer->memory.kind == HR_MEMORY_GPU;
    if (lane == NULL || (needs_ring && !hr_lane_grow(lane, &transfer->staging, 1))) {
        order->obstacle = lane == NULL ? "too many streams have such transfers pending"
                                       : "no pinned staging memory was to be had for it";
        if (lane != NULL) {
            hr_lane_leave(lane);
        }
        return false;
    }
    order->lane = lane;
    order->completion = (struct hr_job){.turn = do_nothing,
                                        .retire = complete,
                                        .argument = argument,
                                        .group = transfer->job.group,
                                        .pool_size = transfer->job.pool_size};
    transfer->options.on_progress = NULL;
    note_file(transfer);
    bool is_planned = hr_transfer_prepare(transfer);
    if (is_planned) {
        start(transfer);
    }
    hr_lane_leave(lane);
    if (!is_planned) {
        /* Or the outcome would be told ahead of the stream's earlier ones. */
        if (transfer->options.on_outcome != NULL) {
            synchronise(order);
        }
        complete(argument);
    }
    return true;
}
