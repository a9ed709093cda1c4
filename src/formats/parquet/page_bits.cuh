/* How the host unpacks values of a few bits each. They come in groups of 8, which fill whole bytes.
 */
#ifndef HR_PARQUET_PAGE_BITS_CUH
#define HR_PARQUET_PAGE_BITS_CUH

#include "compute/team.cuh"

#ifdef HR_ON_HOST

/* For up to 8 bits. It halves a group three times, moving the halves apart. */
HR_INLINE void hr_unpack_bytes(const uint8_t *from, uint32_t bits, size_t groups, uint8_t *to)
{
    uint64_t fours = (1ULL << (4 * bits)) - 1;
    uint64_t twos = ((1ULL << (2 * bits)) - 1) * 0x0000000100000001U;
    uint64_t ones = ((1ULL << bits) - 1) * 0x0001000100010001U;
    for (size_t i = 0; i < groups; i++) {
        uint64_t word = hr_load64(from + (i * bits));
        word = (word & fours) | (word >> (4 * bits) & fours) << 32;
        word = (word & twos) | (word >> (2 * bits) & twos) << 16;
        word = (word & ones) | (word >> bits & ones) << 8;
        memcpy(to + (8 * i), &word, sizeof word);
    }
}

HR_INLINE void unpack_groups(const uint8_t *from, uint32_t bits, size_t groups, uint32_t *to)
{
    for (size_t i = 0; i < groups; i++, from += bits, to += 8) {
        for (uint32_t k = 0; k < 8; k++) {
            to[k] = hr_load_bits(from, k * bits) & (uint32_t)((1ULL << bits) - 1);
        }
    }
}

#define UNPACK_CASE(bits)                                                                          \
    case bits:                                                                                     \
        unpack_groups(from, bits, groups, to);                                                     \
        break;
#define UNPACK_4_CASES(bits)                                                                       \
    UNPACK_CASE(bits) UNPACK_CASE((bits) + 1) UNPACK_CASE((bits) + 2) UNPACK_CASE((bits) + 3)
#define UNPACK_16_CASES(bits)                                                                      \
    UNPACK_4_CASES(bits)                                                                           \
    UNPACK_4_CASES((bits) + 4) UNPACK_4_CASES((bits) + 8) UNPACK_4_CASES((bits) + 12)

/* For up to 32 bits. Each width has a loop of its own, whose shifts are constants. */
HR_OUTLINE void hr_unpack_words(const uint8_t *from, uint32_t bits, size_t groups, uint32_t *to)
{
    switch (bits) {
        UNPACK_16_CASES(1)
        UNPACK_16_CASES(17)
    default:
        memset(to, 0, 8 * groups * sizeof *to);
    }
}

#endif

#endif
