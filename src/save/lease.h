/* A mark that says "still running" to other processes, and the thread that keeps it fresh. */
#ifndef HR_SAVE_LEASE_H
#define HR_SAVE_LEASE_H

#include "headrace/lease.h"
#include "save/mark.h"

#define HR_RENEWAL_INTERVAL (60 * HR_SECOND)

/* Zero at first. It must stay where it is until it has ended. */
struct hr_lease {
    struct hr_store *store; /* NULL unless it is held */
    uint64_t token;
    char name[NAME_MAX + 1];
    unsigned fork_generation;
    pthread_t taker;
    struct hr_list link;
    bool has_thread;
    struct hr_latch thread_is_set_up;
    struct hr_latch is_ending;
    struct hr_latch thread_has_ended;
};

/* hr_lease_end must follow, also after a failure. Errors give the cause alone. */
int hr_lease_begin(struct hr_lease *lease, struct hr_store *store, struct hr_mark mark);

/* Fails if another process has taken its holder for dead, and so may have deleted its files. */
int hr_lease_confirm(const struct hr_lease *lease);

/* Ignores a lease that is not held. Without `deletes`, a later save will find it abandoned. */
int hr_lease_end(struct hr_lease *lease, bool deletes);

/* Counts the lease as held for a while after its end, since a request may still be in flight. */
void hr_lease_linger(const struct hr_lease *lease);

/* Whether this process holds a lease with that token. Thread-safe. */
bool hr_lease_is_ours(uint64_t token);

/* Whether the calling thread took a lease with that token, and still holds it. */
bool hr_lease_is_this_threads(uint64_t token);

#endif
