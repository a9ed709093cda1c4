/* Measures segments, and places their tiles in Arrow's layout. */
#include "columnar/spans.cuh"
#include "columnar/values.cuh"

#ifdef HR_ON_HOST
#include "columnar/alone.cuh"
#endif

HR_TASK_KERNEL(hr_measure_segments, 5, struct hr_segment, measure_segment)

/* For booleans, and for structs, which have only their nulls. */
HR_INLINE void place_bits(const struct hr_source_view *source, const struct tile *tile)
{
    const struct hr_segment *segment = &source->segment;
    uint64_t counts = 0;
    for (uint32_t round = tile->first; round < tile->end; round += HR_TEAM) {
        struct slot slot = next_slot(source, tile, round, &counts);
        bool is_true = slot.position.has_value && segment->target_kind == HR_COLUMN_BOOL &&
                       hr_is_true(source, slot.rank);
        if (slot.position.is_entry && !is_true && segment->target_kind == HR_COLUMN_BOOL) {
            mark(tile, tile->bitmaps->falses, slot.entry);
        }
    }
}

/* For lists whose items are in their levels, and for any offsets that have only nulls. */
HR_INLINE void place_items(const struct hr_source_view *source, const struct tile *tile)
{
    uint32_t width = source->segment.target_width;
    uint8_t *offsets = tile_values(source, tile, width);
    uint64_t counts = 0;
    for (uint32_t round = tile->first; round < tile->end; round += HR_TEAM) {
        struct slot slot = next_slot(source, tile, round, &counts);
        if (slot.position.is_entry) {
            store_offset(offsets, width, slot.entry, tile->first_item + slot.item);
        }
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
                        sums[1].values - sums->values,
                        sums[1].items - sums->items,
                        sums[1].values - sums->values == end - first &&
                            segment->form != HR_FORM_ITEMS,
                        (struct bitmaps *)0};
    return tile;
}

HR_INLINE void place_entries(const struct hr_source_view *source, const struct tile *tile,
                             uint32_t share)
{
    const struct hr_segment *segment = &source->segment;
    uint32_t kind = segment->target_kind;
#ifdef HR_ON_HOST
    if (tile->is_full || (segment->flags & HR_SEGMENT_SPARSE) == 0) {
        place_alone(source, tile, share);
        return;
    }
#endif
    if (segment->form == HR_FORM_SPANS) {
        place_spans(source, tile, share);
    } else if (hr_kind_has_offsets(kind)) {
        place_items(source, tile);
    } else if (kind == HR_COLUMN_BOOL || kind == HR_COLUMN_STRUCT || segment->target_width == 0) {
        place_bits(source, tile);
    } else {
        place_values(source, tile);
    }
}

HR_INLINE void place_tile(const struct hr_segment *given, uint32_t part)
{
    HR_SHARED struct bitmaps bitmaps;
    HR_SHARED struct hr_source_view source;
    hr_view_source(given, &source);
    const struct hr_segment *segment = &source.segment;
    uint32_t kind = segment->target_kind;
    if (part == 0 && HR_MEMBER == 0 && (segment->flags & HR_SEGMENT_LAST) != 0 &&
        hr_kind_has_offsets(kind)) {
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
    place_entries(&source, &tile, part % segment->spread);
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
