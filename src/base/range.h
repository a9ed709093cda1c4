/* One of many stretches of a file that go to or come from one buffer. */
#ifndef HR_BASE_RANGE_H
#define HR_BASE_RANGE_H

#include "base/arith.h"

struct hr_range {
    uint64_t offset;
    uint64_t length;
    uint64_t position; /* in the buffer */
};

/* The part of it that lies between two offsets, which may be empty. */
static inline struct hr_range hr_range_clip(struct hr_range range, uint64_t start, uint64_t end)
{
    uint64_t first = hr_clamp(start, range.offset, range.offset + range.length);
    uint64_t last = hr_clamp(end, first, range.offset + range.length);
    return (struct hr_range){first, last - first, range.position + (first - range.offset)};
}

/* For qsort. */
static inline int hr_range_compare_offsets(const void *a, const void *b)
{
    uint64_t one = ((const struct hr_range *)a)->offset;
    uint64_t other = ((const struct hr_range *)b)->offset;
    return (one > other) - (one < other);
}

#endif
