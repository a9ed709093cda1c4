/* One thread's turn at a run: it claims chunks and their slots, and hands them to their route. */
#include "base/thread.h"
#include "engine/run.h"

/* An opening that finds a slot takes a few microseconds, and waking a sleeper many times that. */
#define OPENING_SPIN (20 * HR_MICROSECOND)

/* Few enough that other files get their turns, and enough that the pool's lock stays quiet. */
#define PIECES_PER_TURN 16

static bool has_unclaimed(const struct hr_transfer *transfer)
{
    return hr_transfer_is_running(transfer) &&
           atomic_load(&transfer->next_chunk) < transfer->plan.chunk_count;
}

static bool is_batchable(const struct hr_chunk *chunk)
{
    return chunk->route == HR_ROUTE_ODIRECT && chunk->range_count == 0;
}

static bool may_join(const struct hr_chunk_batch *batch, const struct hr_chunk *chunk)
{
    return batch->count == 0 || (is_batchable(chunk) && chunk->source == batch->chunks[0]->source);
}

/*
 * Adds the next chunk to the batch, if it may join. The slot comes first, so that a claimed chunk
 * never waits for memory. Only an empty batch waits for one, since waiting while holding could
 * deadlock. In a stream's order each chunk has a slot of its own, with nothing to give back.
 */
static bool claim_one(struct hr_transfer *transfer, struct hr_chunk_batch *batch)
{
    struct hr_slot *slot = NULL;
    const struct hr_chunk *claimed = NULL;
    size_t index = atomic_load(&transfer->next_chunk);
    while (claimed == NULL && index < transfer->plan.chunk_count &&
           hr_transfer_is_running(transfer) && may_join(batch, &transfer->plan.chunks[index])) {
        const struct hr_chunk *chunk = &transfer->plan.chunks[index];
        if (chunk->staged && (slot == NULL || transfer->slot_ring != NULL)) {
            uint64_t deadline = batch->count == 0 ? hr_now() + HR_SLOT_PATIENCE : 0;
            if (transfer->slot_ring != NULL) {
                slot = hr_slot_ring_await(transfer->slot_ring, index, deadline);
            } else if (hr_arena_acquire(&transfer->staging, deadline, &slot) < 0) {
                hr_transfer_fail(transfer);
            }
            if (slot == NULL) {
                break;
            }
        }
        if (atomic_compare_exchange_strong(&transfer->next_chunk, &index, index + 1)) {
            claimed = chunk;
        }
    }
    if (slot != NULL && transfer->slot_ring == NULL && (claimed == NULL || !claimed->staged)) {
        hr_arena_release(&transfer->staging, slot);
        slot = NULL;
    }
    if (claimed != NULL) {
        batch->chunks[batch->count] = claimed;
        batch->slots[batch->count++] = slot;
    }
    return claimed != NULL;
}

static void claim_batch(struct hr_transfer *transfer, struct hr_chunk_batch *batch)
{
    batch->count = 0;
    bool grows = claim_one(transfer, batch) && is_batchable(batch->chunks[0]) &&
                 hr_transfer_uses_io_uring(transfer);
    while (grows && batch->count < transfer->plan.batch) {
        grows = claim_one(transfer, batch);
    }
}

static void move_batch(struct hr_transfer *transfer, const struct hr_chunk_batch *batch)
{
    if (batch->count > 0 && hr_routes[batch->chunks[0]->kind]->move(transfer, batch) < 0) {
        hr_transfer_fail_at(transfer, batch->chunks[0]->source);
    }
}

static void spin_while_opening(const struct hr_sharing *sharing)
{
    uint64_t end = sharing->is_opening ? hr_now() + OPENING_SPIN : 0;
    while (sharing->is_opening && hr_now() < end) {
        hr_relax();
    }
}

enum claim {
    NOTHING,
    PIECE,
    MUST_OPEN /* the caller must now call end_opening */
};

