/*
 * The process's counters. They live in a memfd, which others reach as /proc/PID/fd/N: so the kernel
 * admits only the same user and root, and frees them however the process ends.
 */
#ifndef HR_OBSERVE_COUNTERS_H
#define HR_OBSERVE_COUNTERS_H

#include <stdatomic.h>

#include "headrace/stats.h"

#define HR_COUNTERS_NAME "headrace-stats"

/* "HRSTATS" and a number, which rises with any change to the structs below. */
#define HR_COUNTERS_FORMAT 0x4852535441545301U

#define HR_MAX_CELLS 4096

/* Part of one row. Each thread adds to a cell of its own, as far as they go round. */
struct hr_cell {
    _Alignas(64) int16_t device;
    int8_t route;
    uint8_t is_write;
    _Atomic uint64_t errors;
    _Atomic uint64_t nbytes;
    _Atomic uint64_t nanoseconds;
    _Atomic uint64_t sizes[HR_HISTOGRAM_BUCKETS];
    _Atomic uint64_t latencies[HR_HISTOGRAM_BUCKETS];
};

/* Only the pages of the cells in use take memory. */
struct hr_counters {
    _Atomic uint64_t format;
    _Atomic uint32_t cell_count;
    struct hr_cell cells[HR_MAX_CELLS];
};

/* These two are thread-safe and cannot fail. The arguments are as in hr_stats_row. */
void hr_count_success(int device, bool is_write, int route, uint64_t nbytes, uint64_t nanoseconds);
void hr_count_error(int device, bool is_write, int route);

/* NULL before the first count. */
const struct hr_counters *hr_own_counters(void);

#endif
