#include "csv/walker.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/arith.h"

/* A bit for each byte of a block. */
struct marks {
    uint64_t stops; /* quotes and line ends */
    uint64_t delimiters;
    bool is_ascii;
};

HR_INLINE struct marks mark(const uint8_t *block, uint8_t delimiter, uint8_t quote)
{
    struct marks marks = {0};
#ifdef __SSE2__
    __m128i all = _mm_setzero_si128();
#pragma GCC unroll 4
    for (int i = 0; i < HR_CSV_BLOCK; i += 16) {
        __m128i bytes = _mm_loadu_si128((const __m128i *)(block + i));
        __m128i stops = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('\n')),
                                     _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\r')));
        stops = _mm_or_si128(stops, _mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)quote)));
        __m128i delimiters = _mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)delimiter));
        marks.stops |= (uint64_t)_mm_movemask_epi8(stops) << i;
        marks.delimiters |= (uint64_t)_mm_movemask_epi8(delimiters) << i;
        all = _mm_or_si128(all, bytes);
    }
    marks.is_ascii = _mm_movemask_epi8(all) == 0;
#else
    uint8_t all = 0;
    for (int i = 0; i < HR_CSV_BLOCK; i++) {
        marks.stops |= (uint64_t)(block[i] == '\n' || block[i] == '\r' || block[i] == quote) << i;
        marks.delimiters |= (uint64_t)(block[i] == delimiter) << i;
        all |= block[i];
    }
    marks.is_ascii = all < 0x80;
#endif
    return marks;
}

/* The builtin is a call, unless the build may assume an instruction for it. */
HR_INLINE uint32_t count_bits(uint64_t bits)
{
    bits -= (bits >> 1) & HR_EACH_BYTE(0x55);
    bits = (bits & HR_EACH_BYTE(0x33)) + ((bits >> 2) & HR_EACH_BYTE(0x33));
    return (uint32_t)((((bits + (bits >> 4)) & HR_EACH_BYTE(0x0F)) * HR_EACH_BYTE(1)) >> 56);
}

/* Passes unquoted text with no stop in it. `delimiters` counts from `start`. */
HR_INLINE void pass_fields(const struct hr_csv_grid *grid, uint32_t start, uint32_t end,
                           uint64_t delimiters, bool records, struct hr_csv_walk *walk)
{
    uint32_t *next = records ? &grid->index.ends[walk->fields] : NULL;
    walk->fields += count_bits(delimiters);
    for (; records && delimiters != 0; delimiters &= delimiters - 1) {
        *next++ = start + (uint32_t)__builtin_ctzll(delimiters);
    }
    const struct hr_csv_rules *rules = grid->rules;
    const uint8_t *text = grid->text;
    while (rules->skips_spaces && end > start && hr_is_blank(text[end - 1]) &&
           text[end - 1] != rules->delimiter) {
        end--;
    }
    if (end > start) {
        walk->state = text[end - 1] == rules->delimiter ? HR_AT_FIELD : HR_IN_FIELD;
    }
}

HR_INLINE void walk_block(const struct hr_csv_grid *grid, uint32_t base, uint32_t length,
                          struct marks marks, bool records, struct hr_csv_walk *walk)
{
    for (uint32_t i = 0; i < length; i++) {
        bool is_unquoted = walk->state == HR_AT_FIELD || walk->state == HR_IN_FIELD;
        if (is_unquoted || walk->state == HR_IN_QUOTES || walk->state == HR_IN_COMMENT) {
            uint64_t ahead = marks.stops >> i;
            uint32_t run = (uint32_t)hr_min(ahead != 0 ? __builtin_ctzll(ahead) : 64, length - i);
            if (is_unquoted && run > 0) {
                pass_fields(grid, base + i, base + i + run,
                            (marks.delimiters >> i) & (UINT64_MAX >> (64 - run)), records, walk);
            }
            i += run;
        }
        if (i < length) {
            hr_csv_step(walk, grid->rules->moves[grid->text[base + i]], base + i, records,
                        grid->index);
        }
    }
}

HR_INLINE bool walk_text(struct hr_csv_grid grid, uint32_t start, uint32_t end, bool records,
                         struct hr_csv_walk *result)
{
    struct hr_csv_walk walk = *result;
    uint8_t delimiter = grid.rules->delimiter;
    uint8_t quote = grid.rules->quote;
    bool is_ascii = true;
    for (uint32_t base = start; base < end; base += HR_CSV_BLOCK) {
        struct marks marks = mark(grid.text + base, delimiter, quote);
        is_ascii &= marks.is_ascii;
        walk_block(&grid, base, (uint32_t)hr_min(end - base, HR_CSV_BLOCK), marks, records, &walk);
    }
    *result = walk;
    return is_ascii;
}

bool hr_csv_count_text(const struct hr_csv_grid *grid, uint32_t start, uint32_t end,
                       struct hr_csv_walk *walk)
{
    return walk_text(*grid, start, end, false, walk);
}

void hr_csv_index_text(const struct hr_csv_grid *grid, uint32_t start, uint32_t end,
                       struct hr_csv_walk *walk)
{
    walk_text(*grid, start, end, true, walk);
}

size_t hr_csv_index_size(struct hr_csv_walk walk)
{
    return (((size_t)walk.rows + 1) * sizeof(struct hr_csv_row)) + (walk.fields * sizeof(uint32_t));
}

struct hr_csv_index hr_csv_index_in(void *memory, struct hr_csv_walk walk)
{
    struct hr_csv_row *rows = memory;
    return (struct hr_csv_index){.ends = (uint32_t *)(rows + walk.rows + 1), .rows = rows};
}
