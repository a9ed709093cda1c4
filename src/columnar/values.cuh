/* Places values of a fixed width, and converts them on the way. */
#ifndef HR_COLUMNAR_VALUES_CUH
#define HR_COLUMNAR_VALUES_CUH

#include "base/half.h"
#include "columnar/tile.cuh"

struct __attribute__((aligned(16))) two_words {
    uint64_t low;
    uint64_t high;
};

HR_INLINE uint64_t widen_float(uint32_t bits, uint32_t width, uint32_t target_width)
{
    union {
        uint32_t bits;
        float value;
    } narrow = {width == 2 ? hr_widen_half(bits) : bits};
    union {
        double value;
        uint64_t bits;
    } wide = {narrow.value};
    return target_width == sizeof(double) ? wide.bits : narrow.bits;
}

struct conversion {
    uint32_t form;
    uint32_t width; /* 0 if the source has bounds */
    uint32_t target_width;
    uint32_t factor;
};

HR_INLINE void store_value(const struct hr_source_view *source, struct conversion how,
                           uint32_t rank, uint8_t *to)
{
    uint32_t index = hr_value_index(source, rank);
    struct hr_span span = {(uint64_t)index * how.width, how.width};
    span = how.width > 0 ? span : hr_span_at(source, index);
    const uint8_t *bytes = source->values + span.start;
    uint32_t size = (uint32_t)span.size;
    if (how.form == HR_FORM_BYTES) {
        for (uint32_t i = 0; i < size; i++) {
            to[i] = bytes[i];
        }
    } else if (how.form == HR_FORM_FLOAT) {
        store_word(to, how.target_width, widen_float(hr_load32(bytes), size, how.target_width));
    } else if (how.form == HR_FORM_INT96) {
        store_word(to, sizeof(uint64_t), (uint64_t)hr_int96_time(bytes, how.factor));
    } else if (how.target_width <= sizeof(uint64_t)) {
        store_word(to, how.target_width, hr_integer_word(how.form, bytes, size, 0) * how.factor);
    } else {
        for (uint32_t at = 0; at < how.target_width; at += sizeof(struct two_words)) {
            struct two_words two = {hr_integer_word(how.form, bytes, size, at),
                                    hr_integer_word(how.form, bytes, size, at + 8)};
            *(struct two_words *)(void *)(to + at) = two;
        }
    }
}

HR_INLINE uint64_t nan_bits(uint32_t width)
{
    return width == 8 ? 0x7FF8ULL << 48 : width == 4 ? 0x7FC00000 : 0x7E00;
}

HR_INLINE void store_null(const struct hr_segment *segment, struct conversion how, uint8_t *to)
{
    uint32_t width = how.target_width;
    if (segment->target_kind == HR_COLUMN_FLOAT) {
        store_word(to, width, nan_bits(width));
        return;
    }
    uint32_t step = how.form == HR_FORM_BYTES ? 1 : hr_least(width, sizeof(uint64_t));
    for (uint32_t at = 0; at < width; at += step) {
        store_word(to + at, step, 0);
    }
}

HR_INLINE void convert(const struct hr_source_view *source, const struct tile *tile,
                       struct conversion how)
{
    uint64_t width = how.target_width;
    uint8_t *to = tile_values(source, tile, width);
    uint64_t counts = 0;
    for (uint32_t round = tile->first; round < tile->end; round += HR_TEAM) {
        struct slot slot = next_slot(source, tile, round, &counts);
        if (slot.position.has_value) {
            store_value(source, how, slot.rank, to + (slot.entry * width));
        } else if (slot.position.is_entry) {
            store_null(&source->segment, how, to + (slot.entry * width));
        }
    }
}

/* For a full tile of integers that have up to 8 bytes and need no factor. */
HR_INLINE void convert_words(const struct hr_source_view *source, const struct tile *tile,
                             struct conversion how)
{
    uint64_t width = how.target_width;
    uint8_t *to = tile_values(source, tile, width);
    const uint8_t *from = source->values;
    for (uint32_t i = HR_MEMBER; i < tile->entries; i += HR_AT_ONCE * HR_TEAM) {
        uint32_t indexes[HR_AT_ONCE];
        uint64_t words[HR_AT_ONCE];
        hr_value_indexes(source, tile->first_rank, i, tile->entries, indexes);
        HR_UNROLL
        for (uint32_t k = 0; k < HR_AT_ONCE; k++) {
            words[k] =
                hr_first_word(how.form, from + ((uint64_t)indexes[k] * how.width), how.width);
        }
        HR_UNROLL
        for (uint32_t k = 0; k < HR_AT_ONCE; k++) {
            uint32_t entry = i + (k * HR_TEAM);
            struct two_words two = {words[k], (uint64_t)((int64_t)words[k] >> 63)};
            if (entry < tile->entries && width == sizeof two) {
                *(struct two_words *)(void *)(to + (entry * width)) = two;
            } else if (entry < tile->entries) {
                store_word(to + (entry * width), how.target_width, words[k]);
            }
        }
    }
}

