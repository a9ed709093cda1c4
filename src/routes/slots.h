/*
 * A chunk's slot, and the way between it and the GPU. Ordinarily slots come from the arena and
 * copies are queued as they fill. A stream-ordered call has its slots and its copies already.
 */
#ifndef HR_ROUTES_SLOTS_H
#define HR_ROUTES_SLOTS_H

#include "gpu/scatter.h"
#include "routes/route.h"

/* Gives a slot back that has nothing to send. Ignores NULL. */
void hr_slot_release(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot);

/* Where a slot has room for a table of segments that the kernel can read. */
static inline struct hr_range *hr_slot_table(const struct hr_slot *slot)
{
    return (struct hr_range *)(void *)(slot->memory + hr_pack_layout(slot->size).table_at);
}

/*
 * The copies between a slot and the caller's memory. A segment's offset is in the slot, and its
 * position is from the chunk's address. A plain or joined chunk passes NULL and 0 for its segments.
 */
struct hr_scatter hr_slot_describe(const struct hr_transfer *transfer, const struct hr_chunk *chunk,
                                   const struct hr_slot *slot, const struct hr_range *segments,
                                   size_t count);

/* Makes those copies for a write. More than one segment must lie in the slot's table. */
int hr_slot_fill(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot,
                 const struct hr_range *segments, size_t count);

/* As hr_slot_fill for a read. It releases the slot whatever the result. */
int hr_slot_empty(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot,
                  const struct hr_range *segments, size_t count);

/* For work that the plan gave no slot. NULL once the call has stopped. */
struct hr_slot *hr_slot_await(struct hr_transfer *transfer);

/* Notes for the report that `nbytes` passed through the slot, which may be NULL. */
void hr_slot_account(struct hr_transfer *transfer, const struct hr_slot *slot, uint64_t nbytes);

/* The gather kernels, or NULL with the reason noted for the report. */
const struct hr_kernels *hr_transfer_kernels(struct hr_transfer *transfer);

#endif
