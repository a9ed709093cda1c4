/* Runs a batch of operations side by side with io_uring. */
#ifndef HR_STORAGE_RING_H
#define HR_STORAGE_RING_H

#include "storage/operation.h"

/*
 * The errno with which io_uring was refused at that time or later, or 0. ENOPKG without liburing. A
 * refusal holds for only a second, since its cause may pass, as a lack of descriptors does.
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
