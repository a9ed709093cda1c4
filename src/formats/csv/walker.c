#include "formats/csv/walker.h"

#include <string.h>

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

/* `empty` has the line ends that follow another. A CR at the end could be half of one. */
static bool has_no_blank_line(const uint8_t *block, uint64_t empty)
{
    for (; empty != 0; empty &= empty - 1) {
        uint32_t at = first_of(empty);
        if (at == 0 || block[at - 1] != '\r' || block[at] != '\n') {
            return false;
        }
    }
    return block[HR_CSV_BLOCK - 1] != '\r';
}

/*
 * Passes a whole block by counting its quotes. That is right if each opening one starts a field or
 * is doubled, and no line starts with a space or a comment. Otherwise it returns false.
 */
HR_INLINE bool pass_regular_block(const struct hr_csv_grid *grid, uint32_t base, struct marks marks,
                                  struct hr_csv_walk *walk, struct hr_csv_events *found)
{
    const uint8_t *block = grid->text + base;
    uint32_t state = walk->state;
    uint64_t inside = running_parity(marks.quotes) ^ (0 - (uint64_t)(state == HR_IN_QUOTES));
    uint64_t closing = marks.quotes & ~inside;
    uint64_t delimiters = marks.delimiters & ~inside;
    uint64_t line_ends = marks.line_ends & ~inside;
    uint64_t line_starts = (line_ends << 1) | (state == HR_AT_LINE);
    uint64_t may_open = ((delimiters | closing) << 1) | line_starts | (state == HR_AT_FIELD);
    struct hr_csv_events events = {line_starts & ~line_ends, line_ends & ~line_starts, delimiters};
    events.field_ends |= events.row_ends;
    bool is_regular = (marks.quotes & inside & ~may_open) == 0 &&
                      (state == HR_AT_LINE || (state >= HR_AT_FIELD && state <= HR_IN_QUOTES)) &&
                      !(grid->rules->dialect.skips_spaces && hr_is_blank(block[HR_CSV_BLOCK - 1]));
    for (uint64_t left = events.row_starts; left != 0; left &= left - 1) {
        is_regular &= (grid->rules->moves[block[first_of(left)]] & HR_NEXT_STATE) >= HR_AT_FIELD;
    }
    if (!is_regular || (grid->rules->dialect.keeps_blank_lines &&
                        !has_no_blank_line(block, line_ends & line_starts))) {
        return false;
    }
    *found = events;
    walk->fields += count_bits(events.field_ends);
    walk->rows += count_bits(events.row_ends);
    walk->has_quoted_lines |= (marks.line_ends & inside) != 0;
    walk->settled = line_ends != 0 ? base + 64 - hr_leading_zeros(line_ends | 1) : walk->settled;
    /* At most one of these holds for the last byte. */
    walk->state = HR_IN_FIELD + ((inside >> 63) * (HR_IN_QUOTES - HR_IN_FIELD)) -
                  (((closing | delimiters) >> 63) * (HR_IN_FIELD - HR_AT_FIELD)) -
                  ((line_ends >> 63) * (HR_IN_FIELD - HR_AT_LINE));
    return true;
}

static struct hr_csv_events pass_bytes(const struct hr_csv_grid *grid, uint32_t base,
                                       uint32_t count, struct hr_csv_walk *result)
{
    struct hr_csv_walk walk = *result;
    struct hr_csv_events events = {0};
    for (uint32_t i = 0; i < count; i++) {
        struct hr_csv_walk before = walk;
        uint32_t moves = grid->rules->moves[grid->text[base + i]];
        hr_csv_step(&walk, moves, base + i, false, grid->index);
        events.row_starts |= (uint64_t)hr_csv_starts_row(before.state, moves) << i;
        events.row_ends |= (uint64_t)(walk.rows - before.rows) << i;
        events.field_ends |= (uint64_t)(walk.fields - before.fields) << i;
    }
    *result = walk;
    return events;
}

bool hr_csv_count_text(const struct hr_csv_grid *whole, uint32_t start, uint32_t end,
                       struct hr_csv_walk *result, struct hr_csv_events *events)
{
    struct hr_csv_grid grid = *whole;
    struct hr_csv_walk walk = *result;
    uint8_t delimiter = grid.rules->dialect.delimiter;
    uint8_t quote = grid.rules->quote;
    uint8_t escape = grid.rules->escape;
    bool is_ascii = true;
    for (uint32_t base = start; base < end; base += HR_CSV_BLOCK) {
        struct marks marks = mark(grid.text + base, delimiter, quote);
        struct hr_csv_events found;
        is_ascii &= marks.is_ascii;
        if (end - base < HR_CSV_BLOCK ||
            (escape != 0 && memchr(grid.text + base, escape, HR_CSV_BLOCK) != NULL) ||
            !pass_regular_block(&grid, base, marks, &walk, &found)) {
            struct hr_csv_walk stepped = walk; /* so that `walk` needs no address */
            found = pass_bytes(whole, base, (uint32_t)hr_min(HR_CSV_BLOCK, end - base), &stepped);
            walk = stepped;
        }
        if (events != NULL) {
            *events++ = found;
        }
    }
    *result = walk;
    return is_ascii;
}

void hr_csv_index_events(struct hr_csv_index index, uint32_t start, uint32_t end,
                         struct hr_csv_walk before, const struct hr_csv_events *events)
{
    struct hr_csv_row *started = &index.rows[before.rows + (before.state >= HR_AT_FIELD)];
    struct hr_csv_row *ended = &index.rows[before.rows];
    size_t fields = before.fields;
    for (uint32_t base = start; base < end; base += HR_CSV_BLOCK) {
        struct hr_csv_events own = *events++;
        for (uint64_t left = own.row_starts; left != 0; left &= left - 1) {
            started++->start = base + first_of(left);
        }
        for (uint64_t left = own.row_ends; left != 0; left &= left - 1) {
            (++ended)->first_field =
                (uint32_t)fields + count_bits(own.field_ends & (left ^ (left - 1)));
        }
        for (uint64_t left = own.field_ends; left != 0; left &= left - 1) {
            index.ends[fields++] = base + first_of(left);
        }
    }
}

size_t hr_csv_events_size(size_t text_size)
{
    return hr_divide_up(text_size, HR_CSV_BLOCK) * sizeof(struct hr_csv_events);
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
