/* Marks the rows that meet a filter. */
#ifndef HR_FILTER_MATCH_CUH
#define HR_FILTER_MATCH_CUH

#include "compute/team.cuh"
#include "filter/tasks.h"

/* Each member keeps to its own rows of a tile, so no barrier is needed between passes. */
#define FOR_OWN(i, count) for (uint32_t i = HR_MEMBER; (i) < (count); (i) += HR_TEAM)

#define MOST_WORDS 4

struct tile {
    uint64_t first;
    uint32_t count;
};

HR_INLINE struct tile tile_of(uint64_t length, uint32_t part)
{
    uint64_t first = (uint64_t)part * HR_SIEVE_TILE;
    uint64_t rest = length - first;
    struct tile tile = {first, rest < HR_SIEVE_TILE ? (uint32_t)rest : HR_SIEVE_TILE};
    return tile;
}

HR_INLINE uint64_t load_number(const uint8_t *values, uint64_t index, uint32_t width)
{
    switch (width) {
    case 0:
        return (values[index / 8] >> (index % 8)) & 1;
    case 1:
        return values[index];
    case 2:
        return ((const uint16_t *)values)[index];
    case 4:
        return ((const uint32_t *)values)[index];
    default:
        return ((const uint64_t *)values)[index];
    }
}

/* `key` has its lowest word first, and a cut is big-endian. */
HR_INLINE bool has_reached(const uint64_t *key, const uint64_t *cut, uint32_t words)
{
    bool result = true;
    HR_UNROLL
    for (uint32_t i = 0; i < words; i++) {
        uint64_t word = hr_swap64(cut[words - 1 - i]);
        result = (key[i] > word) | ((key[i] == word) & result);
    }
    return result;
}

HR_INLINE uint32_t rank_number(const uint64_t *key, uint32_t words, const uint64_t *cuts,
                               uint32_t count)
{
    uint32_t index = 0;
    for (; count > 1; count -= count / 2) {
        const uint64_t *middle = cuts + ((uint64_t)(index + (count / 2)) * words);
        index += has_reached(key, middle, words) ? count / 2 : 0;
    }
    return index + has_reached(key, cuts + ((uint64_t)index * words), words);
}

/* The last two arguments are constants, so that each type gets loops of its own. */
HR_INLINE void check_words(struct hr_check check, struct tile tile, uint8_t *holds, uint32_t width,
                           bool is_float)
{
    const uint8_t *values = HR_ARRAY(const uint8_t, check.values, check.values_size);
    const uint64_t *cuts = HR_ARRAY(const uint64_t, check.keys, check.cut_count);
    uint64_t sign = width > 0 && check.is_signed ? (uint64_t)1 << (((8 * width) - 1) % 64) : 0;
    if (check.cut_count > 2) {
        FOR_OWN (i, tile.count) {
            uint64_t bits = load_number(values, tile.first + i, width);
            uint64_t key = is_float ? hr_float_key(bits, width) : bits ^ sign;
            holds[i] = (rank_number(&key, 1, cuts, check.cut_count) % 2) ^ check.is_inverted;
        }
        return;
    }
    uint64_t low = hr_swap64(cuts[0]);
    uint64_t span = (check.cut_count == 2 ? hr_swap64(cuts[1]) : 0) - 1 - low;
    HR_UNROLL_BY_4
    FOR_OWN (i, tile.count) {
        uint64_t bits = load_number(values, tile.first + i, width);
        uint64_t key = is_float ? hr_float_key(bits, width) : bits ^ sign;
        holds[i] = (key - low <= span) ^ check.is_inverted;
    }
}

HR_INLINE void check_decimals(struct hr_check check, struct tile tile, uint8_t *holds,
                              uint32_t words)
{
    const uint64_t *values = HR_ARRAY(const uint64_t, check.values, check.values_size / 8);
    const uint64_t *cuts = HR_ARRAY(const uint64_t, check.keys, check.keys_size / 8);
    FOR_OWN (i, tile.count) {
        uint64_t key[MOST_WORDS];
        HR_UNROLL
        for (uint32_t word = 0; word < words; word++) {
            key[word] = values[((tile.first + i) * words) + word];
        }
        key[words - 1] ^= (uint64_t)1 << 63;
        holds[i] = (rank_number(key, words, cuts, check.cut_count) % 2) ^ check.is_inverted;
    }
}

HR_INLINE void check_integers(struct hr_check check, struct tile tile, uint8_t *holds)
{
    switch (check.width) {
    case 1:
        check_words(check, tile, holds, 1, false);
        break;
    case 2:
        check_words(check, tile, holds, 2, false);
        break;
    case 4:
        check_words(check, tile, holds, 4, false);
        break;
    case 8:
        check_words(check, tile, holds, 8, false);
        break;
    case 16:
        check_decimals(check, tile, holds, 2);
        break;
    default:
        check_decimals(check, tile, holds, MOST_WORDS);
    }
}

