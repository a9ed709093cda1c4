/* Reads a segment's levels and values. */
#ifndef HR_COLUMNAR_SOURCE_CUH
#define HR_COLUMNAR_SOURCE_CUH

#include "columnar/segment.h"
#include "compute/team.cuh"

/* A segment whose addresses have become pointers. */
struct hr_source_view {
    struct hr_segment segment;
    const uint8_t *definitions;
    const uint8_t *repetitions;
    const uint8_t *values;
    const uint8_t *bounds;
    const uint8_t *indexes;
};

struct hr_position {
    bool is_entry;
    bool has_value;
    bool is_item;
};

struct hr_span {
    uint64_t start;
    uint64_t size;
};

HR_INLINE const uint8_t *hr_optional_array(uint64_t address, uint64_t size)
{
    return address != 0 ? HR_ARRAY(const uint8_t, address, size) : (const uint8_t *)0;
}

/* Into shared memory, since registers could not hold it all. It ends with a barrier. */
HR_INLINE void hr_view_source(const struct hr_segment *segment, struct hr_source_view *source)
{
    if (HR_MEMBER == 0) {
        const struct hr_segment copy = *segment;
        source->segment = copy;
        source->definitions = hr_optional_array(copy.definitions, copy.end);
        source->repetitions = hr_optional_array(copy.repetitions, copy.end);
        source->values = hr_optional_array(copy.values, 0);
        source->bounds = hr_optional_array(copy.bounds, 0);
        source->indexes = hr_optional_array(copy.indexes, 0);
    }
    hr_team_sync();
}

HR_INLINE bool hr_has_levels(const struct hr_source_view *source)
{
    return (source->segment.definitions | source->segment.repetitions) != 0;
}

HR_INLINE struct hr_position hr_position_at(const struct hr_source_view *source, uint32_t at)
{
    const struct hr_segment *segment = &source->segment;
    uint32_t definition = segment->definitions != 0 ? source->definitions[at] : segment->definition;
    uint32_t repetition = segment->repetitions != 0 ? source->repetitions[at] : 0;
    bool is_entry = definition >= segment->entry_level && repetition <= segment->depth;
    struct hr_position position = {is_entry, is_entry && definition >= segment->value_level,
                                   segment->form == HR_FORM_ITEMS &&
                                       definition > segment->value_level &&
                                       repetition <= segment->depth + 1U};
    return position;
}

#ifdef HR_ON_HOST
/* Those of up to a tile, as bytes of 0 and 1. */
struct hr_positions {
    uint8_t is_entry[HR_TILE];
    uint8_t has_value[HR_TILE];
    uint8_t is_item[HR_TILE];
};

/* As hr_position_at, but without a branch, so that the compiler makes vectors of it. */
HR_INLINE void hr_list_positions(const struct hr_source_view *source, uint32_t first,
                                 uint32_t count, struct hr_positions *restrict positions)
{
    static const uint8_t zeros[HR_TILE];
    const struct hr_segment segment = source->segment;
    const uint8_t *definitions = segment.definitions != 0 ? source->definitions + first : zeros;
    const uint8_t *repetitions = segment.repetitions != 0 ? source->repetitions + first : zeros;
    uint8_t constant = segment.definitions != 0 ? 0 : segment.definition;
    uint8_t item_depth = segment.depth + 1;
    uint8_t has_items = segment.form == HR_FORM_ITEMS;
    for (size_t i = 0; i < count; i++) {
        uint8_t definition = definitions[i] | constant;
        uint8_t is_entry = (definition >= segment.entry_level) & (repetitions[i] <= segment.depth);
        positions->is_entry[i] = is_entry;
        positions->has_value[i] = is_entry & (definition >= segment.value_level);
        positions->is_item[i] =
            has_items & (definition > segment.value_level) & (repetitions[i] <= item_depth);
    }
}
#endif

HR_INLINE uint32_t hr_index_at(const struct hr_source_view *source, uint32_t rank)
{
    uint32_t width = source->segment.index_width;
    return hr_load32(source->indexes + ((uint64_t)rank * width)) & UINT32_MAX >> (32 - (8 * width));
}

/* Which of the source's values the entry of that rank takes. */
HR_INLINE uint32_t hr_value_index(const struct hr_source_view *source, uint32_t rank)
{
    return source->segment.indexes != 0                         ? hr_index_at(source, rank)
           : (source->segment.flags & HR_SEGMENT_CONSTANT) != 0 ? 0
                                                                : rank;
}

HR_INLINE bool hr_is_true(const struct hr_source_view *source, uint32_t rank)
{
    uint32_t index = hr_value_index(source, rank);
    return source->segment.form == HR_FORM_BITS
               ? (source->values[index / 8] >> (index % 8) & 1) != 0
               : source->values[index] != 0;
}

