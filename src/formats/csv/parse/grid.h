/* Text with its index, and the fields in it. */
#ifndef HR_FORMATS_CSV_PARSE_GRID_H
#define HR_FORMATS_CSV_PARSE_GRID_H

#include "headrace/csv.h"
#include "machine.h"
#include "rules.h"

struct hr_csv_grid {
    const struct hr_csv_rules *rules;
    const uint8_t *text;
    struct hr_csv_index index;
    uint32_t size;
    uint32_t row_count;
    bool is_ascii;
    bool may_have_merged_rows; /* so hr_csv_row_looks_merged is worth asking */
};

/* One that goes on after its closing quote keeps the opening one, and so is text. */
enum hr_csv_quoting {
    HR_UNQUOTED,
    HR_QUOTED,
    HR_MISQUOTED
};

struct hr_csv_field {
    struct hr_cursor text; /* within its quotes, where any quote is still doubled */
    enum hr_csv_quoting quoting;
};

HR_INLINE uint32_t hr_csv_field_count(const struct hr_csv_grid *grid, uint32_t row)
{
    const struct hr_csv_row *rows = &grid->index.rows[row];
    return rows[1].first_field - rows[0].first_field;
}

HR_INLINE uint32_t hr_csv_row_start(const struct hr_csv_grid *grid, uint32_t row)
{
    uint32_t start = grid->index.rows[row].start;
    while (start > 0 && hr_is_blank(grid->text[start - 1])) {
        start--;
    }
    return start;
}

/* The offset of its line end. */
HR_INLINE uint32_t hr_csv_row_end(const struct hr_csv_grid *grid, uint32_t row)
{
    return grid->index.ends[grid->index.rows[row + 1].first_field - 1];
}

HR_INLINE struct hr_cursor hr_csv_row_text(const struct hr_csv_grid *grid, uint32_t row)
{
    struct hr_cursor text = {grid->text + hr_csv_row_start(grid, row),
                             grid->text + hr_csv_row_end(grid, row)};
    return text;
}

/* As it stands in the text. Past the row's last, an empty one. */
HR_INLINE struct hr_cursor hr_csv_raw_field(const struct hr_csv_grid *grid, uint32_t row,
                                            uint32_t position)
{
    struct hr_cursor raw = {grid->text, grid->text};
    if (position < hr_csv_field_count(grid, row)) {
        const uint32_t *end = &grid->index.ends[grid->index.rows[row].first_field + position];
        raw.at += position > 0 ? end[-1] + 1 : hr_csv_row_start(grid, row);
        raw.end += *end;
    }
    return raw;
}

HR_INLINE struct hr_csv_field hr_csv_unwrap(struct hr_cursor raw, uint8_t quote, bool skips_spaces)
{
    while (skips_spaces && raw.at < raw.end && hr_is_blank(*raw.at)) {
        raw.at++;
    }
    struct hr_csv_field field = {raw, HR_UNQUOTED};
    if (raw.at < raw.end && *raw.at == quote && quote != 0) {
        while (raw.end[-1] != quote && hr_is_blank(raw.end[-1])) {
            raw.end--;
        }
        field.quoting = raw.end - raw.at >= 2 && raw.end[-1] == quote ? HR_QUOTED : HR_MISQUOTED;
        if (field.quoting == HR_QUOTED) {
            field.text.at = raw.at + 1;
            field.text.end = raw.end - 1;
        }
    }
    return field;
}

HR_INLINE struct hr_csv_field hr_csv_field_at(const struct hr_csv_grid *grid, uint32_t row,
                                              uint32_t position)
{
    return hr_csv_unwrap(hr_csv_raw_field(grid, row, position), grid->rules->quote,
                         grid->rules->dialect.skips_spaces);
}

/* Spaces count as a value only if they are quoted. */
HR_INLINE bool hr_csv_is_empty(struct hr_csv_field field)
{
    struct hr_cursor text = field.quoting == HR_UNQUOTED ? hr_trim(field.text) : field.text;
    return text.at == text.end;
}

HR_INLINE bool hr_csv_row_is_sound(const struct hr_csv_grid *grid, uint32_t row)
{
    const struct hr_csv_rules *rules = grid->rules;
    uint32_t count = hr_csv_field_count(grid, row);
    if (hr_csv_row_end(grid, row) - grid->index.rows[row].start > HR_CSV_MAX_ROW_BYTES) {
        return false;
    }
    if (rules->dialect.stops_at_blanks &&
        hr_csv_row_end(grid, row) == grid->index.rows[row].start) {
        return false;
    }
    if (count <= rules->dialect.width) {
        return count == rules->dialect.width || rules->pads_short_rows;
    }
    bool is_sound = count - rules->dialect.width <= rules->dialect.spare_fields;
    for (uint32_t spare = rules->dialect.width; is_sound && spare < count; spare++) {
        is_sound = hr_csv_is_empty(hr_csv_field_at(grid, row, spare));
    }
    return is_sound;
}

/* Whether most of its several lines would be whole rows if quotes were plain text. */
HR_OUTLINE bool hr_csv_row_looks_merged(struct hr_cursor row, uint8_t delimiter, uint32_t fields)
{
    uint32_t lines = 0;
    uint32_t rows = 0;
    for (; row.at < row.end; row.at++) {
        const uint8_t *line = row.at;
        uint32_t own = 1;
        for (; row.at < row.end && !hr_is_line_end(*row.at); row.at++) {
            own += *row.at == delimiter;
        }
        rows += row.at > line && own == fields;
        lines += row.at > line;
    }
    return rows > 1 && 2 * rows > lines;
}

#endif
