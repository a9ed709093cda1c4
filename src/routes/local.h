/* The local route: reads and writes through the page cache or with O_DIRECT. */
#ifndef HR_ROUTES_LOCAL_H
#define HR_ROUTES_LOCAL_H

#include "routes/route.h"

/* Reads or writes chunks that are not packs. Their slots stay held, with what was read in them. */
int hr_local_run_batch(struct hr_transfer *transfer, const struct hr_chunk_batch *batch);

/* Moves a chunk that was claimed without a slot, through the page cache. */
int hr_local_stage(struct hr_transfer *transfer, const struct hr_chunk *chunk);

#endif
