#include "engine/stream_order.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "routes/pack.h"
#include "routes/slots.h"

#define QUEUEING_SPIN (100 * HR_MICROSECOND)

static struct hr_order *order_of(struct hr_stream_task *task)
{
    return HR_CONTAINER_OF(task, struct hr_order, task);
}

/* The copies were cut to the file as it was to be, and a short count must not hide more of it. */
static int check_growth(const struct hr_order *order)
{
    const struct hr_source *source = order->run->transfer.source;
    uint64_t size = 0;
    int rc = order->end > source->facts.size ? hr_local_size(&source->file->local, &size) : 0;
    return rc == 0 && size > source->facts.size
               ? hr_fail(HR_ERROR_SYSTEM, ESTALE,
                         "it grew after the submit, other than by that stream's own writes")
               : rc;
}

/* However the run ends, the stream goes on, and is waited for until its last copy is over. */
static void run_task(struct hr_stream_task *task)
{
    struct hr_order *order = order_of(task);
    struct hr_transfer *transfer = &order->run->transfer;
    const struct hr_slot_ring *ring = &order->ring;
    if (hr_slot_ring_await_step(ring, ring->first_step, HR_WHILE_RUNNING, HR_NEVER)) {
        ring->queue->last_progress = hr_coarse_now();
        bool is_read = transfer->call->direction == HR_READ;
        if ((is_read ? check_growth(order) : hr_transfer_reserve(transfer)) < 0) {
            hr_transfer_fail(transfer);
        }
        hr_run_move_chunks(order->run);
        ring->queue->last_progress = 0;
    }
    hr_latch_open(&order->has_left_slots);
    uint32_t last_step = ring->first_step + (uint32_t)ring->copy_count;
    for (int gate = 0; gate < (order->tells_outcome ? HR_END_GATE : HR_GATE_COUNT); gate++) {
        hr_gates_open(&ring->queue->gates, gate, last_step);
    }
    hr_latch_wait(&order->queued, QUEUEING_SPIN, HR_NEVER);
    if (!order->was_synchronised) {
        hr_slot_ring_await_step(ring, last_step, HR_EVEN_IF_STOPPED, HR_NEVER);
    }
    if (order->tells_outcome) {
        hr_run_tell_outcome(order->run);
        hr_gates_open(&ring->queue->gates, HR_END_GATE, last_step);
    }
}

static bool do_nothing(void *unused)
{
    (void)unused;
    return false;
}

/* On a worker, since the caller's callback and the file's close may call CUDA. */
static void retire(struct hr_stream_task *task)
{
    hr_pool_post(&order_of(task)->completion, 1);
}

/* What comes before the copy of that chunk, or after the last. */
static int queue_gate(const struct hr_order *order, size_t chunk)
{
    const struct hr_transfer *transfer = &order->run->transfer;
    uint32_t step = order->ring.first_step + (uint32_t)chunk;
    int gate = HR_NO_GATE;
    uint32_t awaited = step;
    if (chunk == order->ring.copy_count) {
        bool waits = chunk == 0 || transfer->call->direction == HR_WRITE || order->tells_outcome;
        gate = waits ? HR_END_GATE : HR_NO_GATE;
    } else if (transfer->call->direction == HR_READ || chunk >= order->ring.size) {
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a run with copies has a slot. */
        gate = (int)(chunk % order->ring.size);
        awaited -= transfer->call->direction == HR_WRITE ? order->ring.size : 0;
    }
    return hr_gates_queue(&order->ring.queue->gates, order->held.stream, step, gate, awaited);
}

/* Never by the kernel, whose loading would wait for the stream that is held back. */
static int queue_copies(const struct hr_order *order, size_t index)
{
    const struct hr_transfer *transfer = &order->run->transfer;
    const struct hr_chunk *chunk = &transfer->plan.chunks[index];
    const struct hr_slot *slot = order->ring.slots[index % order->ring.size];
    struct hr_range *segments = NULL;
    size_t count = 0;
    if (chunk->range_count > 0) {
        segments = malloc(chunk->range_count * sizeof *segments);
        if (segments == NULL) {
            return hr_fail_no_memory();
        }
        count = hr_pack_segments(transfer, chunk, segments);
    }
    struct hr_scatter scatter = hr_slot_describe(transfer, chunk, slot, segments, count);
    int rc = hr_scatter_work(&scatter).queue(&scatter, order->held.stream);
    free(segments);
    return rc;
}

static void synchronise(const struct hr_order *order)
{
    struct hr_context_scope scope;
    if (hr_context_enter(order->held.context, &scope) == 0) {
        hr_cuda.cuStreamSynchronize(order->held.stream);
        hr_context_leave(&scope);
    }
}