HR_INLINE void check_floats(struct hr_check check, struct tile tile, uint8_t *holds)
{
    switch (check.width) {
    case 2:
        check_words(check, tile, holds, 2, true);
        break;
    case 4:
        check_words(check, tile, holds, 4, true);
        break;
    default:
        check_words(check, tile, holds, 8, true);
    }
}

HR_INLINE bool is_at_least(const uint8_t *one, uint64_t size, const uint8_t *other,
                           uint32_t other_size)
{
    uint32_t common = size < other_size ? (uint32_t)size : other_size;
    for (uint32_t at = 0; at < common; at += 8) {
        uint32_t spare = 8 * (8 - hr_least(common - at, 8));
        uint64_t word = hr_swap64(hr_load64(one + at)) >> spare;
        uint64_t other_word = hr_swap64(hr_load64(other + at)) >> spare;
        if (word != other_word) {
            return word > other_word;
        }
    }
    return size >= other_size;
}

/* It skips the rows that `meets` has ruled out, since strings are slow to compare. */
HR_INLINE void check_bytes(struct hr_check check, struct tile tile, const uint8_t *meets,
                           uint8_t *holds)
{
    const uint8_t *keys = HR_ARRAY(const uint8_t, check.keys, check.keys_size);
    const uint32_t *bounds = HR_ARRAY(const uint32_t, check.bounds, check.cut_count + 1);
    /* A column with no bytes may have no buffer. */
    const uint8_t *text =
        check.values_size > 0 ? HR_ARRAY(const uint8_t, check.values, check.values_size) : keys;
    uint64_t offsets_size = (tile.first + tile.count + 1) * check.width;
    const uint8_t *offsets =
        check.offsets != 0 ? HR_ARRAY(const uint8_t, check.offsets, offsets_size) : NULL;
    FOR_OWN (i, tile.count) {
        uint64_t row = tile.first + i;
        uint64_t start = row * check.width;
        uint64_t size = check.width;
        if (offsets != NULL) {
            start = load_number(offsets, row, check.width == 4 ? 4 : 8);
            size = load_number(offsets, row + 1, check.width == 4 ? 4 : 8) - start;
        }
        uint32_t rank = 0;
        for (uint32_t end = meets[i] != 0 ? check.cut_count : 0; rank < end;) {
            uint32_t cut = rank + ((end - rank) / 2);
            bool is_after =
                is_at_least(text + start, size, keys + bounds[cut], bounds[cut + 1] - bounds[cut]);
            rank = is_after ? cut + 1 : rank;
            end = is_after ? end : cut;
        }
        holds[i] = (rank % 2) ^ check.is_inverted;
    }
}

HR_INLINE void check_validity(struct hr_check check, struct tile tile, uint8_t *holds)
{
    const uint8_t *bits = HR_ARRAY(const uint8_t, check.values, check.values_size);
    HR_UNROLL_BY_4
    FOR_OWN (i, tile.count) {
        uint8_t is_valid = (uint8_t)load_number(bits, tile.first + i, 0);
        holds[i] = (holds[i] & is_valid) | (check.takes_null & (is_valid ^ 1));
    }
}

HR_INLINE void run_check(struct hr_check check, struct tile tile, const uint8_t *meets,
                         uint8_t *holds)
{
    switch (check.form) {
    case HR_CHECK_BITS:
        check_words(check, tile, holds, 0, false);
        break;
    case HR_CHECK_INTEGERS:
        check_integers(check, tile, holds);
        break;
    case HR_CHECK_FLOATS:
        check_floats(check, tile, holds);
        break;
    case HR_CHECK_BYTES:
        check_bytes(check, tile, meets, holds);
        break;
    case HR_CHECK_VALIDITY:
        check_validity(check, tile, holds);
        break;
    default:
        FOR_OWN (i, tile.count) {
            holds[i] = check.is_inverted;
        }
    }
}

HR_INLINE void match_rows(const struct hr_match_task *task, uint32_t part)
{
    HR_SHARED uint8_t holds[HR_SIEVE_TILE]; /* the current condition */
    HR_SHARED uint8_t meets[HR_SIEVE_TILE]; /* the current alternative, so far */
    HR_SHARED uint8_t kept[HR_SIEVE_TILE];  /* an earlier alternative */
    struct tile tile = tile_of(task->rows, part);
    FOR_OWN (i, tile.count) {
        holds[i] = 0;
        meets[i] = 1;
        kept[i] = 0;
    }
    const struct hr_check *checks =
        HR_ARRAY(const struct hr_check, task->checks, task->check_count);
    for (uint64_t index = 0; index < task->check_count; index++) {
        struct hr_check check = checks[index];
        if (check.starts_alternative) {
            FOR_OWN (i, tile.count) {
                kept[i] |= meets[i];
                meets[i] = kept[i] ^ 1;
            }
        }
        run_check(check, tile, meets, holds);
        if (check.ends_condition) {
            FOR_OWN (i, tile.count) {
                meets[i] &= holds[i];
            }
        }
    }
    uint8_t *marks = HR_ARRAY(uint8_t, task->marks + tile.first, tile.count);
    FOR_OWN (i, tile.count) {
        marks[i] = kept[i] | meets[i];
    }
}

#endif
