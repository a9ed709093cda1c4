/* Arithmetic for kernels, which the host can compile too. */
#ifndef HR_GPU_BITS_CUH
#define HR_GPU_BITS_CUH

#include "base/portable.h"

HR_INLINE uint32_t hr_least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

HR_INLINE uint32_t hr_most(uint32_t a, uint32_t b)
{
    return a > b ? a : b;
}

/* For `count` up to 31. */
HR_INLINE uint32_t hr_low_bits(uint32_t word, uint32_t count)
{
    return word & ((1U << count) - 1);
}

/* The index of the last of these rising numbers that does not exceed `value`, or else 0. */
HR_INLINE uint32_t hr_last_at_most(const uint32_t *numbers, uint32_t count, uint32_t value)
{
    uint32_t index = 0;
    for (; count > 1; count -= count / 2) {
        index += numbers[index + (count / 2)] <= value ? count / 2 : 0;
    }
    return index;
}

#endif
