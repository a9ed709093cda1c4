#include "routes/slots.h"

#include "base/pages.h"
#include "gpu/scatter.h"

/* A launch costs about as much as this many copies. */
#define MAX_SEPARATE_COPIES 4

void hr_slot_release(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot)
{
    if (transfer->ring != NULL) {
        hr_slot_ring_pass(transfer->ring, (size_t)(chunk - transfer->plan.chunks));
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

/* With more than one, the segments lie in the slot themselves. */
static struct hr_scatter describe(struct hr_transfer *transfer, const struct hr_chunk *chunk,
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
    /* Loading kernels would wait for the stream that a stream-ordered transfer holds back. */
    if (count > MAX_SEPARATE_COPIES && slot->pin_error == CUDA_SUCCESS && transfer->ring == NULL) {
        scatter.kernels = hr_transfer_kernels(transfer);
    }
    return scatter;
}

static int send_slot(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot, const struct hr_scatter *scatter)
{
    if (transfer->ring != NULL) {
        hr_slot_release(transfer, chunk, slot);
        return 0;
    }
    return hr_arena_send(&transfer->staging, slot, hr_scatter_work(scatter));
}

static int fetch_slot(struct hr_transfer *transfer, struct hr_slot *slot,
                      const struct hr_scatter *scatter)
{
    return transfer->ring != NULL
               ? 0
               : hr_arena_fetch(&transfer->staging, slot, hr_scatter_work(scatter));
}

int hr_slot_send(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot,
                 const struct hr_range *segments, size_t count)
{
    struct hr_scatter scatter = describe(transfer, chunk, slot, segments, count);
    return send_slot(transfer, chunk, slot, &scatter);
}

int hr_slot_fetch(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot,
                  const struct hr_range *segments, size_t count)
{
    struct hr_scatter scatter = describe(transfer, chunk, slot, segments, count);
    return fetch_slot(transfer, slot, &scatter);
}

/* Here the segments' offsets are the file's. `whole` is room for one. */
static struct hr_scatter describe_chunk(const struct hr_transfer *transfer,
                                        const struct hr_chunk *chunk, char *bytes,
                                        struct hr_range *whole)
{
    bool is_joined = chunk->joined_count > 0;
    *whole = (struct hr_range){chunk->offset, chunk->length, 0};
    return (struct hr_scatter){.to_host = transfer->call->direction == HR_WRITE,
                               .host = bytes,
                               .host_start = chunk->offset,
                               .host_end = chunk->offset + chunk->length,
                               .buffer = chunk->address,
                               .segments = is_joined ? transfer->extents->items + chunk->first_range
                                                     : whole,
                               .count = is_joined ? chunk->joined_count : 1};
}

static int copy_on_host(const struct hr_scatter *scatter)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < scatter->count; i++) {
        struct hr_range segment =
            hr_range_clip(scatter->segments[i], scatter->host_start, scatter->host_end);
        char *ours = scatter->host + (segment.offset - scatter->host_start);
        char *theirs = scatter->buffer + segment.position;
        rc = scatter->to_host ? hr_copy_from_caller(ours, theirs, segment.length)
                              : hr_copy_to_caller(theirs, ours, segment.length);
    }
    return rc;
}

int hr_slot_fill(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot)
{
    struct hr_range whole;
    struct hr_scatter scatter = describe_chunk(transfer, chunk, slot->memory, &whole);
    return hr_transfer_is_on_gpu(transfer) ? fetch_slot(transfer, slot, &scatter)
                                           : copy_on_host(&scatter);
}

int hr_slot_empty(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot)
{
    struct hr_range whole;
    struct hr_scatter scatter =
        describe_chunk(transfer, chunk, slot->memory + hr_chunk_skew(chunk), &whole);
    if (hr_transfer_is_on_gpu(transfer)) {
        return send_slot(transfer, chunk, slot, &scatter);
    }
    int rc = copy_on_host(&scatter);
    hr_arena_release(&transfer->staging, slot);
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