/* Waits up to `deadline` for another thread's opening. Gives MUST_OPEN only if `may_open`. */
static enum claim claim_piece(struct hr_sharing *sharing, bool may_open, uint64_t deadline,
                              struct hr_piece *piece)
{
    enum claim result = NOTHING;
    spin_while_opening(sharing);
    pthread_mutex_lock(&sharing->lock);
    if (sharing->is_opening) {
        hr_cond_wait_until(&sharing->opened, &sharing->lock, deadline);
    }
    const struct hr_chunk *chunk = sharing->chunk;
    if (chunk != NULL) {
        size_t length = hr_min(chunk->piece_size, chunk->length - sharing->claimed);
        *piece = (struct hr_piece){chunk, sharing->slot, sharing->claimed, length};
        sharing->claimed += length;
        if (sharing->claimed == chunk->length) {
            sharing->chunk = NULL;
        }
        result = PIECE;
    } else if (may_open && !sharing->is_opening) {
        sharing->is_opening = true;
        result = MUST_OPEN;
    }
    pthread_mutex_unlock(&sharing->lock);
    return result;
}

/* `chunk` is NULL if there turned out to be nothing to share. */
static void end_opening(struct hr_sharing *sharing, const struct hr_chunk *chunk,
                        struct hr_slot *slot)
{
    if (slot != NULL) {
        slot->unfilled = chunk->length;
    }
    pthread_mutex_lock(&sharing->lock);
    sharing->chunk = chunk;
    sharing->slot = slot;
    sharing->claimed = 0;
    sharing->is_opening = false;
    pthread_mutex_unlock(&sharing->lock);
    pthread_cond_broadcast(&sharing->opened);
}

/* The plan only took a sample, and a cold chunk is better read whole. */
static bool should_share(const struct hr_chunk *chunk)
{
    const struct hr_source_facts *facts = &chunk->source->facts;
    return chunk->piece_size < chunk->length &&
           facts->residency(facts->cache, chunk->offset + chunk->length - 1, 1) !=
               HR_RESIDENCY_COLD;
}

/* Returns the chunk that it opened, or NULL having moved whatever came next by itself. */
static const struct hr_chunk *open_next_chunk(struct hr_run *run)
{
    struct hr_chunk_batch batch;
    claim_batch(&run->transfer, &batch);
    if (batch.count == 1 && should_share(batch.chunks[0])) {
        end_opening(&run->sharing, batch.chunks[0], batch.slots[0]);
        return batch.chunks[0];
    }
    end_opening(&run->sharing, NULL, NULL);
    move_batch(&run->transfer, &batch);
    return NULL;
}

/* A stopped run's pieces are still claimed, so that their slot comes free. */
static void move_pieces(struct hr_run *run)
{
    struct hr_transfer *transfer = &run->transfer;
    const struct hr_chunk *opened = NULL;
    for (int count = 0; count < PIECES_PER_TURN || (opened != NULL && run->sharing.chunk == opened);
         count++) {
        struct hr_piece piece;
        enum claim result = claim_piece(&run->sharing, has_unclaimed(transfer),
                                        hr_now() + HR_SLOT_PATIENCE, &piece);
        if (result == PIECE) {
            if (hr_routes[piece.chunk->kind]->move_piece(transfer, &piece) < 0) {
                hr_transfer_fail_at(transfer, piece.chunk->source);
            }
            continue;
        }
        opened = result == MUST_OPEN ? open_next_chunk(run) : NULL;
        if (opened == NULL) {
            return;
        }
    }
}

bool hr_run_advance(struct hr_run *run)
{
    struct hr_transfer *transfer = &run->transfer;
    for (int kind = 0; kind < HR_ROUTE_KIND_COUNT; kind++) {
        if (transfer->states[kind] != NULL && hr_routes[kind]->take_turn != NULL &&
            hr_routes[kind]->take_turn(transfer)) {
            return true;
        }
    }
    if (transfer->plan.piece_count > transfer->plan.chunk_count) {
        move_pieces(run);
    } else {
        struct hr_chunk_batch batch;
        claim_batch(transfer, &batch);
        move_batch(transfer, &batch);
    }
    return has_unclaimed(transfer) || (hr_transfer_is_running(transfer) &&
                                       (run->sharing.is_opening || run->sharing.chunk != NULL));
}

/* Whether its next chunk waits for a slot that a stalled thread on the same file has. */
static bool is_stuck(const struct hr_transfer *transfer)
{
    return transfer->slot_ring != NULL && transfer->slot_ring->copy_count > 0
               ? hr_stream_queue_is_stalled(transfer->slot_ring->queue)
               : transfer->staging.share->is_stuck;
}

bool hr_run_take_turn(struct hr_run *run)
{
    bool has_more;
    do {
        has_more = hr_run_advance(run);
    } while (has_more && is_stuck(&run->transfer));
    return has_more;
}
