/* Runs a batch of operations side by side with io_uring. */
#ifndef HR_STORAGE_RING_H
#define HR_STORAGE_RING_H

#include "storage/operation.h"

/*
 * The errno of a refusal that was in force at that time or later, or 0. ENOPKG if the build or the
 * system lacks liburing. One holds for a second, as it may be as passing as a lack of descriptors.
 */
int hr_ring_refusal_since(uint64_t time);

/*
 * Sets `by_ring` on the operations that it finished. The caller repeats the others in the plain
 * way, which also gives their errors. Nothing is in flight when it returns. An empty batch
 * only sets a ring up.
 */
void hr_ring_run(int fd, enum hr_direction direction, struct hr_operation *operations,
                 size_t count);

#endif
