/*
 * A chunk's slot, and the way between it and the GPU. Ordinarily slots come from the arena and
 * copies are queued as they fill. A stream-ordered transfer has its slots and its copies already.
 */
#ifndef HR_ROUTES_SLOTS_H
#define HR_ROUTES_SLOTS_H

#include "gpu/scatter.h"
#include "routes/route.h"

/* Gives a slot back that has nothing to send. */
void hr_slot_release(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot);

/* Fills a slot with a plain or joined chunk, from any memory. */
int hr_slot_fill(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot);

/* Empties it into that memory, and releases it whatever the result. */
int hr_slot_empty(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot);

/* A segment's offset is in the slot, and its position is from the chunk's address. */

/* Sends the segments to the GPU, and releases the slot whatever the result. */
int hr_slot_send(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot,
                 const struct hr_range *segments, size_t count);

/* Fills them from the GPU. */
int hr_slot_fetch(struct hr_transfer *transfer, const struct hr_chunk *chunk, struct hr_slot *slot,
                  const struct hr_range *segments, size_t count);

/* For work that the plan gave no slot. NULL once the transfer has stopped. */
struct hr_slot *hr_slot_await(struct hr_transfer *transfer);

/* Notes for the report that `nbytes` passed through the slot, which may be NULL. */
void hr_slot_account(struct hr_transfer *transfer, const struct hr_slot *slot, uint64_t nbytes);

/* The gather kernels, or NULL with the reason noted for the report. */
const struct hr_kernels *hr_transfer_kernels(struct hr_transfer *transfer);

#endif
