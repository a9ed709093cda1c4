/*
 * A chunk's slot, and the way between it and the GPU. Ordinarily slots come from the arena and
 * copies are queued as they fill. A stream-ordered transfer has its slots and its copies already.
 */
#ifndef HR_STAGING_STAGING_H
#define HR_STAGING_STAGING_H

#include "engine/transfer.h"

/* `context` is NULL for host memory. */
struct hr_arena_client hr_staging_client(struct hr_arena_share *share, struct hr_context *context,
                                         const struct hr_settings *settings);

/* Gives a slot back that has nothing to send. */
void hr_staging_release(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                        struct hr_slot *slot);

/* For a chunk that is no pack, in any memory. The second releases the slot whatever the result. */
int hr_staging_fill(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                    struct hr_slot *slot);
int hr_staging_empty(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot, size_t skew);

/* A segment's offset is in the slot, and its position is from the chunk's address. */

/* Sends the segments to the GPU, and releases the slot whatever the result. */
int hr_staging_send(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                    struct hr_slot *slot, const struct hr_range *segments, size_t count);

/* Fills them from the GPU. */
int hr_staging_fetch(struct hr_transfer *transfer, const struct hr_chunk *chunk,
                     struct hr_slot *slot, const struct hr_range *segments, size_t count);

/* For work that the plan gave no slot. NULL once the transfer has stopped. */
struct hr_slot *hr_staging_await(struct hr_transfer *transfer);

/* Notes for the report that `nbytes` passed through the slot, which may be NULL. */
void hr_staging_account(struct hr_transfer *transfer, const struct hr_slot *slot, uint64_t nbytes);

/* After this long without a slot a turn ends, so that its thread can see to other things. */
#define HR_SLOT_PATIENCE (20 * HR_MILLISECOND)

#endif
