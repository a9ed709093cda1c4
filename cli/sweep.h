/* Times Headrace on one size and one state of the cache, and checks the bytes. */
#ifndef HEADRACE_CLI_SWEEP_H
#define HEADRACE_CLI_SWEEP_H

#include "cli.h"

enum workload {
    WARM_READ,
    COLD_READ,
    COLD_BYPASS_READ,
    WRITE_AND_SYNC
};

struct rig {
    const char *folder;
    int fd; /* random bytes, as many as `memory` has room for */
    char *memory;
    unsigned repeats;
};

struct measurement {
    uint64_t size;
    double median_seconds;
    double gb_per_cpu_second;
    uint64_t routes[HR_MAX_ROUTES]; /* of the last transfer */
};

/* A write needs the memory to have been filled by a read. */
enum status measure(const struct rig *rig, enum workload workload, uint64_t size,
                    struct measurement *measurement);

#endif
