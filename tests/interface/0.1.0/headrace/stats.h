/*
 * Counters of the transfers that a process has completed. They are always on, start from zero in a
 * forked child, and vanish with the process.
 */
#ifndef HEADRACE_STATS_H
#define HEADRACE_STATS_H

#include "memory.h"
#include "report.h"

/* Bucket i counts the values above 2^(i-1) and up to 2^i. The last has no upper bound. */
#define HR_HISTOGRAM_BUCKETS 48

/* The route of a transfer that had nothing to move, or failed before it had a route. */
#define HR_NO_ROUTE (-1)

/*
 * A transfer that took several routes counts under each, with its bytes there and all its time.
 * Only the library makes one, so later versions may add members at the end.
 */
typedef struct hr_stats_row {
    int device; /* a GPU's ordinal in that process, or HR_DEVICE_HOST */
    int route;  /* an hr_route, or HR_NO_ROUTE */
    bool is_write;
    uint64_t operations; /* that succeeded; the rest describes these, apart from `errors` */
    uint64_t errors;     /* failed or refused; a cancelled transfer counts nowhere */
    uint64_t nbytes;
    uint64_t nanoseconds;
    uint64_t sizes[HR_HISTOGRAM_BUCKETS];     /* in bytes */
    uint64_t latencies[HR_HISTOGRAM_BUCKETS]; /* in nanoseconds */
} hr_stats_row;

typedef struct hr_stats hr_stats;

/*
 * Copies the counters of process `pid`, or this one's if that is 0. They keep moving meanwhile, so
 * a row may hold part of the latest transfer. The caller frees the copy with hr_stats_free.
 * Thread-safe. Errors: -ESRCH if there is no such process; -EACCES unless the caller is its user or
 * root; -ENODATA if `pid` is not 0 and has made no transfer; -EPROTO for a format of another
 * release; -ENOMEM.
 */
HR_API int hr_stats_read(int pid, hr_stats **stats);

/*
 * Row number `index`, in the order of device, direction and route, or NULL past the last. `stats`
 * owns it. Thread-safe; cannot fail.
 */
HR_API const hr_stats_row *hr_stats_row_at(const hr_stats *stats, size_t index);

/* Frees it, or ignores NULL. Call it once. */
HR_API void hr_stats_free(hr_stats *stats);

#endif
