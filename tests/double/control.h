/*
 * The test double's own entry points. Tests look them up with dlsym, so that the same binaries run
 * against the real driver. All are thread-safe.
 */
#ifndef DOUBLE_CONTROL_H
#define DOUBLE_CONTROL_H

#include <stdint.h>

/*
 * After `skip` more calls of the named driver function, makes the next `count` return `result`.
 * The name "copy" fails a copy as its stream runs it, which poisons the context as a real fault
 * does. It replaces the previous order; a NULL name cancels it and cures the contexts.
 */
void double_fail(const char *name, int skip, int count, int result);

/* How many calls the current order has failed. */
int double_failures(void);

/* Makes every copy take this much longer. */
void double_delay_copies(unsigned microseconds);

/* Where the CPU can reach the bytes of device memory, for code that stands in for a kernel. */
void *double_bytes_at(const void *address);

struct double_counters {
    uint64_t pinned_bytes;
    uint64_t device_bytes;
    uint64_t copies;
    uint64_t pageable_copies;
    uint64_t queued_operations; /* now, on all streams */
};

void double_count(struct double_counters *counters);

#endif
