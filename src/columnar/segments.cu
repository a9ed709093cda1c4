/* Measures segments, and places their tiles in Arrow's layout. */
#include "columnar/measure.cuh"
#include "columnar/text.cuh"
#include "headrace/table.h"

HR_TASK_KERNEL(hr_measure_segments, 5, struct hr_segment, measure_segment)

#define BITMAP_WORDS ((HR_TILE / 32) + 1)

/* The bits to clear, counted from the word of the tile's first entry. */
struct bitmaps {
    uint32_t nulls[BITMAP_WORDS];
    uint32_t falses[BITMAP_WORDS];
};

struct tile {
    uint32_t first;
    uint32_t end;
    uint64_t first_entry; /* in the field, like the next */
    uint64_t first_item;
    uint32_t first_rank;
    uint32_t entries;
    uint64_t items;
    bool is_full; /* each position is an entry that has a value */
    struct bitmaps *bitmaps;
};

/* One member's position in a round, and what comes before it in the tile. */
struct slot {
    struct hr_position position;
    uint32_t entry;
    uint32_t rank;
    uint32_t item;
};

struct __attribute__((aligned(16))) two_words {
    uint64_t low;
    uint64_t high;
};

HR_INLINE void mark(const struct tile *tile, uint32_t *bitmap, uint32_t entry)
{
    uint32_t bit = entry + (uint32_t)(tile->first_entry % 32);
    hr_shared_or(&bitmap[bit / 32], 1U << (bit % 32));
}

/* `*counts` are those of the rounds before. */
HR_INLINE struct slot next_slot(const struct hr_source_view *source, const struct tile *tile,
                                uint32_t round, uint64_t *counts)
{
    uint32_t at = round + HR_MEMBER;
    struct slot slot = {{at < tile->end, at < tile->end, false},
                        at - tile->first,
                        tile->first_rank + (at - tile->first),
                        0};
    if (tile->is_full) {
        return slot;
    }
    if (at < tile->end) {
        slot.position = hr_position_at(source, at);
    }
    uint64_t total;
    uint64_t before = *counts + hr_team_sum(hr_counts_of(slot.position), &total);
    *counts += total;
    slot.entry = HR_COUNT(before, 0);
    slot.item = HR_COUNT(before, 2);
    if ((source->segment.flags & HR_SEGMENT_SPARSE) == 0) {
        slot.rank = tile->first_rank + HR_COUNT(before, 1);
    }
    if (slot.position.is_entry && !slot.position.has_value) {
        mark(tile, tile->bitmaps->nulls, slot.entry);
    }
    return slot;
}

/* `width` is 1, 2, 4 or 8. */
HR_INLINE void store_word(uint8_t *to, uint32_t width, uint64_t word)
{
    if (width == sizeof(uint64_t)) {
        *(uint64_t *)(void *)to = word;
    } else if (width == sizeof(uint32_t)) {
        *(uint32_t *)(void *)to = (uint32_t)word;
    } else if (width == sizeof(uint16_t)) {
        *(uint16_t *)(void *)to = (uint16_t)word;
    } else {
        *to = (uint8_t)word;
    }
}

/* The bits of the float that equals a half. */
HR_INLINE uint32_t widen_half(uint32_t half)
{
    union {
        float value;
        uint32_t bits;
    } subnormal = {(float)(half & 0x3FF) / (1 << 24)};
    uint32_t exponent = half >> 10 & 0x1F;
    uint32_t normal = (exponent == 0x1F ? 0xFF : exponent + 112) << 23 | (half & 0x3FF) << 13;
    return (half & 0x8000) << 16 | (exponent == 0 ? subnormal.bits : normal);
}

HR_INLINE uint64_t widen_float(uint32_t bits, uint32_t width, uint32_t target_width)
{
    union {
        uint32_t bits;
        float value;
    } narrow = {width == 2 ? widen_half(bits) : bits};
    union {
        double value;
        uint64_t bits;
    } wide = {narrow.value};
    return target_width == sizeof(double) ? wide.bits : narrow.bits;
}

/* How values are converted. The usual ones are constants, so that each gets a loop of its own. */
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

