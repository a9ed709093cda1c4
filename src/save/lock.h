/*
 * A lease that one save at a time has, for the few requests of a commit. The others must wait for
 * it, so it lapses sooner than a lease does.
 */
#ifndef HR_SAVE_LOCK_H
#define HR_SAVE_LOCK_H

#include "save/lease.h"

/*
 * Takes the lock on that target, which hr_lease_end releases, or fails with -EBUSY. It ignores a
 * lock of the calling thread's, since a signal handler may save too. On a store that cannot keep
 * locks it always succeeds. Errors give the cause alone.
 */
int hr_lock_try(struct hr_lease *lock, struct hr_store *store, const char *target_name);

/* Repeats hr_lock_try for long enough to outlast a dead holder, unless on_progress cancels. */
int hr_lock_take(struct hr_lease *lock, struct hr_store *store, const char *target_name);

#endif
