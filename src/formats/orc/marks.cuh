/*
 * Bytes that say which positions have values. ORC stores nothing for a position whose parent is
 * null or is a union of another tag, but Arrow has a null there. Members take 8 positions each.
 */
#ifndef HR_ORC_MARKS_CUH
#define HR_ORC_MARKS_CUH

#include "formats/orc/runs.cuh"

#define LOW_BITS 0x0101010101010101ULL
#define MARKED_AT_ONCE (8 * HR_TEAM)

/* 1 in a byte for each of the 8 positions from `at` that lie before `count`. */
HR_INLINE uint64_t positions_before(uint32_t at, uint32_t count)
{
    return at >= count ? 0 : LOW_BITS >> (8 * (8 - hr_least(count - at, 8)));
}

/* Likewise for those that have the mark, which all do if there are no marks. */
HR_INLINE uint64_t positions_with(const uint64_t *marks, uint8_t mark, uint32_t at, uint32_t count)
{
    uint64_t all = positions_before(at, count);
    if (marks == 0 || all == 0) {
        return all;
    }
    uint64_t differs = marks[at / 8] ^ (mark * LOW_BITS);
    return ~(((differs & ~HIGH_BITS) + ~HIGH_BITS) | differs) >> 7 & all;
}

HR_INLINE uint32_t count_positions(uint64_t positions)
{
    return (uint32_t)(positions * LOW_BITS >> 56);
}

HR_OUTLINE uint32_t count_marks(const uint64_t *marks, uint8_t mark, uint32_t count)
{
    if (marks == 0) {
        return count;
    }
    uint32_t found = 0;
    for (uint32_t at = 8 * HR_MEMBER; at < count; at += MARKED_AT_ONCE) {
        found += count_positions(positions_with(marks, mark, at, count));
    }
    uint64_t total;
    hr_team_sum(found, &total);
    return (uint32_t)total;
}

/* Gives the first bytes of `dense` to these positions in turn, and 0 to the others. */
HR_INLINE uint64_t deposit(uint64_t dense, uint64_t positions)
{
    if (positions == LOW_BITS) {
        return dense;
    }
    uint64_t word = 0;
    for (; positions != 0; positions &= positions - 1, dense >>= 8) {
        word |= (dense & 0xFF) << hr_trailing_zeros(positions);
    }
    return word;
}

/* A byte for each of 8 bits, which count from the high one. */
HR_INLINE uint64_t bytes_of_bits(const uint8_t *bits, uint32_t first)
{
    uint32_t eight = ((uint32_t)bits[first / 8] << 8 | bits[(first / 8) + 1]) >> (8 - (first % 8));
    return (eight & 0xFF) * 0x8040201008040201ULL >> 7 & LOW_BITS;
}

/* The positions of `parent` that have `mark` take the bits in turn, or 1 if there are none. */
HR_OUTLINE void spread_bits(const uint8_t *bits, uint32_t first_bit, const uint64_t *parent,
                            uint8_t mark, uint32_t count, uint64_t *marks)
{
    for (uint32_t tile = 0; tile < count; tile += MARKED_AT_ONCE) {
        uint32_t at = tile + (8 * HR_MEMBER);
        uint64_t positions = positions_with(parent, mark, at, count);
        uint32_t bit = first_bit + at;
        if (bits != 0 && parent != 0) {
            uint64_t total;
            bit = first_bit + (uint32_t)hr_team_sum(count_positions(positions), &total);
            first_bit += (uint32_t)total;
        }
        if (at < count) {
            marks[at / 8] = bits != 0 ? deposit(bytes_of_bits(bits, bit), positions) : positions;
        }
    }
    hr_team_sync();
}

/* The positions whose mark is 1 take a union's tags in turn. A null gets the tag 0. */
HR_INLINE void spread_tags(const uint8_t *dense, uint32_t count, uint64_t *marks, uint64_t *tags)
{
    for (uint32_t tile = 0; tile < count; tile += MARKED_AT_ONCE) {
        uint32_t at = tile + (8 * HR_MEMBER);
        uint64_t positions = positions_with(marks, 1, at, count);
        uint64_t total;
        uint64_t before = hr_team_sum(count_positions(positions), &total);
        if (at < count) {
            uint64_t word = deposit(hr_load64(dense + before), positions);
            tags[at / 8] = word;
            marks[at / 8] = word + positions;
        }
        dense += total;
    }
    hr_team_sync();
}

#endif