static void queue_all(struct hr_order *order)
{
    struct hr_context_scope scope;
    int rc = hr_context_enter(order->held.context, &scope);
    bool entered = rc == 0;
    for (size_t i = 0; rc == 0 && i <= order->ring.copy_count; i++) {
        rc = queue_gate(order, i);
        if (rc == 0 && i < order->ring.copy_count) {
            rc = queue_copies(order, i);
        }
    }
    if (rc < 0) {
        /* No mark follows what was queued, so only CUDA can tell when that is over. */
        hr_transfer_fail(&order->run->transfer);
        order->was_synchronised = true;
        synchronise(order);
        /* Nor does any gate keep the next call's copies out of the slots. */
        hr_latch_wait(&order->has_left_slots, 0, HR_NEVER);
        hr_run_tell_outcome(order->run);
    }
    /* The last gate may wait for this, so no call to CUDA comes between the two. */
    hr_latch_open(&order->queued);
    if (entered) {
        hr_context_leave(&scope);
    }
}

static const char *find_obstacle(const struct hr_order *order)
{
    const struct hr_transfer *transfer = &order->run->transfer;
    hr_file *file = transfer->source->file;
    bool on_gpu = hr_transfer_is_on_gpu(transfer);
    if (file->mirrors != NULL) {
        return "the file is remote or has replicas";
    }
    if (on_gpu && hr_cufile_is_demanded(&transfer->call->settings)) {
        return "the settings demand cuFile";
    }
    if (hr_extents_are_on_gpu(transfer->extents)) {
        return "its ranges are held on the GPU";
    }
    if (on_gpu && transfer->extents->memory.context != order->held.context) {
        return "the stream and the buffer are in different contexts";
    }
    if (transfer->call->direction == HR_WRITE && !hr_file_choose_writer(file, HR_WRITER_STREAMS)) {
        return "this handle's writes go through cuFile";
    }
    return hr_pool_start() < 0 ? "no thread could be started" : NULL;
}

/* Returns NULL having joined the stream's queue, or else why it cannot. */
static const char *join_queue(struct hr_order *order)
{
    const struct hr_transfer *transfer = &order->run->transfer;
    struct hr_stream_queue *queue = hr_stream_queue_join(order->held.context, order->held.stream);
    if (queue == NULL) {
        return "too many streams have such transfers pending";
    }
    if (hr_transfer_is_on_gpu(transfer) && !hr_stream_queue_grow(queue, &transfer->staging, 1)) {
        hr_stream_queue_leave(queue);
        return "no pinned staging memory was to be had for it";
    }
    order->ring = (struct hr_slot_ring){.call = transfer->call, .queue = queue};
    return NULL;
}

/* The size is asked for after the promise, in case a write ends between the two. */
static void note_file(struct hr_order *order)
{
    const struct hr_transfer *transfer = &order->run->transfer;
    order->end = transfer->source->end;
    struct stat status;
    if (fstat(transfer->source->file->local.fd, &status) < 0) {
        return;
    }
    if (transfer->call->direction == HR_READ) {
        order->ring.promised_size = hr_stream_queue_promised_size(order->ring.queue, &status);
        return;
    }
    order->task.device = status.st_dev;
    order->task.inode = status.st_ino;
    order->task.written_end = order->end;
}

static void start(struct hr_order *order)
{
    const struct hr_transfer *transfer = &order->run->transfer;
    struct hr_slot_ring *ring = &order->ring;
    struct hr_stream_queue *queue = ring->queue;
    ring->copy_count = hr_transfer_is_on_gpu(transfer) ? transfer->plan.chunk_count : 0;
    hr_stream_queue_grow(queue, &transfer->staging, ring->copy_count);
    memcpy((void *)ring->slots, (const void *)queue->ring, sizeof ring->slots);
    ring->size = queue->ring_size;
    ring->first_step = queue->last_step + 1;
    queue->last_step = ring->first_step + (uint32_t)ring->copy_count;
    order->tells_outcome = transfer->call->options.on_outcome != NULL;
    order->task.run = run_task;
    order->task.retire = retire;
    /* The task comes first, since CUDA's queue may be full until it opens some gates. */
    hr_stream_queue_add(queue, &order->task);
    queue_all(order);
}

bool hr_order_submit(struct hr_order *order, struct hr_run *run, void (*complete)(void *),
                     void *argument)
{
    struct hr_call *call = run->transfer.call;
    order->run = run;
    const char *obstacle = find_obstacle(order);
    obstacle = obstacle != NULL ? obstacle : join_queue(order);
    if (obstacle != NULL) {
        hr_tally_note(&call->tally, HR_REASON_ORDER_BLOCKED, obstacle);
        return false;
    }
    struct hr_stream_queue *queue = order->ring.queue;
    run->transfer.slot_ring = &order->ring;
    order->completion = (struct hr_job){.turn = do_nothing,
                                        .retire = complete,
                                        .argument = argument,
                                        .group = run->job.group,
                                        .pool_size = run->job.pool_size};
    call->options.on_progress = NULL;
    note_file(order);
    bool is_planned = hr_run_prepare(run);
    if (is_planned) {
        start(order);
    }
    hr_stream_queue_leave(queue);
    if (!is_planned) {
        /* Or the outcome would be told ahead of the stream's earlier ones. */
        if (call->options.on_outcome != NULL) {
            synchronise(order);
        }
        complete(argument);
    }
    return true;
}
