/* What a read adds to its files' copies in the cache folder. A failure there only gives a reason.
 */
#ifndef HR_ROUTES_MIRRORS_FILL_H
#define HR_ROUTES_MIRRORS_FILL_H

#include "routes/route.h"

struct hr_fill {
    const struct hr_source *source; /* NULL after the last */
    struct hr_cache_fill *blocks;   /* NULL if the copy takes nothing */
    uint64_t granted;
    size_t stored_end; /* it takes the whole blocks among its file's chunks before this one */
};

/* Gives one for each source of the plan, which it may make anew. End them after a failure too. */
int hr_fills_begin(struct hr_transfer *transfer, struct hr_fill **fills);

/* Ignores NULL. */
void hr_fills_end(const struct hr_transfer *transfer, struct hr_fill *fills);

#endif
