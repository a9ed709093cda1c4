/*
 * One run of ORC's run-length encodings, for one thread. A run starts within its stream, so its
 * header lies within the slack. It is measured before anything else is read.
 */
#ifndef HR_ORC_RUNS_CUH
#define HR_ORC_RUNS_CUH

#include "base/varint.h"
#include "compute/team.cuh"
#include "formats/orc/tasks.h"

#ifdef __CUDACC__
#define count_ones(word) ((uint32_t)__popcll(word))
#else
#define count_ones(word) ((uint32_t)__builtin_popcountll(word))
#endif

#define HIGH_BITS 0x8080808080808080ULL

enum run_code {
    BYTE_RLE,
    RLE_V1,
    RLE_V2
};

enum v2_kind {
    SHORT_REPEAT,
    DIRECT,
    PATCHED_BASE,
    DELTA
};

struct run_extent {
    uint32_t size;
    uint32_t count; /* 0 if the run is invalid */
};

/* Where values go, and which are allowed. */
struct sink {
    uint8_t *values;
    uint64_t least; /* as a signed number */
    uint64_t span;  /* from that to the greatest */
    uint32_t width;
    bool is_signed;
};

HR_INLINE void store(struct sink sink, uint64_t index, uint64_t value)
{
    if (sink.width == 8) {
        ((uint64_t *)sink.values)[index] = value;
    } else if (sink.width == 4) {
        ((uint32_t *)sink.values)[index] = (uint32_t)value;
    } else if (sink.width == 2) {
        ((uint16_t *)sink.values)[index] = (uint16_t)value;
    } else {
        sink.values[index] = (uint8_t)value;
    }
}

/* Returns whether the value is out of range. */
HR_INLINE bool put(struct sink sink, uint32_t index, uint64_t value)
{
    store(sink, index, value);
    return sink.width != 8 && value - sink.least > sink.span;
}

HR_INLINE uint64_t unzigzag(uint64_t value, bool is_signed)
{
    return is_signed ? hr_unzigzag(value) : value;
}

/* The first `size` bytes of a word, up to 8, as one varint. */
HR_INLINE uint64_t join_varint(uint64_t word, uint32_t size)
{
    word &= ~HIGH_BITS >> (64 - (8 * size));
    word = (word & 0x007F007F007F007FULL) | (word & 0x7F007F007F007F00ULL) >> 1;
    word = (word & 0x00003FFF00003FFFULL) | (word & 0x3FFF00003FFF0000ULL) >> 2;
    return (word & 0x0FFFFFFF) | (word >> 32) << 28;
}

/* It stops after HR_MAX_VARINT_SIZE bytes. */
HR_INLINE uint64_t take_varint(const uint8_t **bytes)
{
    const uint8_t *start = *bytes;
    uint64_t word = hr_load64(start);
    uint64_t ends = ~word & HIGH_BITS;
    if (ends != 0) {
        uint32_t size = ((uint32_t)hr_trailing_zeros(ends) / 8) + 1;
        *bytes += size;
        return join_varint(word, size);
    }
    uint64_t value = join_varint(word, 8) | (uint64_t)(start[8] & 0x7F) << 56;
    *bytes += start[8] < 0x80 ? 9 : HR_MAX_VARINT_SIZE;
    return start[8] < 0x80 ? value : value | (uint64_t)start[9] << 63;
}

/* Where so many varints end, from `at` on; beyond `left` if they do not end by then. */
HR_INLINE uint32_t pass_varints(const uint8_t *run, uint32_t at, uint32_t count, uint32_t left)
{
    for (; at < left && at < HR_ORC_MAX_RUN_SIZE; at += 8) {
        uint64_t ends = ~hr_load64(run + at) & HIGH_BITS;
        uint32_t found = (uint32_t)((ends >> 7) * 0x0101010101010101ULL >> 56);
        if (found >= count) {
            HR_NO_UNROLL
            for (; count > 1; count--) {
                ends &= ends - 1;
            }
            return at + ((uint32_t)hr_trailing_zeros(ends) / 8) + 1;
        }
        count -= found;
    }
    return left + 1;
}

/* The bytes in which one member looks for the starts of varints. */
#define SEARCHED_BYTES (HR_TEAM == 1 ? 64U : 16U)