HR_INLINE void store_null(const struct hr_segment *segment, struct conversion how, uint8_t *to)
{
    uint32_t width = how.target_width;
    if (segment->target_kind == HR_COLUMN_FLOAT) {
        store_word(to, width, width == 8 ? 0x7FF8ULL << 48 : width == 4 ? 0x7FC00000 : 0x7E00);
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
    uint8_t *to = (uint8_t *)hr_reach(source->segment.target_values + (tile->first_entry * width),
                                      tile->entries * width);
    if (tile->is_full) {
        HR_UNROLL_BY_4
        for (uint32_t i = HR_MEMBER; i < tile->entries; i += HR_TEAM) {
            store_value(source, how, tile->first_rank + i, to + (i * width));
        }
        return;
    }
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

HR_INLINE bool convert_if(const struct hr_source_view *source, const struct tile *tile,
                          struct conversion how, uint32_t form, uint32_t width,
                          uint32_t target_width)
{
    struct conversion usual = {form, width, target_width, 1};
    bool is_usual = how.form == form && how.width == width && how.target_width == target_width;
    if (is_usual) {
        convert(source, tile, usual);
    }
    return is_usual;
}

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
    if (how.factor == 1 && (convert_if(source, tile, how, HR_FORM_SIGNED, 4, 4) ||
                            convert_if(source, tile, how, HR_FORM_SIGNED, 8, 8) ||
                            convert_if(source, tile, how, HR_FORM_SIGNED, 8, 16))) {
        return;
    }
    if (how.form == HR_FORM_BIG_ENDIAN && how.width > 0 && how.width < 8 &&
        how.target_width == 16) {
        struct conversion short_decimal = {HR_FORM_BIG_ENDIAN, 1 + ((how.width - 1) % 8), 16, 1};
        convert(source, tile, short_decimal);
    } else {
        convert(source, tile, how);
    }
}

/* For booleans, and for structs, which have only their nulls. */
HR_INLINE void place_bits(const struct hr_source_view *source, const struct tile *tile)
{
    const struct hr_segment *segment = &source->segment;
    uint64_t counts = 0;
    for (uint32_t round = tile->first; round < tile->end; round += HR_TEAM) {
        struct slot slot = next_slot(source, tile, round, &counts);
        bool is_true = false;
        if (slot.position.has_value && segment->target_kind == HR_COLUMN_BOOL) {
            uint32_t index = hr_value_index(source, slot.rank);
            is_true = segment->form == HR_FORM_BITS
                          ? (source->values[index / 8] >> (index % 8) & 1) != 0
                          : source->values[index] != 0;
        }
        if (slot.position.is_entry && !is_true && segment->target_kind == HR_COLUMN_BOOL) {
            mark(tile, tile->bitmaps->falses, slot.entry);
        }
    }
}

/* Of the teams that share a tile's text, the first also writes its offsets. */
HR_INLINE void place_offsets(const struct hr_source_view *source, const struct tile *tile,
                             uint32_t share)
{
    const struct hr_segment *segment = &source->segment;
    uint32_t width = segment->target_width;
    uint8_t *offsets = (uint8_t *)hr_reach(segment->target_values + (tile->first_entry * width),
                                           (uint64_t)tile->entries * width);
    uint64_t items_end = tile->first_item + tile->items;
    bool has_text = segment->target_text != 0 && tile->items > 0;
    uint64_t share_size = (tile->items / segment->spread) + 1;
    struct hr_text_job job = {has_text ? (uint8_t *)hr_reach(segment->target_text, items_end)
                                       : (uint8_t *)0,
                              source->values, tile->first_item + (share * share_size), 0};
    job.high = job.low + share_size < items_end ? job.low + share_size : items_end;
    uint64_t counts = 0;
    uint64_t start = tile->first_item;
    for (uint32_t round = tile->first; round < tile->end; round += HR_TEAM) {
        struct slot slot = next_slot(source, tile, round, &counts);
        struct hr_span span = {0, 0};
        uint64_t size = 0;
        uint64_t place = start + slot.item;
        if (segment->form == HR_FORM_SPANS) {
            if (slot.position.has_value) {
                span = hr_span_at(source, hr_value_index(source, slot.rank));
            }
            place = start + hr_team_sum(span.size, &size);
        }
        if (slot.position.is_entry && share == 0) {
            store_word(offsets + ((uint64_t)slot.entry * width), width == 4 ? 4 : 8, place);
        }
        if (has_text) {
            hr_copy_strings(job, span, place, start, start + size);
        }
        start += size;
    }
}

HR_INLINE void clear_bits(const struct tile *tile, uint64_t bitmap, const uint32_t *cleared)
{
    uint32_t count = ((uint32_t)(tile->first_entry % 32) + tile->entries + 31) / 32;
    uint32_t *words = (uint32_t *)hr_reach(bitmap + (tile->first_entry / 32 * sizeof(uint32_t)),
                                           count * sizeof(uint32_t));
    for (uint32_t i = HR_MEMBER; i < count; i += HR_TEAM) {
        if (cleared[i] != 0) {
            hr_atomic_and(&words[i], ~cleared[i]);
        }
    }
}

HR_INLINE struct tile find_tile(const struct hr_segment *segment, uint32_t index)
{
    const struct hr_tile *sums = HR_ARRAY(const struct hr_tile, segment->tiles, index) + index;
    uint32_t first = segment->first + (index * HR_TILE);
    uint32_t end = hr_least(first + HR_TILE, segment->end);
    struct tile tile = {first,
                        end,
                        segment->first_entry + sums->entries,
                        segment->first_item + sums->items,
                        (segment->flags & HR_SEGMENT_SPARSE) != 0 ? first : sums->values,
                        sums[1].entries - sums->entries,
                        sums[1].items - sums->items,
                        sums[1].values - sums->values == end - first &&
                            segment->form != HR_FORM_ITEMS,
                        (struct bitmaps *)0};
    return tile;
}

HR_INLINE bool has_offsets(uint32_t kind)
{
    return kind == HR_COLUMN_STRING || kind == HR_COLUMN_BINARY || kind == HR_COLUMN_LIST ||
           kind == HR_COLUMN_MAP;
}

HR_INLINE void place_tile(const struct hr_segment *given, uint32_t part)
{
    HR_SHARED struct bitmaps bitmaps;
    HR_SHARED struct hr_source_view source;
    hr_view_source(given, &source);
    const struct hr_segment *segment = &source.segment;
    uint32_t kind = segment->target_kind;
    if (part == 0 && HR_MEMBER == 0 && (segment->flags & HR_SEGMENT_LAST) != 0 &&
        has_offsets(kind)) {
        uint64_t width = segment->target_width;
        uint64_t last =
            segment->target_values + ((segment->first_entry + segment->entries) * width);
        store_word((uint8_t *)hr_reach(last, width), (uint32_t)width,
                   segment->first_item + segment->items);
    }
    if (segment->entries == 0) {
        return;
    }
    struct tile tile = find_tile(segment, part / segment->spread);
    tile.bitmaps = &bitmaps;
    bool has_bits = !tile.is_full || kind == HR_COLUMN_BOOL;
    if (has_bits) {
        for (uint32_t i = HR_MEMBER; i < BITMAP_WORDS; i += HR_TEAM) {
            bitmaps.nulls[i] = bitmaps.falses[i] = 0;
        }
        hr_team_sync();
    }
    if (has_offsets(kind)) {
        place_offsets(&source, &tile, part % segment->spread);
    } else if (kind == HR_COLUMN_BOOL || kind == HR_COLUMN_STRUCT || segment->target_width == 0) {
        place_bits(&source, &tile);
    } else {
        place_values(&source, &tile);
    }
    if (has_bits) {
        hr_team_sync();
        if (segment->target_validity != 0) {
            clear_bits(&tile, segment->target_validity, bitmaps.nulls);
        }
        if (kind == HR_COLUMN_BOOL) {
            clear_bits(&tile, segment->target_values, bitmaps.falses);
        }
    }
}

HR_TASK_KERNEL(hr_place_segments, 4, struct hr_segment, place_tile)
