/* Predicts how cuFile divides one call. */
#ifndef HR_CUFILE_SPLIT_H
#define HR_CUFILE_SPLIT_H

#include <stdint.h>

struct hr_split_rules {
    uint64_t parallelism; /* the most pieces; at least 1 */
    uint64_t threshold;
    uint64_t slice_size; /* the largest single I/O */
};

/* Asked of cuFile if it is open, since a program can set them by calls; else from cufile.json. */
struct hr_split_rules hr_split_rules(void);

/* Into how many equal pieces a call of this size goes. */
uint64_t hr_split_count(const struct hr_split_rules *rules, uint64_t size);

#endif
