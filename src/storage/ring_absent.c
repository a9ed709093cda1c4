/* Stands in for ring.c in a build without liburing. */
#include "storage/ring.h"

#include <errno.h>

int hr_ring_refusal(void)
{
    return ENOPKG;
}

bool hr_ring_is_worth_trying(void)
{
    return false;
}

void hr_ring_run(int fd, enum hr_direction direction, struct hr_operation *operations, size_t count)
{
    (void)fd;
    (void)direction;
    (void)operations;
    (void)count;
}
