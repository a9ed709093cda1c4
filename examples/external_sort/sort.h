/* Both passes of the sort are lists of one kind of step: read some ranges, sort, write a part. */
#ifndef EXAMPLES_SORT_H
#define EXAMPLES_SORT_H

#include "../common.h"
#include "sort_kernels.h"

struct step {
    size_t range_count;
    int64_t *offsets; /* in bytes, as are the sizes */
    int64_t *sizes;
    uint32_t count;    /* the records in those ranges */
    uint32_t dropped;  /* of the sorted ones, from the front */
    uint32_t kept;     /* after those */
    uint64_t position; /* where they go, in records */
};

struct pass {
    struct step *steps;
    size_t count;
};

/* sort_plan.c. A batch is a whole number of blocks. */
struct pass plan_runs(uint64_t records, uint32_t batch);
struct pass plan_merge(uint64_t records, uint32_t batch, const uint64_t *first_keys);
void free_pass(struct pass pass);

/* The merge reads up to two blocks of each run again, and those must leave room in a batch. */
bool can_merge(uint64_t records, uint32_t batch);

/* sort_verify.c: exits unless `output` has the records of `input`, in order. */
void verify(const char *input, const char *output);

#endif
