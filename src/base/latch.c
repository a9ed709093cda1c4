#include "base/latch.h"

#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"

enum {
    CLOSED,
    CLOSED_WITH_SLEEPERS,
    OPEN
};

void hr_latch_open(struct hr_latch *latch)
{
    /* The latch may be gone by the time of the wake, but the kernel only uses its address. */
    if (atomic_exchange(&latch->state, OPEN) == CLOSED_WITH_SLEEPERS) {
        syscall(SYS_futex, &latch->state, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
    }
}

bool hr_latch_is_open(const struct hr_latch *latch)
{
    return atomic_load(&latch->state) == OPEN;
}

bool hr_latch_wait(struct hr_latch *latch, uint64_t spin, uint64_t deadline)
{
    if (hr_latch_is_open(latch)) {
        return true;
    }
    uint64_t spin_end = hr_min(hr_now() + spin, deadline);
    struct timespec until = hr_timespec(deadline);
    while (!hr_latch_is_open(latch)) {
        uint64_t now = hr_now();
        if (now >= deadline) {
            return false;
        }
        if (now < spin_end) {
            hr_relax();
            continue;
        }
        uint32_t expected = CLOSED;
        atomic_compare_exchange_strong(&latch->state, &expected, CLOSED_WITH_SLEEPERS);
        syscall(SYS_futex, &latch->state, FUTEX_WAIT_BITSET_PRIVATE, CLOSED_WITH_SLEEPERS,
                deadline == HR_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
    }
    return true;
}
