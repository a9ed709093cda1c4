/* What valid UTF-8 is. */
#ifndef HR_BASE_UTF8_H
#define HR_BASE_UTF8_H

#include "base/portable.h"

#define HR_UTF8_MAX 4

/* The bytes in the character at `at`, whose first is not ASCII, or 0 if it is not valid. */
HR_INLINE uint32_t hr_utf8_sequence(const uint8_t *at, uint64_t available)
{
    uint32_t length = 2 + (*at >= 0xE0) + (*at >= 0xF0);
    if (*at < 0xC2 || *at > 0xF4 || available < length) {
        return 0;
    }
    uint32_t code = *at & (0x7FU >> length);
    for (uint32_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80) {
            return 0;
        }
        code = (code << 6) | (at[i] & 0x3FU);
    }
    uint32_t shortest = 2 + (code >= 0x800) + (code >= 0x10000);
    bool is_surrogate = code >= 0xD800 && code < 0xE000;
    return length == shortest && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

#endif
