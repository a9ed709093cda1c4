/* One thread's turn at a transfer: claim chunks, stage them, run their I/O and pass them on. */
#include "base/arith.h"
#include "base/clock.h"
#include "observe/trace.h"
#include "routes/file_list.h"
#include "routes/pack.h"
#include "staging/staging.h"
#include "storage/local_io.h"
#include "storage/ring.h"

/* Few enough that other files get their turns, and enough that the pool's lock stays quiet. */
#define PIECES_PER_TURN 16

struct batch {
    size_t count;
    const struct hr_chunk *chunks[HR_MAX_BATCH];
    struct hr_slot *slots[HR_MAX_BATCH]; /* NULL where the chunk moves in place */
    struct hr_operation operations[HR_MAX_BATCH];
};

bool hr_transfer_uses_ring(const struct hr_transfer *transfer)
{
    return transfer->settings.io_uring == HR_AUTO && hr_ring_refusal_since(hr_now()) == 0;
}

static bool has_unclaimed(const struct hr_transfer *transfer)
{
    return hr_transfer_is_running(transfer) &&
           atomic_load(&transfer->next_chunk) < transfer->plan.chunk_count;
}

static bool can_be_batched(const struct hr_chunk *chunk)
{
    return chunk->route == HR_ROUTE_ODIRECT && chunk->range_count == 0;
}

/* In a stream's order each chunk has a slot of its own, so there is nothing to hold or give back.
 */
static bool claim_in_order(struct hr_transfer *transfer, struct batch *batch)
{
    size_t index = atomic_load(&transfer->next_chunk);
    while (index < transfer->plan.chunk_count && hr_transfer_is_running(transfer)) {
        const struct hr_chunk *chunk = &transfer->plan.chunks[index];
        uint64_t deadline = batch->count == 0 ? hr_now() + HR_SLOT_PATIENCE : 0;
        struct hr_slot *slot = batch->count == 0 || can_be_batched(chunk)
                                   ? hr_order_await_slot(transfer, index, deadline)
                                   : NULL;
        if (slot == NULL) {
            return false;
        }
        if (atomic_compare_exchange_weak(&transfer->next_chunk, &index, index + 1)) {
            batch->chunks[batch->count] = chunk;
            batch->slots[batch->count++] = slot;
            return true;
        }
    }
    return false;
}

/*
 * Adds the next chunk to the batch, if it may join. The slot comes first, so that a claimed chunk
 * never waits for memory. Only an empty batch waits for one, since waiting while holding could
 * deadlock.
 */
static bool claim_one(struct hr_transfer *transfer, struct batch *batch)
{
    if (transfer->order.copy_count > 0) {
        return claim_in_order(transfer, batch);
    }
    struct hr_slot *slot = NULL;
    const struct hr_chunk *claimed = NULL;
    size_t index = atomic_load(&transfer->next_chunk);
    while (claimed == NULL && index < transfer->plan.chunk_count &&
           hr_transfer_is_running(transfer)) {
        const struct hr_chunk *chunk = &transfer->plan.chunks[index];
        if (batch->count > 0 && !can_be_batched(chunk)) {
            break;
        }
        if (chunk->staged && slot == NULL) {
            uint64_t deadline = batch->count == 0 ? hr_now() + HR_SLOT_PATIENCE : 0;
            if (hr_arena_acquire(&transfer->staging, deadline, &slot) < 0) {
                hr_transfer_fail(transfer);
            }
            if (slot == NULL) {
                break;
            }
        } else if (atomic_compare_exchange_weak(&transfer->next_chunk, &index, index + 1)) {
            claimed = chunk;
        }
    }
    if (slot != NULL && (claimed == NULL || !claimed->staged)) {
        hr_arena_release(&transfer->staging, slot);
        slot = NULL;
    }
    if (claimed != NULL) {
        batch->chunks[batch->count] = claimed;
        batch->slots[batch->count++] = slot;
    }
    return claimed != NULL;
}

static void claim_batch(struct hr_transfer *transfer, struct batch *batch)
{
    batch->count = 0;
    bool grows = claim_one(transfer, batch) && can_be_batched(batch->chunks[0]) &&
                 hr_transfer_uses_ring(transfer);
    while (grows && batch->count < transfer->plan.batch) {
        grows = claim_one(transfer, batch);
    }
}

/* A direct read takes whole blocks, and its slot has room for them. */
static struct hr_operation operation_for(const struct hr_transfer *transfer,
                                         const struct hr_chunk *chunk, const struct hr_slot *slot)
{
    bool direct = chunk->route == HR_ROUTE_ODIRECT;
    size_t alignment = direct ? transfer->facts.direct_alignment : 1;
    uint64_t start = hr_align_down(chunk->offset, alignment);
    uint64_t end = chunk->offset + chunk->length;
    return (struct hr_operation){.memory = slot != NULL ? slot->memory : chunk->address,
                                 .offset = start,
                                 .length = hr_align_up(end, alignment) - start,
                                 .needed = end - start,
                                 .direct = direct};
}

