#include "csv/host_tiles.h"

#include <string.h>

#include "base/arith.h"
#include "csv/parse/cell.h"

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

/* Inlined for each kind, so that the loop has one parser in it. */
HR_INLINE void convert_tile(const struct hr_csv_batch *batch, struct tile tile, uint8_t kind,
                            uint8_t width)
{
    struct hr_csv_grid grid = batch->grid;
    struct hr_csv_reading reading = hr_csv_reading_of(grid.rules, tile.output->type, grid.is_ascii);
    reading.type.kind = kind;
    reading.type.width = width;
    bool skips_spaces = grid.rules->skips_spaces;
    uint32_t position = tile.output->position;
    void *values = tile.output->values;
    uint64_t first_row = batch->first_row;
    uint32_t present = 0;
    uint32_t truths = 0;
    uint32_t nulls = 0;
    uint64_t text = 0;
    for (uint32_t row = tile.first; row < tile.end; row++) {
        hr_uint128 value;
        struct hr_csv_field field =
            hr_csv_unwrap(hr_csv_raw_field(&grid, row, position), reading.quote, skips_spaces);
        enum hr_csv_verdict verdict = hr_csv_convert(field, reading, &value);
        if (verdict == HR_CELL_MISFIT) {
            hr_csv_note_earliest(&tile.output->first_misfit, row);
            break;
        }
        uint64_t place = first_row + row;
        hr_csv_store(values, width, place + (kind == HR_COLUMN_STRING), value);
        nulls += verdict == HR_CELL_NULL;
        text += (uint64_t)value;
        present |= (uint32_t)(verdict == HR_CELL_VALUE) << (place % HR_CSV_WORD_BITS);
        truths |= (uint32_t)value << (place % HR_CSV_WORD_BITS);
        if ((place + 1) % HR_CSV_WORD_BITS == 0 || row + 1 == tile.end) {
            hr_csv_store_bits(tile.output->validity, place, first_row, present);
            if (kind == HR_COLUMN_BOOL) {
                hr_csv_store_bits(values, place, first_row, truths);
            }
            present = 0;
            truths = 0;
        }
    }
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
        struct hr_csv_type type = tile.output->type;
        if (type.kind == HR_COLUMN_INT && type.width == 8) {
            convert_tile(batch, tile, HR_COLUMN_INT, 8);
        } else if (type.kind == HR_COLUMN_FLOAT && type.width == 8) {
            convert_tile(batch, tile, HR_COLUMN_FLOAT, 8);
        } else if (type.kind == HR_COLUMN_DATE) {
            convert_tile(batch, tile, HR_COLUMN_DATE, 4);
        } else if (type.kind == HR_COLUMN_STRING) {
            convert_tile(batch, tile, HR_COLUMN_STRING, type.width);
        } else {
            convert_tile(batch, tile, type.kind, type.width);
        }
    }
    return true;
}

static void copy_tile(const struct hr_csv_batch *batch, struct tile tile)
{
    struct hr_csv_grid grid = batch->grid;
    struct hr_csv_output output = *tile.output;
    uint64_t first_row = batch->first_row;
    uint64_t offset = output.text_size + *tile.text;
    if (first_row + tile.first == 0) {
        hr_csv_store(output.values, output.type.width, 0, 0);
    }
    for (uint32_t row = tile.first; row < tile.end; row++) {
        uint64_t length = hr_csv_string_length(output.values, output.type.width, first_row + row);
        struct hr_csv_field field = hr_csv_field_at(&grid, row, output.position);
        if (length > 1 && hr_string_is_verbatim(field, length)) {
            memcpy(output.text + offset, field.text.at, length);
        } else {
            hr_copy_string(field, grid.rules->quote, length, output.text + offset);
        }
        offset += length;
        hr_csv_store(output.values, output.type.width, first_row + row + 1, offset);
    }
}

bool hr_csv_copy_tiles(void *batch, size_t first, size_t end)
{
    for (size_t number = first; number < end; number++) {
        struct tile tile = tile_at(batch, number);
        if (tile.output->type.kind == HR_COLUMN_STRING) {
            copy_tile(batch, tile);
        }
    }
    return true;
}
