/* Arithmetic on sizes and offsets. */
#ifndef HR_BASE_ARITH_H
#define HR_BASE_ARITH_H

#include <stdint.h>

#define HR_KIB ((uint64_t)1 << 10)
#define HR_MIB ((uint64_t)1 << 20)
#define HR_GIB ((uint64_t)1 << 30)
#define HR_TIB ((uint64_t)1 << 40)

#define HR_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t hr_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t hr_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t hr_clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return hr_min(hr_max(value, low), high);
}

static inline uint64_t hr_divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

/* `alignment` is a power of two, here and below. */
static inline uint64_t hr_align_down(uint64_t value, uint64_t alignment)
{
    return value & ~(alignment - 1);
}

static inline uint64_t hr_align_up(uint64_t value, uint64_t alignment)
{
    return hr_align_down(value + alignment - 1, alignment);
}

/* The largest power of two that is at most `value`, which is not zero. */
static inline uint64_t hr_power_of_two_below(uint64_t value)
{
    return (uint64_t)1 << (63 - __builtin_clzll(value));
}

#endif