/* Counts what happened, which is not always what was planned. */
static void account(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                    const struct hr_slot *slot, const struct hr_operation *operation)
{
    transfer->route_bytes[operation->direct ? HR_ROUTE_ODIRECT : HR_ROUTE_BUFFERED] +=
        chunk->length;
    if (operation->by_ring) {
        transfer->ring_bytes += chunk->length;
    }
    if (chunk->route == HR_ROUTE_ODIRECT && !operation->direct) {
        transfer->reasons |= atomic_load(&transfer->file->local.direct_refusal) != 0
                                 ? HR_BECAUSE(DIRECT_REFUSED)
                                 : HR_BECAUSE(DIRECT_RETRIED);
    }
    hr_staging_account(transfer, slot, chunk->length);
}

static int run_operations(struct hr_transfer *transfer, struct hr_operation *operations,
                          size_t count)
{
    bool direct = operations[0].direct;
    uint64_t nbytes = 0;
    for (size_t i = 0; i < count; i++) {
        nbytes += operations[i].needed;
    }
    hr_trace_push(hr_route_name(direct ? HR_ROUTE_ODIRECT : HR_ROUTE_BUFFERED), nbytes);
    struct hr_local *file = &transfer->file->local;
    int rc = 0;
    /* Only direct ones come several at a time. */
    if (!direct && hr_mapping_write(&transfer->mapping, file, operations)) {
        transfer->reasons |= HR_BECAUSE(MAPPED_WRITE);
    } else {
        rc = hr_local_run(file, transfer->direction, direct && hr_transfer_uses_ring(transfer),
                          operations, count);
    }
    hr_trace_pop();
    return rc;
}

static void run_local_batch(struct hr_transfer *transfer, struct batch *batch)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < batch->count; i++) {
        batch->operations[i] = operation_for(transfer, batch->chunks[i], batch->slots[i]);
        if (transfer->direction == HR_WRITE && batch->slots[i] != NULL) {
            rc = hr_staging_fill(transfer, batch->chunks[i], batch->slots[i]);
        }
    }
    if (rc == 0 && batch->count > 0) {
        const struct hr_chunk *first = batch->chunks[0];
        if (first->is_in_long_read) {
            hr_page_cache_fault_in(&transfer->file->local, first->offset, first->length);
        }
        rc = run_operations(transfer, batch->operations, batch->count);
    }
    for (size_t i = 0; i < batch->count; i++) {
        const struct hr_chunk *chunk = batch->chunks[i];
        struct hr_slot *slot = batch->slots[i];
        if (rc == 0) {
            account(transfer, chunk, slot, &batch->operations[i]);
        }
        if (slot != NULL && rc == 0 && transfer->direction == HR_READ) {
            rc = hr_staging_empty(transfer, chunk, slot, hr_chunk_skew(chunk, &transfer->facts));
        } else if (slot != NULL) {
            hr_staging_release(transfer, chunk, slot);
        }
    }
    if (rc < 0) {
        hr_transfer_fail(transfer);
    }
}

/* Takes a chunk that its route has declined through the page cache, a slot at a time. */
static int stage_instead(struct hr_transfer *transfer, const struct hr_chunk *chunk)
{
    transfer->reasons |= HR_BECAUSE(GPU_STAGED);
    struct hr_chunk part = *chunk;
    part.route = HR_ROUTE_BUFFERED;
    struct batch batch = {.count = 1, .chunks = {&part}};
    for (size_t done = 0;
         done < chunk->length && (batch.slots[0] = hr_staging_await(transfer)) != NULL;
         done += part.length) {
        if (chunk->range_count > 0) {
            return hr_pack_move(transfer, &part, batch.slots[0]);
        }
        part.offset = chunk->offset + done;
        part.address = chunk->address + done;
        part.length = (uint32_t)hr_min(chunk->length - done, transfer->staging.slot_size);
        run_local_batch(transfer, &batch);
    }
    return 0;
}

