#include "routes/slots.h"

#include "base/pages.h"

/* A launch costs about as much as this many copies. */
#define MAX_SEPARATE_COPIES 4

void hr_slot_release(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot)
{
    if (slot == NULL) {
        return;
    }
    if (transfer->slot_ring != NULL) {
        hr_slot_ring_pass(transfer->slot_ring, (size_t)(chunk - transfer->plan.chunks));
    } else {
        hr_arena_release(&transfer->staging, slot);
    }
}

const struct hr_kernels *hr_transfer_kernels(struct hr_transfer *transfer)
{
    const char *obstacle;
    const struct hr_kernels *kernels = hr_kernels_for(transfer->extents->memory.context, &obstacle);
    if (kernels == NULL) {
        hr_tally_note(&transfer->call->tally, HR_REASON_NO_KERNELS, obstacle);
    }
    return kernels;
}

struct hr_scatter hr_slot_describe(const struct hr_transfer *transfer, const struct hr_chunk *chunk,
                                   const struct hr_slot *slot, const struct hr_range *segments,
                                   size_t count)
{
    struct hr_scatter scatter = {.to_host = transfer->call->direction == HR_WRITE,
                                 .host = slot->memory,
                                 .host_end = slot->size,
                                 .buffer = chunk->address,
                                 .buffer_size = transfer->extents->buffer_size,
                                 .segments = segments,
                                 .count = count};
    if (segments == NULL) {
        /* Offsets are then the file's, so that a joined chunk's extents serve as its segments. */
        scatter.host += hr_chunk_skew(chunk);
        scatter.host_start = chunk->offset;
        scatter.host_end = chunk->offset + chunk->length;
        scatter.segments =
            chunk->joined_count > 0 ? transfer->extents->items + chunk->first_range : NULL;
        scatter.count = hr_max(chunk->joined_count, 1);
    }
    return scatter;
}

static const struct hr_kernels *kernels_for_table(struct hr_transfer *transfer,
                                                  const struct hr_slot *slot, size_t count)
{
    return count > MAX_SEPARATE_COPIES && slot->pin_error == CUDA_SUCCESS
               ? hr_transfer_kernels(transfer)
               : NULL;
}

/* In a loop that frees one table and reads the next, that would take a third of the time. */
static bool would_wait_for_wiping(const struct hr_transfer *transfer, const struct hr_slot *slot,
                                  size_t count)
{
    return transfer->extents->is_decoded && count <= MAX_SEPARATE_COPIES &&
           slot->pin_error == CUDA_SUCCESS &&
           hr_context_is_wiping(transfer->extents->memory.context);
}

/* It refers to `scatter`. */
static struct hr_stream_work sending(struct hr_transfer *transfer, const struct hr_slot *slot,
                                     struct hr_scatter *scatter, size_t count)
{
    if (would_wait_for_wiping(transfer, slot, scatter->count)) {
        scatter->kernels = hr_transfer_kernels(transfer);
        return scatter->kernels != NULL ? hr_scatter_stretches(scatter) : hr_scatter_work(scatter);
    }
    scatter->kernels = kernels_for_table(transfer, slot, count);
    return hr_scatter_work(scatter);
}

static int copy_on_host(const struct hr_scatter *scatter)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < scatter->count; i++) {
        struct hr_range segment = hr_scatter_segment(scatter, i);
        char *ours = scatter->host + segment.offset;
        char *theirs = scatter->buffer + segment.position;
        rc = scatter->to_host ? hr_copy_from_caller(ours, theirs, segment.length)
                              : hr_copy_to_caller(theirs, ours, segment.length);
    }
    return rc;
}

int hr_slot_fill(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot,
                 const struct hr_range *segments, size_t count)
{
    struct hr_scatter scatter = hr_slot_describe(transfer, chunk, slot, segments, count);
    if (hr_transfer_is_on_gpu(transfer) && transfer->slot_ring == NULL) {
        scatter.kernels = kernels_for_table(transfer, slot, count);
        return hr_arena_fetch(&transfer->staging, slot, hr_scatter_work(&scatter));
    }
    return hr_transfer_is_on_gpu(transfer) ? 0 : copy_on_host(&scatter);
}

int hr_slot_empty(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot,
                  const struct hr_range *segments, size_t count)
{
    struct hr_scatter scatter = hr_slot_describe(transfer, chunk, slot, segments, count);
    if (hr_transfer_is_on_gpu(transfer) && transfer->slot_ring == NULL) {
        return hr_arena_send(&transfer->staging, slot, sending(transfer, slot, &scatter, count));
    }
    int rc = hr_transfer_is_on_gpu(transfer) ? 0 : copy_on_host(&scatter);
    hr_slot_release(transfer, chunk, slot);
    return rc;
}

struct hr_slot *hr_slot_await(struct hr_transfer *transfer)
{
    struct hr_slot *slot;
    if (hr_arena_await(&transfer->staging, &transfer->call->outcome, &slot) < 0) {
        hr_transfer_fail(transfer);
    }
    return slot;
}

void hr_slot_account(struct hr_transfer *transfer, const struct hr_slot *slot, uint64_t nbytes)
{
    if (slot == NULL) {
        return;
    }
    transfer->call->tally.staged_bytes += nbytes;
    if (hr_transfer_is_on_gpu(transfer) && slot->pin_error != CUDA_SUCCESS) {
        hr_tally_note(&transfer->call->tally, HR_REASON_PIN_REFUSED,
                      hr_cuda_error_name(slot->pin_error));
    }
}
