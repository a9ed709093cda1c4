/* Plain work on a builder's buffers. Kernels include this too. */
#ifndef HR_COLUMNAR_BULK_H
#define HR_COLUMNAR_BULK_H

#include <stddef.h>
#include <stdint.h>

#define HR_BULK_PART 16384

enum hr_bulk_kind {
    HR_BULK_ONES,
    HR_BULK_COPY,
    HR_BULK_WIDEN /* to 64 bits each */
};

struct hr_bulk {
    uint64_t to;
    uint64_t from;
    uint64_t words; /* of 32 bits */
    uint64_t kind;
};

struct hr_queue;

int hr_bulk_run(struct hr_queue *queue, const struct hr_bulk *tasks, size_t count);

#endif
