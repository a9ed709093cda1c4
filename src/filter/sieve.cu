/* Finds the rows that match, and then the entries of each field that belong to those. */
#include "columnar/segment.h"
#include "filter/match.cuh"

/* The list that has an item, which is `list` or a later one. It is most often near. */
HR_INLINE uint64_t find_list(const uint8_t *offsets, uint32_t width, uint64_t list, uint64_t lists,
                             uint64_t item)
{
    for (uint64_t end = list + 4; list < end; list++) {
        if (load_number(offsets, list + 1, width) > item) {
            return list;
        }
    }
    for (uint64_t count = lists - list; count > 1; count -= count / 2) {
        list += load_number(offsets, list + (count / 2), width) <= item ? count / 2 : 0;
    }
    return list;
}

/* Items are shared out evenly, whatever the lengths of their lists. */
HR_INLINE void spread_marks(const struct hr_spread_task *given, uint32_t part)
{
    struct hr_spread_task task = *given;
    struct tile tile = tile_of(task.items, part);
    uint32_t width = task.width == 4 ? 4 : 8;
    const uint8_t *offsets = HR_ARRAY(const uint8_t, task.offsets, (task.lists + 1) * width);
    const uint8_t *list_marks = HR_ARRAY(const uint8_t, task.list_marks, task.lists);
    uint64_t *words = HR_ARRAY(uint64_t, task.item_marks + tile.first, (tile.count + 7) / 8);
    uint32_t share = HR_SIEVE_TILE / HR_TEAM;
    uint32_t end = hr_least((HR_MEMBER + 1) * share, tile.count);
    uint64_t list = 0;
    uint64_t list_end = 0;
    uint64_t mark = 0;
    for (uint32_t i = HR_MEMBER * share; i < end; i += 8) {
        uint64_t word = 0;
        for (uint32_t byte = 0; byte < hr_least(end - i, 8); byte++) {
            uint64_t item = tile.first + i + byte;
            if (item >= list_end) {
                list = find_list(offsets, width, list, task.lists, item);
                list_end = load_number(offsets, list + 1, width);
                mark = list_marks[list];
            }
            word |= mark << (8 * byte);
        }
        words[i / 8] = word;
    }
}

/* The 64 marks from `first` on as bits, of which `*count` are set. */
HR_INLINE uint64_t pack_marks(const uint64_t *marks, uint32_t first, uint32_t end, uint32_t *count)
{
    uint64_t bits = 0;
    uint64_t sums = 0;
    HR_UNROLL
    for (uint32_t bit = 0; bit < 64; bit += 8) {
        uint32_t at = first + bit;
        uint64_t word =
            at < end ? marks[at / 8] & (UINT64_MAX >> (64 - (8 * hr_least(end - at, 8)))) : 0;
        bits |= (word * 0x0102040810204080U) >> 56 << bit;
        sums += word;
    }
    *count = (uint32_t)((sums * 0x0101010101010101U) >> 56);
    return bits;
}

HR_INLINE void index_marks(const struct hr_index_task *task, uint32_t block)
{
    uint64_t start = (uint64_t)block * HR_SIEVE_BLOCK;
    uint64_t rest = task->length - start;
    uint32_t length = rest < HR_SIEVE_BLOCK ? (uint32_t)rest : HR_SIEVE_BLOCK;
    const uint64_t *marks = HR_ARRAY(const uint64_t, task->marks + start, (length + 7) / 8);
    uint16_t *indexes = HR_ARRAY(uint16_t, task->indexes + (start * sizeof(uint16_t)), length);
    uint32_t count = 0;
    for (uint32_t round = 0; round < length; round += 64 * HR_TEAM) {
        uint32_t first = round + (64 * HR_MEMBER);
        uint32_t own;
        uint64_t bits = pack_marks(marks, first, length, &own);
        uint64_t total;
        for (uint64_t at = count + hr_team_sum(own, &total); bits != 0; bits &= bits - 1) {
            indexes[at++] = (uint16_t)(first + hr_trailing_zeros(bits));
        }
        count += (uint32_t)total;
    }
    if (HR_MEMBER == 0) {
        HR_ARRAY(uint32_t, task->counts, block + 1)[block] = count;
    }
}

HR_INLINE void narrow_segment(const struct hr_narrow_task *given, uint32_t part)
{
    struct hr_narrow_task task = *given;
    uint32_t count = *HR_ARRAY(const uint32_t, task.count, 1);
    if (part == 0 && HR_MEMBER == 0) {
        struct hr_segment *segment = HR_ARRAY(struct hr_segment, task.segment, 1);
        segment->end = count;
        segment->indexes = count < task.length ? task.indexes : 0;
    }
    if (task.definitions == 0 || part * HR_SIEVE_TILE >= count) {
        return;
    }
    struct tile tile = tile_of(count, part);
    const uint16_t *indexes = HR_ARRAY(const uint16_t, task.indexes, count) + tile.first;
    const uint8_t *validity = HR_ARRAY(const uint8_t, task.validity, (task.length + 7) / 8);
    uint8_t *definitions = HR_ARRAY(uint8_t, task.definitions, count) + tile.first;
    HR_UNROLL_BY_4
    FOR_OWN (i, tile.count) {
        definitions[i] = (uint8_t)load_number(validity, indexes[i], 0);
    }
}

HR_TASK_KERNEL(hr_sieve_match, 4, const struct hr_match_task, match_rows)
HR_TASK_KERNEL(hr_sieve_spread, 6, const struct hr_spread_task, spread_marks)
HR_TASK_KERNEL(hr_sieve_index, 4, const struct hr_index_task, index_marks)
HR_TASK_KERNEL(hr_sieve_narrow, 6, const struct hr_narrow_task, narrow_segment)
