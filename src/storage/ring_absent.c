/* Stands in for ring.c in a build without liburing. */
#include "storage/ring.h"

#include <errno.h>

int hr_ring_refusal_since(uint64_t time)
{
    (void)time;
    return ENOPKG;
}

void hr_ring_run(int fd, enum hr_direction direction, struct hr_operation *operations, size_t count)
{
    (void)fd;
    (void)direction;
    (void)operations;
    (void)count;
}
