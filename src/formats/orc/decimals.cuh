/* Decimals: varints of any length, each with a scale of its own. */
#ifndef HR_ORC_DECIMALS_CUH
#define HR_ORC_DECIMALS_CUH

#include "formats/orc/integers.cuh"

#define MAX_DECIMAL_SIZE 19

/*
 * Puts one that may be long, or may need `digits` more digits after the point. Fewer cut it towards
 * zero. Returns its size, or 0 if it does not fit.
 */
HR_OUTLINE uint32_t put_any_decimal(const uint8_t *bytes, int digits, uint64_t *to, uint32_t width)
{
    hr_uint128 number = 0;
    uint32_t size = 0;
    do {
        if (size == MAX_DECIMAL_SIZE - 1 && bytes[size] > 3) {
            return 0;
        }
        number |= (hr_uint128)(bytes[size] & 0x7F) << (7 * size);
    } while (bytes[size++] >= 0x80);

    bool is_negative = (bytes[0] & 1) != 0;
    const hr_uint128 widest = ~(hr_uint128)0 >> 1;
    number = (number >> 1) + is_negative;
    for (; digits > 0 && number <= widest / 10; digits--) {
        number *= 10;
    }
    for (; digits < 0; digits++) {
        number /= 10;
    }
    if (digits > 0 || number > (width == 16 ? widest : widest >> 64) + is_negative) {
        return 0;
    }
    number = is_negative ? 0 - number : number;
    to[0] = (uint64_t)number;
    if (width == 16) {
        to[1] = (uint64_t)(number >> 64);
    }
    return size;
}

HR_INLINE uint32_t put_decimal(const uint8_t *bytes, int digits, uint64_t *to, uint32_t width)
{
    uint64_t word = hr_load64(bytes);
    uint64_t ends = ~word & HIGH_BITS;
    if (ends == 0 || digits != 0) {
        return put_any_decimal(bytes, digits, to, width);
    }
    uint32_t size = ((uint32_t)hr_trailing_zeros(ends) / 8) + 1;
    uint64_t value = unzigzag(join_varint(word, size), true);
    to[0] = value;
    if (width == 16) {
        to[1] = 0 - (value >> 63);
    }
    return size;
}

/* The task's `spare` has their scales. */
HR_INLINE uint32_t decode_decimals(const struct hr_orc_task *task, uint32_t count)
{
    const uint8_t *bytes = bytes_of(&task->data);
    const int8_t *scales = HR_ARRAY(const int8_t, task->spare, count);
    const uint32_t size = task->data.size;
    const uint32_t width = task->width;
    const int scale = task->scale;
    uint64_t *values = HR_ARRAY(uint64_t, task->values, (uint64_t)count *width / 8);
    uint32_t found = 0;
    uint32_t end = 0; /* of the last, for the member that has it */
    bool is_bad = false;
    for (uint32_t tile = 0; tile < size && found < count; tile += HR_TEAM * SEARCHED_BYTES) {
        uint32_t at = tile + (HR_MEMBER * SEARCHED_BYTES);
        uint64_t starts = find_starts(bytes, at, size);
        uint64_t total;
        uint32_t index = found + (uint32_t)hr_team_sum(count_ones(starts), &total);
        for (; starts != 0 && index < count; starts &= starts - 1, index++) {
            uint32_t start = at + (uint32_t)hr_trailing_zeros(starts);
            uint32_t taken = put_decimal(bytes + start, scale - scales[index],
                                         values + ((uint64_t)index * (width / 8)), width);
            is_bad |= taken == 0;
            end = index == count - 1 ? start + taken : 0;
        }
        found += (uint32_t)total;
    }
    uint64_t used;
    hr_team_sum(end, &used);
    if (hr_team_any(is_bad)) {
        return HR_ORC_OUT_OF_RANGE;
    }
    return found < count ? HR_ORC_CUT_SHORT : check_plain(&task->data, used);
}

#endif
