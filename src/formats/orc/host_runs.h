/* Faster loops for the host, for long runs of which all values are wanted. */
#ifndef HR_ORC_HOST_RUNS_H
#define HR_ORC_HOST_RUNS_H

#include "formats/orc/runs.cuh"

#define GROUP 16

/* With a constant width, the compiler does many at once. */
HR_INLINE void unpack_as(const uint8_t *restrict packed, uint32_t count, uint32_t width,
                         uint32_t *restrict numbers)
{
    for (uint32_t first = 0; first < count; first += GROUP, packed += GROUP * width / 8) {
        if (width == 8) {
            for (size_t i = 0; i < GROUP; i++) {
                numbers[first + i] = packed[i];
            }
        } else if (width == 16) {
            for (size_t i = 0; i < GROUP; i++) {
                numbers[first + i] = (uint16_t)(packed[2 * i] << 8 | packed[(2 * i) + 1]);
            }
        } else {
#pragma GCC unroll 16
            for (uint32_t i = 0; i < GROUP; i++) {
                numbers[(size_t)first + i] = (uint32_t)unpack(packed, i, width);
            }
        }
    }
}

/* Numbers of up to 32 bits. Writers prefer these widths. */
HR_OUTLINE void unpack_all(const uint8_t *packed, uint32_t count, uint32_t width, uint32_t *numbers)
{
    uint32_t done = count / GROUP * GROUP;
    switch (width) {
    case 2:
        unpack_as(packed, done, 2, numbers);
        break;
    case 4:
        unpack_as(packed, done, 4, numbers);
        break;
    case 8:
        unpack_as(packed, done, 8, numbers);
        break;
    case 16:
        unpack_as(packed, done, 16, numbers);
        break;
    case 24:
        unpack_as(packed, done, 24, numbers);
        break;
    case 32:
        unpack_as(packed, done, 32, numbers);
        break;
    default:
        done = 0;
    }
    for (; done < count; done++) {
        numbers[done] = (uint32_t)unpack(packed, done, width);
    }
}

/* False if one has more than 4 bytes. With their starts known, no load waits for another. */
HR_OUTLINE bool take_short_varints(const uint8_t *bytes, uint32_t size, uint32_t *restrict numbers)
{
    size_t count = 0;
    for (uint32_t at = 0; at < size; at += SEARCHED_BYTES) {
        for (uint64_t starts = find_starts(bytes, at, size); starts != 0; starts &= starts - 1) {
            numbers[count++] = hr_load32(bytes + at + hr_trailing_zeros(starts));
        }
    }
    memset(numbers + count, 0, GROUP * sizeof *numbers);
    uint32_t is_long = 0;
    for (size_t i = 0; i < (count + GROUP - 1) / GROUP * GROUP; i++) {
        uint32_t ends = ~numbers[i] & 0x80808080;
        uint32_t word = numbers[i] & (ends ^ (ends - 1));
        is_long |= ends == 0;
        numbers[i] = (word & 0x7F) | (word >> 1 & 0x7F << 7) | (word >> 2 & 0x7F << 14) |
                     (word >> 3 & 0x7F << 21);
    }
    return is_long == 0;
}

/* These return whether a value is out of range, and their sinks start with the run. */
HR_INLINE bool put_packed(const uint32_t *restrict numbers, uint32_t count, struct sink sink)
{
    /* In zigzag form too, the numbers in range are those up to the span. */
    uint32_t most = sink.span < UINT32_MAX ? (uint32_t)sink.span : UINT32_MAX;
    uint32_t is_bad = 0;
    size_t whole = count / GROUP * GROUP;
    for (size_t i = 0; i < whole; i++) {
        uint32_t number = numbers[i];
        is_bad |= number > most;
        store(sink, i,
              sink.is_signed ? (uint64_t)(int32_t)(number >> 1 ^ (0 - (number & 1))) : number);
    }
    for (size_t i = whole; i < count; i++) {
        is_bad |= put(sink, i, unzigzag(numbers[i], sink.is_signed));
    }
    return is_bad != 0;
}

HR_INLINE bool put_steps(struct run run, const uint32_t *steps, uint32_t count, struct sink sink)
{
    uint64_t value = run.base + run.step;
    uint64_t direction = (int64_t)run.step < 0 ? UINT64_MAX : 1;
    bool is_bad = put(sink, 0, run.base);
    is_bad |= put(sink, 1, value);
    for (uint32_t i = 2; i < count; i++) {
        value += steps[i - 2] * direction;
        is_bad |= put(sink, i, value);
    }
    return is_bad;
}

HR_INLINE bool put_line(struct run run, uint32_t count, struct sink sink)
{
    size_t whole = count / GROUP * GROUP;
    uint64_t value = run.base;
    for (size_t i = 0; i < whole; i++, value += run.step) {
        store(sink, i, value);
    }
    for (size_t i = whole; i < count; i++, value += run.step) {
        store(sink, i, value);
    }
    /* Its ends tell, unless it steps out of range at once, and so may wrap round. */
    return put(sink, 0, run.base) || put(sink, 1, run.base + run.step) ||
           put(sink, count - 1, value - run.step);
}

/* `end` is where its bytes end. */
HR_INLINE bool expand_whole(uint32_t code, struct run run, const uint8_t *end, uint32_t count,
                            struct sink sink)
{
    uint32_t numbers[HR_ORC_MAX_RUN_VALUES];
    if (code == BYTE_RLE && sink.width == 1 && sink.span == 0xFF) {
        if (run.shape == LINE) {
            memset(sink.values, (int)run.base, count);
        } else {
            memcpy(sink.values, run.body, count);
        }
        return false;
    }
    if (run.shape == LINE) {
        return put_line(run, count, sink);
    }
    uint32_t size = (uint32_t)(end - run.body);
    if (run.shape == VARINTS && size == count) {
        run.shape = PACKED;
    }
    if (run.shape == VARINTS && size <= 4 * count && take_short_varints(run.body, size, numbers)) {
        return put_packed(numbers, count, sink);
    }
    if (run.shape == PACKED && run.width <= 32) {
        unpack_all(run.body, count, run.width, numbers);
        return put_packed(numbers, count, sink);
    }
    if (run.shape == STEPS && run.width <= 32) {
        unpack_all(run.body, count - 2, run.width, numbers);
        return put_steps(run, numbers, count, sink);
    }
    return expand_run(run, (struct window){0, 0, count}, sink);
}

#endif
