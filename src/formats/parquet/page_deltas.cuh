/* DELTA_BINARY_PACKED. One member lists groups of 32 deltas, and each member then sums a group. */
#ifndef HR_PARQUET_PAGE_DELTAS_CUH
#define HR_PARQUET_PAGE_DELTAS_CUH

#include "formats/parquet/page_bits.cuh"
#include "formats/parquet/page_cursor.cuh"

#define DELTA_GROUP 32U

struct delta_group {
    uint64_t least; /* it is added to each delta */
    uint32_t at;
    uint32_t bits;
};

struct hr_deltas_room {
    struct delta_group groups[HR_TEAM];
    uint32_t end; /* of the last miniblock that has been listed */
};

/* The listing member's place among blocks and miniblocks. */
struct delta_lister {
    struct hr_page_cursor in;
    uint32_t miniblocks; /* in a block */
    uint32_t groups;     /* in a miniblock */
    uint32_t miniblocks_left;
    uint32_t groups_left;
    uint32_t width_at;
    struct delta_group next;
};

/* The widths of unused miniblocks may be anything, and the last may lack its padding. */
HR_INLINE struct delta_group next_group(struct delta_lister *lister, uint32_t wanted)
{
    struct hr_page_cursor *in = &lister->in;
    if (lister->groups_left == 0) {
        if (lister->miniblocks_left == 0) {
            lister->next.least = hr_unzigzag(hr_next_varint(in));
            lister->width_at = in->at;
            lister->miniblocks_left = lister->miniblocks;
            hr_skip_bytes(in, lister->miniblocks);
        }
        lister->next.bits = hr_cursor_is_sound(in) ? in->bytes[lister->width_at++] : 0;
        lister->next.at = in->at;
        lister->miniblocks_left--;
        lister->groups_left = lister->groups;
        uint64_t size = (uint64_t)lister->groups * lister->next.bits * (DELTA_GROUP / 8);
        uint64_t used = (((uint64_t)wanted * lister->next.bits) + 7) / 8;
        in->is_invalid |= lister->next.bits > 64;
        hr_skip_bytes(in, used <= hr_bytes_left(in) && hr_bytes_left(in) < size ? hr_bytes_left(in)
                                                                                : size);
    }
    struct delta_group group = lister->next;
    lister->next.at += group.bits * (DELTA_GROUP / 8);
    lister->groups_left--;
    return group;
}

HR_INLINE uint64_t delta_at(const uint8_t *bytes, struct delta_group group, uint32_t index)
{
    uint32_t bit = index * group.bits;
    uint64_t word = hr_load_bits(bytes + group.at, bit);
    if (group.bits > 32) {
        word |= (uint64_t)hr_load_bits(bytes + group.at, bit + 32) << 32;
    }
    return group.least + (group.bits < 64 ? word & ((1ULL << group.bits) - 1) : word);
}

HR_INLINE void store_sum(void *out, uint32_t width, uint32_t index, uint64_t sum)
{
    if (width == sizeof(uint32_t)) {
        ((uint32_t *)out)[index] = (uint32_t)sum;
    } else {
        ((uint64_t *)out)[index] = sum;
    }
}

/* Writes a member's `count` values from `first` on. Returns the round's last value. */
HR_INLINE uint64_t sum_groups(const uint8_t *bytes, struct delta_group group, uint64_t previous,
                              void *out, uint32_t width, uint32_t first, uint32_t count)
{
#ifdef HR_ON_HOST
    if (count == DELTA_GROUP && group.bits <= 32) {
        uint32_t deltas[DELTA_GROUP];
        hr_unpack_words(bytes + group.at, group.bits, DELTA_GROUP / 8, deltas);
        for (uint32_t i = 0; i < DELTA_GROUP; i++) {
            previous += group.least + deltas[i];
            store_sum((uint8_t *)out + ((uint64_t)first * width), width, i, previous);
        }
        return previous;
    }
#endif
    uint64_t own = 0;
    for (uint32_t i = 0; HR_TEAM > 1 && i < count; i++) {
        own += delta_at(bytes, group, i);
    }
    uint64_t total;
    uint64_t sum = previous + hr_team_sum(own, &total);
    for (uint32_t i = 0; i < count; i++) {
        sum += delta_at(bytes, group, i);
        store_sum(out, width, first + i, sum);
    }
    return HR_TEAM > 1 ? previous + total : sum;
}

/*
 * Decodes `count` values, at least one, of 4 or 8 bytes, and passes over them. With `is_followed`
 * there may be no more of them. It ends with a barrier.
 */
HR_INLINE bool hr_decode_deltas(struct hr_deltas_room *room, struct hr_page_cursor *in,
                                uint32_t count, bool is_followed, void *out, uint32_t width)
{
    uint64_t block_size = hr_next_varint(in);
    uint64_t miniblocks = hr_next_varint(in);
    uint64_t claimed = hr_next_varint(in);
    uint64_t previous = hr_unzigzag(hr_next_varint(in));
    if (!hr_cursor_is_sound(in) || block_size - 1 > INT32_MAX || miniblocks - 1 >= block_size ||
        block_size % (miniblocks * DELTA_GROUP) != 0 || claimed < count ||
        (is_followed && claimed != count)) {
        return false;
    }
    struct delta_lister lister = {
        *in,      (uint32_t)miniblocks, (uint32_t)(block_size / miniblocks / DELTA_GROUP), 0, 0, 0,
        {0, 0, 0}};
    if (HR_MEMBER == 0) {
        store_sum(out, width, 0, previous);
    }
    for (uint32_t round = 1; round < count; round += HR_TEAM * DELTA_GROUP) {
        if (HR_MEMBER == 0) {
            for (uint32_t i = 0; i < HR_TEAM && round + (i * DELTA_GROUP) < count; i++) {
                room->groups[i] = next_group(&lister, count - round - (i * DELTA_GROUP));
            }
            room->end = lister.in.at;
        }
        if (hr_team_any(!hr_cursor_is_sound(&lister.in))) {
            return false;
        }
        uint32_t first = hr_least(round + (HR_MEMBER * DELTA_GROUP), count);
        in->at = room->end;
        previous = sum_groups(in->bytes, room->groups[HR_MEMBER], previous, out, width, first,
                              hr_least(count - first, DELTA_GROUP));
    }
    hr_team_sync();
    return true;
}

#endif
