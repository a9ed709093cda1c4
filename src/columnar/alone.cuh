/*
 * How the host's team of one places a tile. A branch for each null would mostly be mispredicted, so
 * it places the values side by side as if the tile were full, and then moves them apart.
 */
#ifndef HR_COLUMNAR_ALONE_CUH
#define HR_COLUMNAR_ALONE_CUH

#include "columnar/spans.cuh"
#include "columnar/values.cuh"

/* For each entry of a tile. Both have room for what is written past the last. */
struct entries {
    uint8_t has_value[HR_TILE + 32];
    uint16_t items_before[HR_TILE + 1];
};

HR_INLINE void list_entries(const struct hr_source_view *source, const struct tile *tile,
                            struct entries *entries)
{
    uint32_t count = tile->end - tile->first;
    struct hr_positions positions;
    hr_list_positions(source, tile->first, count, &positions);
    if (tile->entries == count && source->segment.form != HR_FORM_ITEMS) {
        memcpy(entries->has_value, positions.has_value, count);
        return;
    }
    for (size_t i = 0, entry = 0, item = 0; i < count; i++) {
        entries->has_value[entry] = positions.has_value[i];
        entries->items_before[entry] = (uint16_t)item;
        entry += positions.is_entry[i];
        item += positions.is_item[i];
    }
}

/* Marks the entries whose byte is 0 rather than 1. It writes 32 bytes after those. */
HR_INLINE void mark_zeros(const struct tile *tile, uint32_t *bitmap, uint8_t *bytes)
{
    memset(bytes + tile->entries, 1, 32);
    for (uint32_t at = 0; at < tile->entries; at += 32) {
        uint64_t ones = 0;
        for (uint32_t bit = 0; bit < 32; bit += 8) {
            ones |= (hr_load64(bytes + at + bit) * 0x0102040810204080U) >> 56 << bit;
        }
        uint64_t zeros = (ones ^ UINT32_MAX) << (tile->first_entry % 32);
        bitmap[at / 32] |= (uint32_t)zeros;
        bitmap[(at / 32) + 1] |= (uint32_t)(zeros >> 32);
    }
}

/* A null gets `null`, and the bits in `kept` of the next value. `width` is a constant. */
HR_INLINE void part_words(uint8_t *words, uint32_t width, const struct tile *tile,
                          const uint8_t *has_value, uint64_t kept, uint64_t null)
{
    size_t rank = tile->values;
    if (rank == 0) {
        uint64_t next = 0;
        memcpy(&next, words, width);
        for (size_t entry = 0; entry < tile->entries; entry++) {
            store_word(words + (entry * width), width, (next & kept) | null);
        }
        return;
    }
    for (size_t entry = tile->entries; entry-- > 0;) {
        uint64_t mask = 0 - (uint64_t)has_value[entry];
        uint64_t word = 0;
        rank -= has_value[entry];
        memcpy(&word, words + (rank * width), width);
        store_word(words + (entry * width), width, (word & (mask | kept)) | (null & ~mask));
    }
}

HR_INLINE void part_values(const struct hr_source_view *source, const struct tile *tile,
                           const uint8_t *has_value)
{
    uint64_t width = source->segment.target_width;
    uint8_t *to = tile_values(source, tile, width);
    uint64_t null = source->segment.target_kind == HR_COLUMN_FLOAT ? nan_bits((uint32_t)width) : 0;
    if (width == 1) {
        part_words(to, 1, tile, has_value, 0, null);
    } else if (width == 2) {
        part_words(to, 2, tile, has_value, 0, null);
    } else if (width == 4) {
        part_words(to, 4, tile, has_value, 0, null);
    } else if (width == 8) {
        part_words(to, 8, tile, has_value, 0, null);
    } else {
        for (size_t entry = tile->entries, rank = tile->values; entry-- > rank;) {
            if (has_value[entry] != 0) {
                memcpy(to + (entry * width), to + (--rank * width), width);
            } else {
                memset(to + (entry * width), 0, width);
            }
        }
    }
}

HR_INLINE void part_offsets(const struct hr_source_view *source, const struct tile *tile,
                            const uint8_t *has_value)
{
    uint32_t width = source->segment.target_width;
    uint8_t *offsets = tile_values(source, tile, width);
    store_offset(offsets, width, tile->values, tile->first_item + tile->items);
    if (width == 4) {
        part_words(offsets, 4, tile, has_value, UINT64_MAX, 0);
    } else {
        part_words(offsets, 8, tile, has_value, UINT64_MAX, 0);
    }
}

HR_INLINE void mark_falses(const struct hr_source_view *source, const struct tile *tile,
                           const uint8_t *has_value)
{
    uint8_t truths[HR_TILE + 32];
    for (uint32_t i = 0; i < tile->values; i++) {
        truths[i] = hr_is_true(source, tile->first_rank + i);
    }
    if (tile->values < tile->entries) {
        truths[tile->values] = 0;
        part_words(truths, 1, tile, has_value, 0, 0);
    }
    mark_zeros(tile, tile->bitmaps->falses, truths);
}

/* Not for a sparse segment's tile that has nulls, since its values do not lie side by side. */
HR_INLINE void place_alone(const struct hr_source_view *source, const struct tile *tile,
                           uint32_t share)
{
    const struct hr_segment *segment = &source->segment;
    bool has_nulls = tile->values < tile->entries;
    struct entries entries;
    if (has_nulls || segment->form == HR_FORM_ITEMS) {
        list_entries(source, tile, &entries);
        mark_zeros(tile, tile->bitmaps->nulls, entries.has_value);
    }
    struct tile full = without_levels(*tile);
    if (segment->form == HR_FORM_ITEMS) {
        uint8_t *offsets = tile_values(source, tile, segment->target_width);
        for (uint32_t i = 0; i < tile->entries; i++) {
            store_offset(offsets, segment->target_width, i,
                         tile->first_item + entries.items_before[i]);
        }
    } else if (hr_kind_has_offsets(segment->target_kind)) {
        place_spans(source, &full, share);
        if (has_nulls && share == 0) {
            part_offsets(source, tile, entries.has_value);
        }
    } else if (segment->target_kind == HR_COLUMN_BOOL) {
        mark_falses(source, tile, entries.has_value);
    } else if (segment->target_kind != HR_COLUMN_STRUCT && segment->target_width > 0) {
        place_values(source, &full);
        if (has_nulls) {
            part_values(source, tile, entries.has_value);
        }
    }
}

#endif
