/* Runs a batch of operations side by side with io_uring. */
#ifndef HR_STORAGE_RING_H
#define HR_STORAGE_RING_H

#include "storage/operation.h"

/* The errno with which io_uring was last refused, ENOPKG if it is not in the build, or 0. */
int hr_ring_refusal(void);

/* False for a while after a refusal, which may be as passing as a lack of descriptors. */
bool hr_ring_is_worth_trying(void);

/*
 * Sets `by_ring` on the operations that it finished. The caller repeats the others in the plain
 * way, which also gives their errors. Nothing is in flight when it returns.
 */
void hr_ring_run(int fd, enum hr_direction direction, struct hr_operation *operations,
                 size_t count);

#endif
