/*
 * One thread's worth of a read's requests to servers. Between turns it belongs to no thread, and
 * holds no staging memory.
 */
#ifndef HR_ROUTES_MIRRORS_CONNECTION_GROUP_H
#define HR_ROUTES_MIRRORS_CONNECTION_GROUP_H

#include "routes/mirrors/dispatch.h"
#include "routes/mirrors/fill.h"
#include "routes/mirrors/sink.h"

/* Zero at first, but for the dispatch, the fills and the limits. */
struct hr_connection_group {
    struct hr_dispatch *dispatch;
    const struct hr_fill *fills; /* for each source of the plan */
    unsigned most;               /* requests at once */
    uint64_t share;      /* bytes at once; with more, its thread would finish after the others */
    struct hr_list link; /* its holder's */

    /* Its own. */
    struct hr_client *client;
    struct hr_list fetches;
    struct hr_sink sink;
    unsigned window; /* requests at once, for now */
    uint64_t window_set_at;
    uint64_t claimed;
};

bool hr_connection_group_is_busy(const struct hr_connection_group *group);

/* Works until the deadline, or until there is nothing to do. A failure stops the call. */
void hr_connection_group_work(struct hr_connection_group *group, uint64_t deadline);

/* Abandons any requests. */
void hr_connection_group_end(struct hr_connection_group *group);

#endif
