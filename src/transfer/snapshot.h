/* The one copy in host memory that the process keeps for submitted saves. */
#ifndef HR_TRANSFER_SNAPSHOT_H
#define HR_TRANSFER_SNAPSHOT_H

#include "transfer/series.h"

struct hr_snapshot_item {
    const char *data;
    uint64_t nbytes;
    struct hr_context *context; /* as from hr_series_follow */
    uint64_t position;          /* in the snapshot */
};

/*
 * Waits until nobody has it. With `claims`, it is then the caller's until hr_snapshot_yield, and
 * on_progress must not be called meanwhile: a save from there would wait for ever.
 */
int hr_snapshot_await(struct hr_series *series, bool claims);
void hr_snapshot_yield(void);

/* For its holder: copies the items into it, and gives its address, which is aligned to a page. */
int hr_snapshot_take(struct hr_series *series, const struct hr_snapshot_item *items, size_t count,
                     uint64_t size, const char **memory);

#endif