/* A bit for each of those from `at` that starts one. */
HR_INLINE uint64_t find_starts(const uint8_t *bytes, uint32_t at, uint32_t size)
{
    if (at >= size) {
        return 0;
    }
    uint32_t left = hr_least(size - at, SEARCHED_BYTES);
    uint64_t ends = 0;
    HR_UNROLL
    for (uint32_t i = 0; i < SEARCHED_BYTES; i += 8) {
        if (i < left) {
            ends |= (~hr_load64(bytes + at + i) & HIGH_BITS) * 0x0002040810204081ULL >> 56 << i;
        }
    }
    return (ends << 1 | (at == 0 || bytes[at - 1] < 0x80)) & ~0ULL >> (64 - left);
}

HR_INLINE uint32_t width_of_code(uint32_t code)
{
    return code < 24 ? code + 1 : code < 28 ? (2 * code) - 22 : (8 * code) - 184;
}

/* The least width that has a code and is no less. */
HR_INLINE uint32_t listed_width(uint32_t width)
{
    return width <= 24 ? width : width <= 32 ? (width + 1) / 2 * 2 : (width + 7) / 8 * 8;
}

HR_INLINE uint32_t packed_size(uint32_t count, uint32_t width)
{
    return ((count * width) + 7) / 8;
}

/* Numbers are packed from the high bit. Those wider than 32 bits fill whole bytes. */
HR_INLINE uint64_t unpack(const uint8_t *packed, uint32_t index, uint32_t width)
{
    uint32_t bit = index * width;
    return hr_swap64(hr_load64(packed + (bit / 8))) << (bit % 8) >> (64 - width);
}

/* The fields of the first four bytes of a run of version 2, other than a short repeat. */
#define V2_KIND(head) ((head) >> 6 & 3)
#define V2_WIDTH_CODE(head) ((head) >> 1 & 31)
#define V2_COUNT(head) ((((head) & 1) << 8 | ((head) >> 8 & 0xFF)) + 1)
#define V2_BASE_SIZE(head) (((head) >> 21 & 7) + 1)
#define V2_PATCH_WIDTH(head) width_of_code((head) >> 16 & 31)
#define V2_GAP_WIDTH(head) (((head) >> 29) + 1)
#define V2_PATCH_COUNT(head) ((head) >> 24 & 31)

HR_INLINE struct run_extent measure_v2(const uint8_t *run, uint32_t left)
{
    uint64_t word = hr_load64(run);
    uint32_t head = (uint32_t)word;
    struct run_extent extent = {2 + (head >> 3 & 7), 3 + (head & 7)};
    if (V2_KIND(head) == SHORT_REPEAT) {
        return extent;
    }
    uint32_t count = V2_COUNT(head);
    uint32_t width = width_of_code(V2_WIDTH_CODE(head));
    extent.count = count;
    if (V2_KIND(head) == DIRECT) {
        extent.size = 2 + packed_size(count, width);
    } else if (V2_KIND(head) == DELTA) {
        uint64_t ends = ~word & HIGH_BITS << 16;
        ends &= ends - 1;
        extent.size =
            ends != 0 ? ((uint32_t)hr_trailing_zeros(ends) / 8) + 1 : pass_varints(run, 2, 2, left);
        if (V2_WIDTH_CODE(head) != 0) {
            extent.size += count >= 2 ? packed_size(count - 2, width) : 0;
            extent.count = count >= 2 ? count : 0;
        }
    } else {
        uint32_t entry_width = listed_width(V2_PATCH_WIDTH(head) + V2_GAP_WIDTH(head));
        extent.size = 4 + V2_BASE_SIZE(head) + packed_size(count, width) +
                      packed_size(V2_PATCH_COUNT(head), entry_width);
        extent.count = entry_width <= 64 ? count : 0;
    }
    return extent;
}

/* `left` bytes, at least 1, are left in the stream. The run's size may exceed them. */
HR_INLINE struct run_extent measure_run(uint32_t code, const uint8_t *run, uint32_t left)
{
    if (code == RLE_V2) {
        return measure_v2(run, left);
    }
    bool is_repeat = run[0] < 0x80;
    struct run_extent extent = {0, is_repeat ? run[0] + 3U : 256U - run[0]};
    if (code == BYTE_RLE) {
        extent.size = is_repeat ? 2 : 1 + extent.count;
    } else {
        extent.size = pass_varints(run, is_repeat ? 2 : 1, is_repeat ? 1 : extent.count, left);
    }
    return extent;
}

/* Each value of the first two can be found by itself. */
enum run_shape {
    LINE,
    PACKED,
    VARINTS,
    STEPS,
    PATCHED
};

struct run {
    const uint8_t *body;
    uint64_t base;
    uint64_t step;
    uint32_t head;
    uint32_t width;
    uint32_t shape;
};

