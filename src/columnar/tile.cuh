/* The positions that one team places, and how it goes through them. */
#ifndef HR_COLUMNAR_TILE_CUH
#define HR_COLUMNAR_TILE_CUH

#include "columnar/measure.cuh"
#include "headrace/table.h"
#include "table/type.h"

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
    uint32_t values;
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

/* The full tile that has only this one's values. */
HR_INLINE struct tile without_levels(struct tile tile)
{
    tile.end = tile.first + tile.values;
    tile.entries = tile.values;
    tile.is_full = true;
    return tile;
}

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

HR_INLINE uint8_t *tile_values(const struct hr_source_view *source, const struct tile *tile,
                               uint64_t width)
{
    return (uint8_t *)hr_reach(source->segment.target_values + (tile->first_entry * width),
                               tile->entries * width);
}

HR_INLINE void store_offset(uint8_t *offsets, uint32_t width, uint64_t entry, uint64_t offset)
{
    store_word(offsets + (entry * width), width == 4 ? 4 : 8, offset);
}

#endif
