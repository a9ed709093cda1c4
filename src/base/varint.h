/* The integers of Thrift, Protocol Buffers, Parquet and ORC. Kernels include this too. */
#ifndef HR_BASE_VARINT_H
#define HR_BASE_VARINT_H

#include <stddef.h>

#include "base/portable.h"

#define HR_MAX_VARINT_SIZE 10

/* Returns its size, or 0 if it is too long or does not end within `size` bytes. */
HR_INLINE size_t hr_parse_varint(const uint8_t *bytes, size_t size, uint64_t *value)
{
    uint64_t number = 0;
    for (size_t i = 0; i < size && i < HR_MAX_VARINT_SIZE; i++) {
        number |= (uint64_t)(bytes[i] & 0x7F) << (7 * i);
        if (bytes[i] < 0x80) {
            *value = number;
            return i + 1;
        }
    }
    *value = 0;
    return 0;
}

HR_INLINE uint64_t hr_unzigzag(uint64_t zigzag)
{
    return (zigzag >> 1) ^ (0 - (zigzag & 1));
}

#endif