/* A member loads so many values before it uses any, so that the loads overlap. */
#define HR_AT_ONCE (HR_TEAM > 1 ? 4 : 1)

/* Those of the ranks `first + own`, then a team further on, and so on. Past `count`, the last. */
HR_INLINE void hr_value_indexes(const struct hr_source_view *source, uint32_t first, uint32_t own,
                                uint32_t count, uint32_t indexes[HR_AT_ONCE])
{
    uint32_t mask = (source->segment.flags & HR_SEGMENT_CONSTANT) != 0 ? 0 : UINT32_MAX;
    HR_UNROLL
    for (uint32_t k = 0; k < HR_AT_ONCE; k++) {
        indexes[k] = (first + (k > 0 ? hr_least(own + (k * HR_TEAM), count - 1) : own)) & mask;
    }
    if (source->segment.indexes != 0) {
        HR_UNROLL
        for (uint32_t k = 0; k < HR_AT_ONCE; k++) {
            indexes[k] = hr_index_at(source, indexes[k]);
        }
    }
}

HR_INLINE uint64_t hr_bound_at(const struct hr_source_view *source, uint32_t index)
{
    const void *bounds = source->bounds;
    return (source->segment.flags & HR_SEGMENT_WIDE_BOUNDS) != 0
               ? ((const uint64_t *)bounds)[index]
               : ((const uint32_t *)bounds)[index];
}

HR_INLINE struct hr_span hr_span_at(const struct hr_source_view *source, uint32_t index)
{
    uint64_t start = hr_bound_at(source, index) + source->segment.gap;
    struct hr_span span = {start, hr_bound_at(source, index + 1) - start};
    return span;
}

/* The spans of the ranks that hr_value_indexes takes. */
HR_INLINE void hr_value_spans(const struct hr_source_view *source, uint32_t first, uint32_t own,
                              uint32_t count, struct hr_span spans[HR_AT_ONCE])
{
    uint32_t indexes[HR_AT_ONCE];
    hr_value_indexes(source, first, own, count, indexes);
    const uint32_t *bounds = (const uint32_t *)(const void *)source->bounds;
    uint32_t gap = source->segment.gap;
    if ((source->segment.flags & HR_SEGMENT_WIDE_BOUNDS) == 0) {
        HR_UNROLL
        for (uint32_t k = 0; k < HR_AT_ONCE; k++) {
            spans[k].start = bounds[indexes[k]] + gap;
            spans[k].size = bounds[indexes[k] + 1] - spans[k].start;
        }
        return;
    }
    HR_UNROLL
    for (uint32_t k = 0; k < HR_AT_ONCE; k++) {
        spans[k] = hr_span_at(source, indexes[k]);
    }
}

/* Where a value of any form but bits lies. */
HR_INLINE struct hr_span hr_value_at(const struct hr_source_view *source, uint32_t index)
{
    struct hr_span span = {(uint64_t)index * source->segment.width, source->segment.width};
    return source->segment.bounds != 0 ? hr_span_at(source, index) : span;
}

/* An integer of 1 to 8 bytes, extended to 8. */
HR_INLINE uint64_t hr_first_word(uint32_t form, const uint8_t *bytes, uint32_t size)
{
    uint32_t unused = 64 - (8 * size);
    uint64_t high =
        form == HR_FORM_BIG_ENDIAN ? hr_swap64(hr_load64(bytes)) : hr_load64(bytes) << unused;
    return form == HR_FORM_UNSIGNED ? high >> unused : (uint64_t)((int64_t)high >> unused);
}

/* The 64 bits from byte `at` on, of an integer of `size` bytes that is extended without end. */
HR_INLINE uint64_t hr_integer_word(uint32_t form, const uint8_t *bytes, uint32_t size, uint32_t at)
{
    if (at >= size) {
        bool is_negative = form != HR_FORM_UNSIGNED && size > 0 &&
                           bytes[form == HR_FORM_BIG_ENDIAN ? 0 : size - 1] >= 0x80;
        return is_negative ? UINT64_MAX : 0;
    }
    uint32_t count = hr_least(size - at, 8);
    return hr_first_word(form, bytes + (form == HR_FORM_BIG_ENDIAN ? size - at - count : at),
                         count);
}

/* Day 0 stands for no time, as in Arrow. */
HR_INLINE __int128 hr_int96_time(const uint8_t *bytes, uint32_t divisor)
{
    int64_t day = (int32_t)hr_load32(bytes + 8);
    int64_t nanoseconds = (int64_t)hr_load64(bytes);
    int64_t day_length = divisor == 1 ? HR_NANOSECONDS_A_DAY : HR_NANOSECONDS_A_DAY / divisor;
    return day == 0 ? 0
                    : ((__int128)(day - HR_JULIAN_DAY_OF_1970) * day_length) +
                          (divisor == 1 ? nanoseconds : nanoseconds / divisor);
}

#endif