HR_INLINE struct run parse_v2(const uint8_t *bytes, bool is_signed)
{
    uint32_t head = hr_load32(bytes);
    struct run run = {bytes + 2, 0, 0, head, width_of_code(V2_WIDTH_CODE(head)), PACKED};
    if (V2_KIND(head) == SHORT_REPEAT) {
        run.shape = LINE;
        run.base = unzigzag(unpack(bytes + 1, 0, 8 + (head & 0x38)), is_signed);
    } else if (V2_KIND(head) == DELTA) {
        run.shape = V2_WIDTH_CODE(head) == 0 ? LINE : STEPS;
        run.base = unzigzag(take_varint(&run.body), is_signed);
        run.step = unzigzag(take_varint(&run.body), true);
    } else if (V2_KIND(head) == PATCHED_BASE) {
        uint64_t base = unpack(bytes + 4, 0, 8 * V2_BASE_SIZE(head));
        uint64_t sign = 1ULL << ((8 * V2_BASE_SIZE(head)) - 1);
        run.shape = PATCHED;
        run.base = (base & sign) != 0 ? sign - base : base;
        run.body = bytes + 4 + V2_BASE_SIZE(head);
    }
    return run;
}

HR_INLINE struct run parse_run(uint32_t code, const uint8_t *bytes, bool is_signed)
{
    if (code == RLE_V2) {
        return parse_v2(bytes, is_signed);
    }
    struct run run = {bytes + 1, bytes[1], 0, 0, 8, LINE};
    if (bytes[0] >= 0x80) {
        run.shape = code == BYTE_RLE ? PACKED : VARINTS;
    } else if (code == RLE_V1) {
        run.body++;
        run.step = (uint64_t)(int64_t)(int8_t)bytes[1];
        run.base = unzigzag(take_varint(&run.body), is_signed);
    }
    return run;
}

/* Of a run's values, those from `from` up to `to` are wanted, and value i goes to origin + i. */
struct window {
    uint32_t origin; /* it may have wrapped below 0 */
    uint32_t from;
    uint32_t to;
};

/* These three return whether a value is out of range. This one puts every `stride`th. */
HR_INLINE bool expand_spaced(struct run run, struct window window, uint32_t stride,
                             struct sink sink)
{
    bool is_bad = false;
    if (run.shape == LINE) {
        for (uint32_t i = window.from; i < window.to; i += stride) {
            is_bad |= put(sink, window.origin + i, run.base + (i * run.step));
        }
        return is_bad;
    }
    for (uint32_t i = window.from; i < window.to; i += stride) {
        uint64_t value = unpack(run.body, i, run.width);
        is_bad |= put(sink, window.origin + i, unzigzag(value, sink.is_signed));
    }
    return is_bad;
}

HR_INLINE bool expand_patched(struct run run, struct window window, struct sink sink)
{
    const uint8_t *patches = run.body + packed_size(V2_COUNT(run.head), run.width);
    uint32_t patch_width = V2_PATCH_WIDTH(run.head);
    uint32_t entry_width = listed_width(patch_width + V2_GAP_WIDTH(run.head));
    uint32_t taken = 0;
    uint32_t patched = 0; /* the value to which `patch` belongs */
    uint64_t patch = 0;
    bool is_bad = false;
    for (uint32_t i = 0; i < window.to; i++) {
        uint64_t value = unpack(run.body, i, run.width);
        while (patched == i) {
            value |= run.width < 64 ? patch << run.width : 0;
            if (taken == V2_PATCH_COUNT(run.head)) {
                break;
            }
            uint64_t entry = unpack(patches, taken++, entry_width);
            patched += (uint32_t)(entry >> patch_width);
            patch = entry & ((1ULL << patch_width) - 1);
        }
        if (i >= window.from) {
            is_bad |= put(sink, window.origin + i, run.base + value);
        }
    }
    return is_bad;
}

HR_INLINE bool expand_run(struct run run, struct window window, struct sink sink)
{
    if (run.shape <= PACKED) {
        return expand_spaced(run, window, 1, sink);
    }
    if (run.shape == PATCHED) {
        return expand_patched(run, window, sink);
    }
    bool is_bad = false;
    uint64_t value = run.base;
    for (uint32_t i = 0; i < window.to; i++) {
        if (run.shape == VARINTS) {
            value = unzigzag(take_varint(&run.body), sink.is_signed);
        } else if (i >= 2) {
            uint64_t step = unpack(run.body, i - 2, run.width);
            value += (int64_t)run.step < 0 ? 0 - step : step;
        } else {
            value += i * run.step;
        }
        if (i >= window.from) {
            is_bad |= put(sink, window.origin + i, value);
        }
    }
    return is_bad;
}

#endif
