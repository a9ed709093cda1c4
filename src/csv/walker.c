#include "csv/walker.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/arith.h"

/* A bit for each byte of a block. */
struct marks {
    uint64_t quotes;
    uint64_t delimiters;
    uint64_t line_ends;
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
        __m128i quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)quote));
        __m128i delimiters = _mm_cmpeq_epi8(bytes, _mm_set1_epi8((char)delimiter));
        __m128i line_ends = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('\n')),
                                         _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\r')));
        marks.quotes |= (uint64_t)_mm_movemask_epi8(quotes) << i;
        marks.delimiters |= (uint64_t)_mm_movemask_epi8(delimiters) << i;
        marks.line_ends |= (uint64_t)_mm_movemask_epi8(line_ends) << i;
        all = _mm_or_si128(all, bytes);
    }
    marks.is_ascii = _mm_movemask_epi8(all) == 0;
#else
    uint8_t all = 0;
    for (int i = 0; i < HR_CSV_BLOCK; i++) {
        marks.quotes |= (uint64_t)(block[i] == quote) << i;
        marks.delimiters |= (uint64_t)(block[i] == delimiter) << i;
        marks.line_ends |= (uint64_t)(block[i] == '\n' || block[i] == '\r') << i;
        all |= block[i];
    }
    marks.is_ascii = all < 0x80;
#endif
    marks.quotes = quote != 0 ? marks.quotes : 0;
    return marks;
}

/* The builtin is a call, unless the build may assume an instruction for it. */
HR_INLINE uint32_t count_bits(uint64_t bits)
{
    bits -= (bits >> 1) & HR_EACH_BYTE(0x55);
    bits = (bits & HR_EACH_BYTE(0x33)) + ((bits >> 2) & HR_EACH_BYTE(0x33));
    return (uint32_t)((((bits + (bits >> 4)) & HR_EACH_BYTE(0x0F)) * HR_EACH_BYTE(1)) >> 56);
}

/* Each bit becomes the parity of those up to it. */
HR_INLINE uint64_t running_parity(uint64_t bits)
{
#pragma GCC unroll 6
    for (int distance = 1; distance < 64; distance *= 2) {
        bits ^= bits << distance;
    }
    return bits;
}

HR_INLINE uint32_t first_of(uint64_t bits)
{
    return (uint32_t)hr_trailing_zeros(bits);
}

/* What a block's bytes do. */
struct events {
    uint64_t row_starts;
    uint64_t row_ends;
    uint64_t field_ends;
};

HR_INLINE void record(struct hr_csv_index index, uint32_t base, struct events events,
                      struct hr_csv_walk walk)
{
    struct hr_csv_row *row = &index.rows[walk.rows + (walk.state != HR_AT_LINE)];
    for (uint64_t left = events.row_starts; left != 0; left &= left - 1) {
        row++->start = base + first_of(left);
    }
    row = &index.rows[walk.rows];
    for (uint64_t left = events.row_ends; left != 0; left &= left - 1) {
        (++row)->first_field = walk.fields + count_bits(events.field_ends & (left ^ (left - 1)));
    }
    uint32_t *end = &index.ends[walk.fields];
    for (uint64_t left = events.field_ends; left != 0; left &= left - 1) {
        *end++ = base + first_of(left);
    }
}

/*
 * Passes a whole block by counting its quotes. That is right if each opening one starts a field or
 * is doubled, and no line starts with a space or a comment. Otherwise it returns false.
 */
HR_INLINE bool pass_regular_block(const struct hr_csv_grid *grid, uint32_t base, struct marks marks,
                                  bool records, struct hr_csv_walk *walk)
{
    const uint8_t *block = grid->text + base;
    uint32_t state = walk->state;
    uint64_t inside = running_parity(marks.quotes) ^ (0 - (uint64_t)(state == HR_IN_QUOTES));
    uint64_t closing = marks.quotes & ~inside;
    uint64_t delimiters = marks.delimiters & ~inside;
    uint64_t line_ends = marks.line_ends & ~inside;
    uint64_t line_starts = (line_ends << 1) | (state == HR_AT_LINE);
    uint64_t may_open = ((delimiters | closing) << 1) | line_starts | (state == HR_AT_FIELD) |
                        (state == HR_AFTER_QUOTE);
    struct events events = {line_starts & ~line_ends, line_ends & ~line_starts, delimiters};
    events.field_ends |= events.row_ends;
    bool is_regular = (marks.quotes & inside & ~may_open) == 0 &&
                      (state == HR_AT_LINE || state >= HR_AT_FIELD) &&
                      !(grid->rules->skips_spaces && hr_is_blank(block[HR_CSV_BLOCK - 1]));
    for (uint64_t left = events.row_starts; left != 0; left &= left - 1) {
        is_regular &= (grid->rules->moves[block[first_of(left)]] & HR_NEXT_STATE) >= HR_AT_FIELD;
    }
    if (!is_regular) {
        return false;
    }
    if (records) {
        record(grid->index, base, events, *walk);
    }
    walk->fields += count_bits(events.field_ends);
    walk->rows += count_bits(events.row_ends);
    walk->settled = line_ends != 0 ? base + 64 - hr_leading_zeros(line_ends | 1) : walk->settled;
    /* At most one of these holds for the last byte. */
    walk->state = HR_IN_FIELD + ((inside >> 63) * (HR_IN_QUOTES - HR_IN_FIELD)) +
                  ((closing >> 63) * (HR_AFTER_QUOTE - HR_IN_FIELD)) -
                  ((delimiters >> 63) * (HR_IN_FIELD - HR_AT_FIELD)) -
                  ((line_ends >> 63) * (HR_IN_FIELD - HR_AT_LINE));
    return true;
}

HR_INLINE bool walk_text(struct hr_csv_grid grid, uint32_t start, uint32_t end, bool records,
                         struct hr_csv_walk *result)
{
    struct hr_csv_walk walk = *result;
    uint8_t delimiter = grid.rules->delimiter;
    uint8_t quote = grid.rules->quote;
    bool drops_blank_lines = !grid.rules->keeps_blank_lines;
    bool is_ascii = true;
    for (uint32_t base = start; base < end; base += HR_CSV_BLOCK) {
        struct marks marks = mark(grid.text + base, delimiter, quote);
        is_ascii &= marks.is_ascii;
        if (end - base >= HR_CSV_BLOCK && drops_blank_lines &&
            pass_regular_block(&grid, base, marks, records, &walk)) {
            continue;
        }
        for (uint32_t at = base; at < hr_min(base + HR_CSV_BLOCK, end); at++) {
            hr_csv_step(&walk, grid.rules->moves[grid.text[at]], at, records, grid.index);
        }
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
