/* Counts a segment's entries, values and items, tile by tile. */
#ifndef HR_COLUMNAR_MEASURE_CUH
#define HR_COLUMNAR_MEASURE_CUH

#include "columnar/source.cuh"

/* With its padding. A dictionary could otherwise make each row as slow as a whole page. */
#define LONGEST_DECIMAL 256U

/* Three counts of one tile share a word. */
#define HR_COUNT_BITS 20
#define HR_COUNT(word, index)                                                                      \
    hr_low_bits((uint32_t)((word) >> ((index) * HR_COUNT_BITS)), HR_COUNT_BITS)

HR_INLINE uint64_t hr_counts_of(struct hr_position position)
{
    return (uint64_t)position.is_entry | (uint64_t)position.has_value << HR_COUNT_BITS |
           (uint64_t)position.is_item << (2 * HR_COUNT_BITS);
}

/* For at most a tile's positions. */
HR_INLINE uint64_t count_positions(const struct hr_source_view *source, uint32_t first,
                                   uint32_t end)
{
    if (!hr_has_levels(source)) {
        return hr_counts_of(hr_position_at(source, 0)) * (end - first);
    }
#ifdef HR_ON_HOST
    struct hr_positions positions;
    hr_list_positions(source, first, end - first, &positions);
    uint16_t entries = 0;
    uint16_t values = 0;
    uint16_t items = 0;
    for (size_t i = 0; i < end - first; i++) {
        entries += positions.is_entry[i];
        values += positions.has_value[i];
        items += positions.is_item[i];
    }
    return entries | (uint64_t)values << HR_COUNT_BITS | (uint64_t)items << (2 * HR_COUNT_BITS);
#else
    uint64_t counts = 0;
    for (uint32_t at = first + HR_MEMBER; at < end; at += HR_TEAM) {
        counts += hr_counts_of(hr_position_at(source, at));
    }
    hr_team_sum(counts, &counts);
    return counts;
#endif
}

HR_INLINE bool may_be_out_of_range(const struct hr_segment *segment)
{
    /* Spark itself wraps round when it writes microseconds near their limit. */
    return segment->form == HR_FORM_INT96 ? segment->factor == 1
           : segment->form == HR_FORM_BIG_ENDIAN
               ? segment->bounds != 0 || segment->width > segment->target_width
               : segment->factor > 1;
}

HR_INLINE bool is_out_of_range(const uint8_t *bytes, uint32_t size, uint32_t form, uint32_t factor,
                               uint32_t target_width)
{
    if (form == HR_FORM_BIG_ENDIAN) {
        bool is_too_long = size > LONGEST_DECIMAL;
        for (uint32_t i = 0; !is_too_long && i + target_width < size; i++) {
            is_too_long |= bytes[i] != (bytes[size - target_width] >= 0x80 ? 0xFF : 0);
        }
        return is_too_long;
    }
    __int128 time = form == HR_FORM_INT96
                        ? hr_int96_time(bytes, 1)
                        : (__int128)(int64_t)hr_integer_word(form, bytes, size, 0) * factor;
    return time != (target_width == sizeof(int32_t) ? (int32_t)time : (int64_t)time);
}

/* A loop of its own for the host, since Spark's timestamps are all INT96. */
HR_INLINE bool has_far_time(const struct hr_source_view *source, uint32_t first, uint32_t end)
{
    bool is_far = false;
    for (uint32_t rank = first; rank < end; rank++) {
        const uint8_t *bytes = source->values + (12 * (uint64_t)hr_value_index(source, rank));
        is_far |= is_out_of_range(bytes, 12, HR_FORM_INT96, 1, sizeof(int64_t));
    }
    return is_far;
}

/* Looks at the values from rank `first` up to `end`, and gives the sum of their sizes. */
HR_INLINE uint64_t examine_values(const struct hr_source_view *source, uint32_t first, uint32_t end,
                                  bool *has_misfit)
{
    const struct hr_segment *segment = &source->segment;
    bool is_sparse = (segment->flags & HR_SEGMENT_SPARSE) != 0;
    bool is_spans = segment->form == HR_FORM_SPANS;
    if (first == end || (!is_spans && !may_be_out_of_range(segment))) {
        return 0;
    }
    if (is_spans && segment->indexes == 0 && (segment->flags & ~HR_SEGMENT_WIDE_BOUNDS) == 0) {
        return hr_bound_at(source, end) - hr_bound_at(source, first) -
               ((uint64_t)segment->gap * (end - first));
    }
    if (HR_TEAM == 1 && segment->form == HR_FORM_INT96 && !is_sparse) {
        *has_misfit |= has_far_time(source, first, end);
        return 0;
    }
    uint64_t size = 0;
    if (is_spans && !is_sparse) {
        for (uint32_t i = HR_MEMBER; i < end - first; i += HR_AT_ONCE * HR_TEAM) {
            struct hr_span spans[HR_AT_ONCE];
            hr_value_spans(source, first, i, end - first, spans);
            HR_UNROLL
            for (uint32_t k = 0; k < HR_AT_ONCE; k++) {
                size += i + (k * HR_TEAM) < end - first ? spans[k].size : 0;
            }
        }
        first = end;
    }
    for (uint32_t rank = first + HR_MEMBER; rank < end; rank += HR_TEAM) {
        if (is_sparse && !hr_position_at(source, rank).has_value) {
            continue;
        }
        struct hr_span span = hr_value_at(source, hr_value_index(source, rank));
        if (is_spans) {
            size += span.size;
        } else {
            *has_misfit |= is_out_of_range(source->values + span.start, (uint32_t)span.size,
                                           segment->form, segment->factor, segment->target_width);
        }
    }
    hr_team_sum(size, &size);
    return size;
}

HR_INLINE void measure_segment(struct hr_segment *segment, uint32_t part)
{
    (void)part;
    HR_SHARED struct hr_source_view source;
    hr_view_source(segment, &source);
    uint32_t first = source.segment.first;
    uint32_t end = source.segment.end;
    bool is_sparse = (source.segment.flags & HR_SEGMENT_SPARSE) != 0;
    struct hr_tile *tile = HR_ARRAY(struct hr_tile, segment->tiles, 1 + ((end - first) / HR_TILE));
    struct hr_tile sums = {0, 0, 0};
    for (uint32_t at = 0; at < first && first < end && !is_sparse; at += HR_TILE) {
        sums.values += HR_COUNT(count_positions(&source, at, hr_least(at + HR_TILE, first)), 1);
    }
    uint32_t values_before = sums.values;
    bool has_misfit = false;
    for (uint32_t at = first; at < end; at += HR_TILE, tile++) {
        if (HR_MEMBER == 0) {
            *tile = sums;
        }
        uint32_t tile_end = hr_least(at + HR_TILE, end);
        uint64_t counts = count_positions(&source, at, tile_end);
        uint32_t values_end = sums.values + HR_COUNT(counts, 1);
        sums.items +=
            HR_COUNT(counts, 2) + examine_values(&source, is_sparse ? at : sums.values,
                                                 is_sparse ? tile_end : values_end, &has_misfit);
        sums.entries += HR_COUNT(counts, 0);
        sums.values = values_end;
    }
    has_misfit = hr_team_any(has_misfit);
    if (HR_MEMBER == 0) {
        *tile = sums;
        segment->entries = sums.entries;
        segment->nulls = sums.entries - (sums.values - values_before);
        segment->items = sums.items;
        segment->is_out_of_range = has_misfit;
    }
}

#endif
