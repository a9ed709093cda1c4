#include "formats/csv/contrast.h"

#include <string.h>

#include "base/arith.h"
#include "formats/csv/lines.h"
#include "formats/csv/parse/examine.h"

#define MAX_TITLES 32
#define ROWS_BELOW 64
#define COLUMNS_ACROSS 256

uint32_t hr_csv_filled_width(const struct hr_csv_grid *grid, uint32_t row)
{
    uint32_t width = hr_csv_field_count(grid, row);
    while (width > 0 && hr_csv_is_empty(hr_csv_field_at(grid, row, width - 1))) {
        width--;
    }
    return width;
}

uint32_t hr_csv_sort_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    return hr_csv_examine(hr_csv_field_at(grid, row, position), grid->rules).flags & HR_SORTS;
}

uint32_t hr_csv_count_titles(const struct hr_csv_grid *grid)
{
    bool has_words = false;
    for (uint32_t row = 0; row < grid->row_count && row <= MAX_TITLES; row++) {
        uint32_t filled = hr_csv_filled_width(grid, row);
        if (filled > 1) {
            return row;
        }
        has_words |= hr_csv_sort_at(grid, row, 0) == HR_TEXT;
        if (filled == 1 && !has_words) {
            return 0;
        }
    }
    return 0;
}

bool hr_csv_titles_are_sure(const struct hr_csv_grid *grid, uint32_t header)
{
    struct hr_csv_role role = hr_csv_role_of(grid, header);
    uint32_t end = hr_csv_row_end(grid, header - 1);
    bool follows_gap = hr_line_at(grid->text + end, grid->index.rows[header].start - end) > 2 ||
                       hr_csv_filled_width(grid, header - 1) == 0;
    return follows_gap
               ? role.has_signs || header == 1
               : role.stands_out && hr_csv_field_count(grid, 0) < hr_csv_field_count(grid, header);
}

bool hr_csv_has_row_name(const struct hr_csv_grid *grid, uint32_t header, uint32_t row)
{
    return hr_csv_field_count(grid, row) == hr_csv_field_count(grid, header) + 1 &&
           (hr_csv_field_at(grid, row, 0).quoting == HR_QUOTED ||
            hr_csv_sort_at(grid, row, 0) == HR_TEXT);
}

static struct hr_cursor text_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    return hr_trim(hr_csv_field_at(grid, row, position).text);
}

/* -1 for any other field. */
static int64_t whole_number_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    struct hr_cursor text = text_at(grid, row, position);
    int32_t number = hr_take_part(&text, 1, 9);
    return text.at == text.end ? number : -1;
}

static bool is_year(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    int64_t number = whole_number_at(grid, row, position);
    return number >= 1900 && number <= 2100;
}

/* One bit, by how many digits it starts with and whether those are all of it. */
static uint64_t shape_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    struct hr_cursor text = text_at(grid, row, position);
    hr_take_sign(&text);
    size_t digits = strspn((const char *)text.at, "0123456789");
    return 1ULL << ((2 * hr_clamp(digits, 1, 20)) + (text.at + digits >= text.end));
}

/* What stands below a field. */
struct column {
    uint32_t sort; /* text, if its values differ */
    uint32_t values;
    uint64_t shapes;
    bool is_full;
    bool repeats_field;
};

static struct column column_below(const struct hr_csv_grid *grid, uint32_t above, uint32_t position)
{
    struct column column = {.is_full = true};
    struct hr_cursor own = text_at(grid, above, position);
    for (uint32_t row = above + 1; row <= above + ROWS_BELOW && row < grid->row_count; row++) {
        uint32_t sort = column.sort != HR_TEXT ? hr_csv_sort_at(grid, row, position) : HR_TEXT;
        struct hr_cursor text = text_at(grid, row, position);
        column.is_full &= text.at < text.end;
        if (sort != 0) {
            column.sort = column.values++ == 0 || column.sort == sort ? sort : HR_TEXT;
            column.shapes |= shape_at(grid, row, position);
            column.repeats_field |= own.at < own.end && text.end - text.at == own.end - own.at &&
                                    memcmp(own.at, text.at, (size_t)(own.end - own.at)) == 0;
        }
    }
    return column;
}

/* Counts of a row's fields. */
struct contrast {
    uint32_t unlike; /* these two are above columns that are no mere text */
    uint32_t alike;
    uint32_t resembling; /* of the alike: those whose shape is also below, give or take a digit */
    uint32_t odd_names;  /* of the others */
    bool has_index;      /* its first field is empty above a full column, as pandas and R write */
    bool has_values;     /* and so no names, since numbered columns have labels in front */
};

static void weigh(const struct hr_csv_grid *grid, uint32_t row, uint32_t position,
                  struct contrast *contrast)
{
    uint32_t own = hr_csv_sort_at(grid, row, position);
    struct column below = column_below(grid, row, position);
    uint32_t expected = below.values > 0 ? below.sort : own;
    if (position == 0 && hr_csv_is_empty(hr_csv_field_at(grid, row, 0))) {
        contrast->has_index = below.values > 0 && below.is_full;
    } else if (expected == HR_TEXT) {
        contrast->odd_names +=
            below.repeats_field ||
            (below.values > 0 && hr_is_digit(hr_peek(text_at(grid, row, position))) &&
             hr_is_digit(hr_peek(text_at(grid, row + 1, position))));
        contrast->has_values |= contrast->resembling > 0;
    } else if (own == 0) {
        contrast->odd_names += below.values > 0;
    } else if (own != expected) {
        contrast->unlike++;
    } else {
        uint64_t shape = shape_at(grid, row, position);
        bool resembles = own != HR_NUMBER || row + 1 == grid->row_count ||
                         (is_year(grid, row, position)
                              ? is_year(grid, row + 1, position)
                              : (below.shapes & (shape | shape << 2 | shape >> 2)) != 0);
        contrast->alike++;
        contrast->resembling += resembles;
        contrast->has_values |=
            resembles && (hr_csv_sort_at(grid, row, 0) & ~(uint32_t)HR_TEXT) != 0;
    }
}

struct hr_csv_role hr_csv_role_of(const struct hr_csv_grid *grid, uint32_t row)
{
    struct contrast contrast = {0};
    uint32_t count = (uint32_t)hr_min(hr_csv_field_count(grid, row), COLUMNS_ACROSS);
    bool has_ordinals = count > 1 && row + 1 < grid->row_count; /* 0, 1, 2, as pandas writes */
    for (uint32_t position = 0; position < count; position++) {
        weigh(grid, row, position, &contrast);
        has_ordinals &= position < contrast.has_index ||
                        whole_number_at(grid, row, position) == position - contrast.has_index;
    }
    bool stands_out = contrast.unlike >= 2 && row + 2 < grid->row_count;
    if (has_ordinals || contrast.unlike > 0) {
        return (struct hr_csv_role){
            true, has_ordinals ? contrast.has_index : contrast.resembling == 0, true, stands_out};
    }
    if (contrast.alike > 0) {
        bool is_header =
            contrast.has_index || (contrast.resembling == 0 && contrast.odd_names == 0);
        return (struct hr_csv_role){is_header, !is_header && contrast.has_values, true, false};
    }
    return (struct hr_csv_role){true, contrast.odd_names == 0, false, false};
}
