/* Moves one pack of small ranges. */
#ifndef HR_ROUTES_PACK_H
#define HR_ROUTES_PACK_H

#include "cufile/handle.h"
#include "routes/route.h"
#include "storage/mapping.h"

/* Writes where its ranges lie in a slot, joining neighbours, and returns how many that makes. */
size_t hr_pack_segments(const struct hr_transfer *transfer, const struct hr_chunk *pack,
                        struct hr_range *segments);

/*
 * Through the page cache, with O_DIRECT, or from the mapping if that is open. Releases the slot,
 * which is NULL unless the pack is staged.
 */
int hr_pack_move(struct hr_transfer *transfer, const struct hr_chunk *pack, struct hr_slot *slot,
                 const struct hr_mapping *mapping);

int hr_pack_move_by_cufile(struct hr_transfer *transfer, const struct hr_chunk *pack,
                           struct hr_cufile_work *work);

#endif
