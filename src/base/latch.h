/* A flag that threads can wait for. It needs no set-up, so a fork cannot leave it locked. */
#ifndef HR_BASE_LATCH_H
#define HR_BASE_LATCH_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Zeroed, it is closed. */
struct hr_latch {
    _Atomic uint32_t state;
};

/* Releases all waiters, who then see what was written before. They may free the latch at once. */
void hr_latch_open(struct hr_latch *latch);

bool hr_latch_is_open(const struct hr_latch *latch);

/* Spins for up to `spin` nanoseconds, then sleeps until `deadline`. Returns whether it is open. */
bool hr_latch_wait(struct hr_latch *latch, uint64_t spin, uint64_t deadline);

#endif
