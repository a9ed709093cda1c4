#include "gpu/pin_budget.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/thread.h"

static _Atomic uint64_t pinned_bytes;

static void forget_parents_pins(void)
{
    pinned_bytes = 0;
}
HR_RESET_AFTER_FORK(forget_parents_pins)

int hr_pin_budget_take(size_t size, uint64_t limit)
{
    uint64_t held = pinned_bytes;
    while (size <= limit - hr_min(limit, held)) {
        if (atomic_compare_exchange_weak(&pinned_bytes, &held, held + size)) {
            return 0;
        }
    }
    return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                   "%zu bytes on top of the %" PRIu64 " pinned would exceed pin_limit, %" PRIu64,
                   size, held, limit);
}

void hr_pin_budget_return(size_t size)
{
    pinned_bytes -= size;
}
