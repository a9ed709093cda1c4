#include "formats/csv/host_tiles.h"

#include <string.h>

#include "base/arith.h"
#include "formats/csv/parse/examine.h"

#define SHORT_STRING 48

struct tile {
    struct hr_csv_output *output;
    uint64_t *text;
    uint32_t first; /* rows of the batch */
    uint32_t end;
};

static struct tile tile_at(const struct hr_csv_batch *batch, size_t number)
{
    size_t column = number % batch->output_count;
    size_t down = number / batch->output_count;
    return (struct tile){.output = &batch->outputs[column],
                         .text = &batch->tile_text[(column * batch->tiles) + down],
                         .first = down > 0 ? (uint32_t)(down * HR_CSV_TILE_ROWS) - batch->skew : 0,
                         .end = (uint32_t)hr_min(((down + 1) * HR_CSV_TILE_ROWS) - batch->skew,
                                                 batch->grid.row_count)};
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes it. */
void hr_csv_note_earliest(uint32_t *earliest, uint32_t row)
{
    uint32_t seen = __atomic_load_n(earliest, __ATOMIC_RELAXED);
    while (row < seen && !__atomic_compare_exchange_n(earliest, &seen, row, true, __ATOMIC_RELAXED,
                                                      __ATOMIC_RELAXED)) {
    }
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes it. */
static void note_most(int32_t *most, int32_t value)
{
    int32_t seen = __atomic_load_n(most, __ATOMIC_RELAXED);
    while (value > seen && !__atomic_compare_exchange_n(most, &seen, value, true, __ATOMIC_RELAXED,
                                                        __ATOMIC_RELAXED)) {
    }
}

static void report_traits(struct hr_csv_traits *column, struct hr_csv_traits own)
{
    if ((own.flags & ~__atomic_load_n(&column->flags, __ATOMIC_RELAXED)) != 0) {
        __atomic_fetch_or(&column->flags, own.flags, __ATOMIC_RELAXED);
    }
    note_most(&column->whole_digits, own.whole_digits);
    note_most(&column->scale, own.scale);
}

/* Notes a misfit, which then counts as missing. */
HR_OUTLINE bool convert_any(const struct hr_csv_grid *grid, struct hr_csv_output *output,
                            uint32_t row, struct hr_cursor raw, hr_uint128 *value)
{
    struct hr_csv_traits seen = {0};
    enum hr_csv_verdict verdict = hr_csv_convert(
        hr_csv_unwrap(raw, grid->rules->quote, grid->rules->dialect.skips_spaces),
        hr_csv_reading_of(grid->rules, output->type, output->notation, grid->is_ascii), value,
        &seen);
    report_traits(&output->traits, seen);
    if (verdict == HR_CELL_MISFIT) {
        hr_csv_note_earliest(&output->first_misfit, row);
    }
    return verdict == HR_CELL_VALUE;
}

/* What a tile's loop keeps in registers. */
struct column {
    struct hr_csv_grid grid;
    struct hr_csv_reading reading;
    uint32_t position;
    bool may_be_bare;
    struct hr_csv_traits seen;
};

/* Most fields are a value as they stand, with no spaces or spelling of null to look for. */
HR_INLINE bool convert_bare(struct column *column, struct hr_cursor raw, hr_uint128 *value)
{
    if (column->reading.type.kind != HR_COLUMN_STRING) {
        return hr_parse_value(raw, column->reading, value, &column->seen);
    }
    return hr_convert_string(hr_csv_unwrap(raw, column->reading.quote, false), column->reading,
                             value, &column->seen) == HR_CELL_VALUE;
}

/* The rows from `first` to `end` share a word of the bitmaps. */
HR_INLINE void convert_word(const struct hr_csv_batch *batch, struct column *column,
                            struct tile tile, uint32_t first, uint32_t end, uint64_t *text,
                            uint32_t *nulls)
{
    struct hr_type type = column->reading.type;
    uint64_t place = batch->first_row + first;
    unsigned skew = place % HR_CSV_WORD_BITS;
    uint32_t present = (UINT32_MAX >> (HR_CSV_WORD_BITS - (end - first))) << skew;
    uint32_t truths = 0;
    void *values =
        (char *)tile.output->values + ((place + (type.kind == HR_COLUMN_STRING)) * type.width);
    /* A loop of its own finds the fields faster, since no branch of a parser comes between. */
    struct hr_cursor fields[HR_CSV_WORD_BITS];
    for (uint32_t i = 0; i < end - first; i++) {
        fields[i] = hr_csv_raw_field(&column->grid, first + i, column->position);
    }
    for (uint32_t i = 0; i < end - first; i++) {
        hr_uint128 value;
        if (!column->may_be_bare || !convert_bare(column, fields[i], &value)) {
            hr_uint128 other; /* so that `value` needs no address */
            bool is_missing = !convert_any(&batch->grid, tile.output, first + i, fields[i], &other);
            present ^= (uint32_t)is_missing << (skew + i);
            *nulls += is_missing;
            value = other;
        }
        hr_csv_store(values, type.width, i, value);
        *text += type.kind == HR_COLUMN_STRING ? (uint64_t)value : 0;
        truths |= type.kind == HR_COLUMN_BOOL ? (uint32_t)value << (skew + i) : 0;
    }
    hr_csv_store_bits(tile.output->validity, place, batch->first_row, present);
    if (type.kind == HR_COLUMN_BOOL) {
        hr_csv_store_bits(tile.output->values, place, batch->first_row, truths);
    }
}

/* Inlined for each common type, so that the loop has one parser in it. */
HR_INLINE void convert_tile(const struct hr_csv_batch *batch, struct tile tile, uint8_t kind,
                            uint8_t width)
{
    const struct hr_csv_rules *rules = batch->grid.rules;
    struct column column = {
        batch->grid,
        hr_csv_reading_of(rules, tile.output->type, tile.output->notation, batch->grid.is_ascii),
        tile.output->position,
        !rules->has_given_nulls && !rules->dialect.skips_spaces && rules->escape == 0,
        {0}};
    column.reading.has_given_nulls = false; /* these two for bare fields */
    column.reading.escape = 0;
    column.reading.type.kind = kind;
    column.reading.type.width = width;
    uint32_t nulls = 0;
    uint64_t text = 0;
    for (uint32_t row = tile.first, end; row < tile.end; row = end) {
        end = (uint32_t)hr_min(hr_align_up(row + batch->skew + 1, HR_CSV_WORD_BITS) - batch->skew,
                               tile.end);
        convert_word(batch, &column, tile, row, end, &text, &nulls);
    }
    report_traits(&tile.output->traits, column.seen);
    if (kind == HR_COLUMN_STRING) {
        *tile.text = text;
    }
    if (nulls > 0) {
        __atomic_fetch_add(&tile.output->nulls, nulls, __ATOMIC_RELAXED);
    }
}

bool hr_csv_convert_tiles(void *batch, size_t first, size_t end)
{
    for (size_t number = first; number < end; number++) {
        struct tile tile = tile_at(batch, number);
        struct hr_type type = tile.output->type;
        if (type.kind == HR_COLUMN_INT && type.width == 8) {
            convert_tile(batch, tile, HR_COLUMN_INT, 8);
        } else if (type.kind == HR_COLUMN_FLOAT && type.width == 8) {
            convert_tile(batch, tile, HR_COLUMN_FLOAT, 8);
        } else if (type.kind == HR_COLUMN_DATE) {
            convert_tile(batch, tile, HR_COLUMN_DATE, 4);
        } else if (type.kind == HR_COLUMN_TIMESTAMP) {
            convert_tile(batch, tile, HR_COLUMN_TIMESTAMP, 8);
        } else if (type.kind == HR_COLUMN_STRING && type.width == 4) {
            convert_tile(batch, tile, HR_COLUMN_STRING, 4);
        } else if (type.kind == HR_COLUMN_STRING) {
            convert_tile(batch, tile, HR_COLUMN_STRING, 8);
        } else {
            convert_tile(batch, tile, type.kind, type.width);
        }
    }
    return true;
}

bool hr_csv_examine_tiles(void *batch, size_t first, size_t end)
{
    const struct hr_csv_grid *grid = &((const struct hr_csv_batch *)batch)->grid;
    for (size_t number = first; number < end; number++) {
        struct tile tile = tile_at(batch, number);
        struct hr_csv_output *output = tile.output;
        struct hr_csv_traits seen = {0};
        for (uint32_t row = tile.first;
             output->is_examined && row < tile.end && (seen.flags & HR_TEXT) == 0; row++) {
            struct hr_csv_traits own =
                hr_csv_examine(hr_csv_field_at(grid, row, output->position), grid->rules);
            hr_add_traits(&seen, own);
            if (hr_is_stranger(own, output->known_sorts)) {
                hr_csv_note_earliest(&output->first_stranger, row);
            }
        }
        report_traits(&output->traits, seen);
    }
    return true;
}

/* Where there is `room`, what follows overwrites the excess, and a fixed size needs no call. */
HR_INLINE void copy_run(const uint8_t *from, uint64_t length, uint8_t *to, uint64_t room)
{
    if (length <= SHORT_STRING && room >= SHORT_STRING) {
        memcpy(to, from, SHORT_STRING);
    } else {
        memcpy(to, from, length);
    }
}

/* As hr_copy_string, but from quote to quote. */
static void copy_undoubled(const uint8_t *from, uint8_t quote, uint64_t length, uint8_t *to,
                           uint64_t room)
{
    for (uint64_t done = 0, run; done < length; done += run, from += run + 1) {
        const uint8_t *found = memchr(from, quote, length - done);
        run = found != NULL ? (uint64_t)(found - from) + 1 : length - done;
        copy_run(from, run, to + done, room - done);
    }
}

HR_INLINE void copy_tile(const struct hr_csv_batch *batch, struct tile tile, unsigned width)
{
    struct hr_csv_grid grid = batch->grid;
    struct hr_csv_output output = *tile.output;
    uint8_t quote = grid.rules->quote;
    bool skips_spaces = grid.rules->dialect.skips_spaces;
    void *offsets = (char *)output.values + (batch->first_row * width);
    uint64_t offset = output.text_size + *tile.text;
    uint64_t end =
        output.text_size + (tile.end < grid.row_count ? tile.text[1] : output.text_added);
    if (batch->first_row + tile.first == 0) {
        hr_csv_store(offsets, width, 0, 0);
    }
    for (uint64_t row = tile.first; row < tile.end; row++) {
        uint64_t length = hr_csv_string_length(offsets, width, row);
        struct hr_csv_field field = hr_csv_unwrap(
            hr_csv_raw_field(&grid, (uint32_t)row, output.position), quote, skips_spaces);
        if (hr_string_is_verbatim(field, length)) {
            copy_run(hr_string_start(field, length), length, output.text + offset, end - offset);
        } else if (grid.rules->escape == 0) {
            copy_undoubled(field.text.at, quote, length, output.text + offset, end - offset);
        } else {
            hr_copy_string(field, quote, grid.rules->escape, length, output.text + offset);
        }
        offset += length;
        hr_csv_store(offsets, width, row + 1, offset);
    }
}

bool hr_csv_copy_tiles(void *batch, size_t first, size_t end)
{
    for (size_t number = first; number < end; number++) {
        struct tile tile = tile_at(batch, number);
        struct hr_type type = tile.output->type;
        if (type.kind == HR_COLUMN_STRING && type.width == 4) {
            copy_tile(batch, tile, 4);
        } else if (type.kind == HR_COLUMN_STRING) {
            copy_tile(batch, tile, 8);
        }
    }
    return true;
}