/* With constants for its last three arguments, it is a loop of its own. A `width` of 0 takes any.
 */
HR_INLINE bool convert_if(const struct hr_source_view *source, const struct tile *tile,
                          struct conversion how, uint32_t form, uint32_t width,
                          uint32_t target_width)
{
    struct conversion usual = {form, width > 0 ? width : how.width, target_width, 1};
    if (how.form != form || how.target_width != target_width || how.factor != 1 ||
        how.width != usual.width || how.width == 0 || how.width > sizeof(uint64_t)) {
        return false;
    }
    if (tile->is_full) {
        convert_words(source, tile, usual);
    } else {
        convert(source, tile, usual);
    }
    return true;
}

#ifdef HR_ON_HOST
/* For a full tile whose values come unchanged from a dictionary. `width` is a constant. */
HR_INLINE void look_up(const struct hr_source_view *source, const struct tile *tile, size_t width)
{
    uint8_t *to = tile_values(source, tile, width);
    uint64_t index_width = source->segment.index_width;
    const uint8_t *indexes = source->indexes + (tile->first_rank * index_width);
#pragma GCC unroll 4
    for (size_t i = 0; i < tile->entries; i++) {
        size_t index = index_width == 1   ? indexes[i]
                       : index_width == 2 ? (uint16_t)hr_load32(indexes + (2 * i))
                                          : hr_load32(indexes + (4 * i));
        memcpy(to + (i * width), source->values + (index * width), width);
    }
}

/* For a full tile whose values need no change. */
HR_INLINE void copy_values(const struct hr_source_view *source, const struct tile *tile)
{
    uint64_t width = source->segment.target_width;
    if (source->segment.indexes == 0) {
        memcpy(tile_values(source, tile, width), source->values + (tile->first_rank * width),
               tile->entries * width);
    } else if (width == 4) {
        look_up(source, tile, 4);
    } else if (width == 8) {
        look_up(source, tile, 8);
    } else {
        look_up(source, tile, width);
    }
}

/* Further loops of their own, which on a GPU would only take registers. */
HR_INLINE bool convert_on_host(const struct hr_source_view *source, const struct tile *tile,
                               struct conversion how)
{
    uint64_t width = how.target_width;
    bool is_same = how.width == width && how.factor == 1 &&
                   (how.form == HR_FORM_SIGNED || how.form == HR_FORM_BYTES);
    if (is_same && tile->is_full && tile->entries > 0 &&
        (source->segment.flags & HR_SEGMENT_CONSTANT) == 0) {
        copy_values(source, tile);
        return true;
    }
    if (how.form == HR_FORM_INT96 && how.factor == 1) {
        convert(source, tile, (struct conversion){HR_FORM_INT96, 12, 8, 1});
        return true;
    }
    /* What is made narrower loses its sign anyway. */
    how.form = how.form == HR_FORM_UNSIGNED && how.width > width ? HR_FORM_SIGNED : how.form;
    return convert_if(source, tile, how, HR_FORM_SIGNED, 4, 1) ||
           convert_if(source, tile, how, HR_FORM_SIGNED, 4, 2);
}
#else
#define convert_on_host(source, tile, how) false
#endif

HR_INLINE void place_values(const struct hr_source_view *source, const struct tile *tile)
{
    const struct hr_segment *segment = &source->segment;
    struct conversion how = {segment->form, segment->bounds != 0 ? 0 : segment->width,
                             segment->target_width, segment->factor};
    bool is_whole_words = how.width <= 32 && (how.width & (how.width - 1)) == 0;
    if (how.form == HR_FORM_NONE) {
        how.form = HR_FORM_BYTES;
    } else if (how.form != HR_FORM_BIG_ENDIAN && how.width == how.target_width && is_whole_words &&
               how.factor == 1) {
        how.form = HR_FORM_SIGNED;
    } else if (segment->target_kind == HR_COLUMN_FLOAT) {
        how.form = HR_FORM_FLOAT;
    }
    if (!convert_on_host(source, tile, how) &&
        !convert_if(source, tile, how, HR_FORM_SIGNED, 4, 4) &&
        !convert_if(source, tile, how, HR_FORM_SIGNED, 8, 8) &&
        !convert_if(source, tile, how, HR_FORM_SIGNED, 0, 16) &&
        !convert_if(source, tile, how, HR_FORM_BIG_ENDIAN, 0, 16)) {
        convert(source, tile, how);
    }
}

#endif
