#include "transfer/staging.h"

#include "base/clock.h"
#include "gpu/scatter.h"

/* A launch costs about as much as this many copies. */
#define MAX_SEPARATE_COPIES 4

void hr_staging_release(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                        struct hr_slot *slot)
{
    if (hr_order_is_queued(&transfer->order)) {
        hr_order_pass(&transfer->order, (size_t)(chunk - transfer->plan.chunks));
    } else {
        hr_arena_release(&transfer->staging, slot);
    }
}

/* With more than one, the segments lie in the slot themselves. */
static struct hr_scatter describe(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                                  const struct hr_slot *slot, const struct hr_range *segments,
                                  size_t count)
{
    struct hr_scatter scatter = {.to_host = transfer->direction == HR_WRITE,
                                 .host = slot->memory,
                                 .host_end = slot->size,
                                 .buffer = chunk->address,
                                 .buffer_size = transfer->list.buffer_size,
                                 .segments = segments,
                                 .count = count};
    if (count > MAX_SEPARATE_COPIES && slot->pin_error == CUDA_SUCCESS) {
        const char *obstacle;
        scatter.kernels = hr_kernels_for(transfer->memory.context, &obstacle);
        transfer->kernel_obstacle = obstacle;
    }
    return scatter;
}

int hr_staging_send(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                    struct hr_slot *slot, const struct hr_range *segments, size_t count)
{
    if (hr_order_is_queued(&transfer->order)) {
        hr_staging_release(transfer, chunk, slot);
        return 0;
    }
    struct hr_scatter scatter = describe(transfer, chunk, slot, segments, count);
    return hr_arena_send(&transfer->staging, slot, hr_scatter_work(&scatter));
}

int hr_staging_fetch(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot, const struct hr_range *segments, size_t count)
{
    if (hr_order_is_queued(&transfer->order)) {
        return 0;
    }
    struct hr_scatter scatter = describe(transfer, chunk, slot, segments, count);
    return hr_arena_fetch(&transfer->staging, slot, hr_scatter_work(&scatter));
}

struct hr_slot *hr_staging_await(struct hr_transfer *transfer)
{
    struct hr_slot *slot = NULL;
    while (slot == NULL && hr_transfer_is_running(transfer)) {
        if (hr_arena_acquire(&transfer->staging, hr_now() + HR_SLOT_PATIENCE, &slot) < 0) {
            hr_transfer_fail(transfer);
        }
    }
    return slot;
}

void hr_staging_account(struct hr_transfer *transfer, const struct hr_slot *slot, uint64_t nbytes)
{
    if (slot == NULL) {
        return;
    }
    transfer->staged_bytes += nbytes;
    if (transfer->memory.kind == HR_MEMORY_GPU && slot->pin_error != CUDA_SUCCESS) {
        transfer->pin_error = slot->pin_error;
    }
}
