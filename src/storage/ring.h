/* Runs a batch of operations side by side with io_uring. */
#ifndef HR_STORAGE_RING_H
#define HR_STORAGE_RING_H

#include "storage/operation.h"

/* The errno for which io_uring is not used, ENOPKG if it was left out of the build, or 0. */
int hr_ring_refusal(void);

/*
 * Sets `by_ring` on the operations that it finished. The caller repeats the others in the plain
 * way, which also gives their errors. Nothing is in flight when it returns.
 */
void hr_ring_run(int fd, enum hr_direction direction, struct hr_operation *operations,
                 size_t count);

#endif
