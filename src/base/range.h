/* One of many stretches of a file that go to or come from one buffer. */
#ifndef HR_BASE_RANGE_H
#define HR_BASE_RANGE_H

#include <stdint.h>

struct hr_range {
    uint64_t offset;
    uint64_t length;
    uint64_t position; /* in the buffer */
};

#endif
