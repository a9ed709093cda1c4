/*
 * How much of a read each mirror should have. A replica may owe only what it can deliver soon, and
 * only its share of what is left, so that all finish together whatever their rates.
 */
#ifndef HR_ROUTES_MIRRORS_QUOTA_H
#define HR_ROUTES_MIRRORS_QUOTA_H

#include "routes/mirrors/dispatch.h"

/* How many claims at once keep that mirror busy. */
unsigned hr_mirror_depth(const struct hr_transfer *transfer, const struct hr_mirror *mirror);

/* A mirror's standing at the start of a read, and what the read adds to it. */
struct hr_mirror_share hr_quota_recall(const struct hr_transfer *transfer,
                                       const struct hr_mirror *mirror);
void hr_quota_remember(const struct hr_mirror_share *share, struct hr_mirror *mirror);

/* The rest are called with the dispatch's lock. */

/* What there is to share out: the bytes that have yet to arrive, claimed or not. */
uint64_t hr_quota_bytes_left(const struct hr_dispatch *dispatch);

/* The most bytes that the mirror's next claim should span. With 0 it must wait. */
uint64_t hr_quota_of(const struct hr_dispatch *dispatch, size_t index, uint64_t next_chunk,
                     uint64_t now);

/* Whether a mirror that is late should lose its claim to an idle replica. */
bool hr_quota_is_forfeit(const struct hr_dispatch *dispatch, size_t index, bool is_silent);

#endif