static void run_batch(struct hr_transfer *transfer, struct batch *batch)
{
    if (batch->count == 0) {
        return;
    }
    const struct hr_chunk *chunk = batch->chunks[0];
    int rc = 0;
    if (transfer->files != NULL) {
        rc = hr_files_move(transfer, chunk, batch->slots[0]);
    } else if (hr_chunk_is_for_cufile(chunk)) {
        rc = hr_gds_move(transfer, chunk);
        rc = rc == HR_GDS_DECLINED ? stage_instead(transfer, chunk) : rc;
    } else if (chunk->route == HR_ROUTE_RESIDENT) {
        rc = hr_resident_move(transfer, chunk, batch->slots[0]);
        rc = rc == HR_RESIDENT_DECLINED ? stage_instead(transfer, chunk) : rc;
    } else if (chunk->range_count > 0) {
        rc = hr_pack_move(transfer, chunk, batch->slots[0]);
    } else {
        run_local_batch(transfer, batch);
    }
    if (rc < 0) {
        hr_transfer_fail(transfer);
    }
}

static void claim_and_run_batch(struct hr_transfer *transfer)
{
    struct batch batch;
    claim_batch(transfer, &batch);
    run_batch(transfer, &batch);
}

/* A stopped transfer's pieces are still claimed, but not read, so that their slot comes free. */
static void run_piece(struct hr_transfer *transfer, const struct hr_piece *piece)
{
    char *memory = piece->slot != NULL ? piece->slot->memory : piece->chunk->address;
    struct hr_operation operation = {.memory = memory + piece->start,
                                     .offset = piece->chunk->offset + piece->start,
                                     .length = piece->length,
                                     .needed = piece->length};
    if (hr_transfer_is_running(transfer) && run_operations(transfer, &operation, 1) < 0) {
        hr_transfer_fail(transfer);
    }
    if (piece->slot == NULL) {
        transfer->route_bytes[HR_ROUTE_BUFFERED] +=
            hr_transfer_is_running(transfer) ? piece->length : 0;
        return;
    }
    if (!hr_sharing_finish(piece)) {
        return;
    }
    if (!hr_transfer_is_running(transfer)) {
        hr_staging_release(transfer, piece->chunk, piece->slot);
        return;
    }
    account(transfer, piece->chunk, piece->slot, &operation);
    if (hr_staging_empty(transfer, piece->chunk, piece->slot, 0) < 0) {
        hr_transfer_fail(transfer);
    }
}

/* The plan only sampled the extent, and a cold chunk is better read whole. */
static bool should_share(struct hr_transfer *transfer, const struct hr_chunk *chunk)
{
    return chunk->piece_size < chunk->length &&
           !hr_page_cache_ends_cold(&transfer->file->local, chunk->offset, chunk->length);
}

/* Returns the chunk that it opened, or NULL having run whatever came next by itself. */
static const struct hr_chunk *open_next_chunk(struct hr_transfer *transfer)
{
    struct batch batch;
    claim_batch(transfer, &batch);
    if (batch.count == 1 && should_share(transfer, batch.chunks[0])) {
        hr_sharing_open(&transfer->sharing, batch.chunks[0], batch.slots[0]);
        return batch.chunks[0];
    }
    hr_sharing_open(&transfer->sharing, NULL, NULL);
    run_batch(transfer, &batch);
    return NULL;
}

static void claim_and_run_pieces(struct hr_transfer *transfer)
{
    const struct hr_chunk *opened = NULL;
    for (int count = 0; count < PIECES_PER_TURN || hr_sharing_is_open(&transfer->sharing, opened);
         count++) {
        struct hr_piece piece;
        enum hr_sharing_result result = hr_sharing_claim(
            &transfer->sharing, has_unclaimed(transfer), hr_now() + HR_SLOT_PATIENCE, &piece);
        if (result == HR_SHARING_PIECE) {
            run_piece(transfer, &piece);
            continue;
        }
        opened = result == HR_SHARING_MUST_OPEN ? open_next_chunk(transfer) : NULL;
        if (opened == NULL) {
            return;
        }
    }
}

bool hr_transfer_advance(struct hr_transfer *transfer)
{
    if (transfer->drawn.run != NULL) {
        return hr_draw_advance(transfer);
    }
    if (hr_plan_has_pieces(&transfer->plan)) {
        claim_and_run_pieces(transfer);
    } else {
        claim_and_run_batch(transfer);
    }
    return has_unclaimed(transfer) ||
           (hr_transfer_is_running(transfer) && hr_sharing_has_work(&transfer->sharing));
}

/* Whether its next chunk waits for a slot that a stalled thread on the same file has. */
static bool is_stuck(const struct hr_transfer *transfer)
{
    return transfer->order.copy_count > 0 ? hr_lane_is_stalled(transfer->order.lane)
                                          : transfer->file->staging.is_stuck;
}

bool hr_transfer_take_turn(struct hr_transfer *transfer)
{
    bool has_more;
    do {
        has_more = hr_transfer_advance(transfer);
    } while (has_more && is_stuck(transfer));
    return has_more;
}
