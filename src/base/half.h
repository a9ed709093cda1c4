/* Floats of 16 bits. Kernels include this too. */
#ifndef HR_BASE_HALF_H
#define HR_BASE_HALF_H

#include "base/portable.h"

/* The bits of the float that equals a half. */
HR_INLINE uint32_t hr_widen_half(uint32_t half)
{
    union {
        float value;
        uint32_t bits;
    } subnormal = {(float)(half & 0x3FF) / (1 << 24)};
    uint32_t exponent = half >> 10 & 0x1F;
    uint32_t normal = (exponent == 0x1F ? 0xFF : exponent + 112) << 23 | (half & 0x3FF) << 13;
    return (half & 0x8000) << 16 | (exponent == 0 ? subnormal.bits : normal);
}

#endif
