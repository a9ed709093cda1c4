#include "csv/contrast.h"

#include <string.h>

#include "base/arith.h"
#include "csv/infer.h"
#include "csv/lines.h"
#include "csv/parse/number.h"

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

static enum hr_csv_look look_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    return hr_csv_look_of(grid->rules, hr_csv_field_at(grid, row, position));
}

uint32_t hr_csv_count_titles(const struct hr_csv_grid *grid)
{
    bool has_words = false;
    for (uint32_t row = 0; row < grid->row_count && row <= MAX_TITLES; row++) {
        uint32_t filled = hr_csv_filled_width(grid, row);
        if (filled > 1) {
            return row;
        }
        has_words |= look_at(grid, row, 0) == HR_LOOKS_TEXT;
        if (filled == 1 && !has_words) {
            return 0;
        }
    }
    return 0;
}

bool hr_csv_follows_blank_line(const struct hr_csv_grid *grid, uint32_t row)
{
    struct hr_lines lines = {0};
    struct hr_cursor between = {grid->text + hr_csv_row_end(grid, row - 1),
                                grid->text + grid->index.rows[row].start};
    hr_lines_count(&lines, between);
    return lines.ended > 1 &&
           memchr(between.at, grid->rules->comment, (size_t)(between.end - between.at)) == NULL;
}

bool hr_csv_follows_gap(const struct hr_csv_grid *grid, uint32_t row)
{
    return hr_csv_follows_blank_line(grid, row) || hr_csv_filled_width(grid, row - 1) == 0;
}

/* -1 for any other field. */
static int64_t whole_number_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    struct hr_cursor text = hr_trim(hr_csv_field_at(grid, row, position).text);
    uint64_t value = 0;
    bool is_short = text.at < text.end && text.end - text.at < HR_KEPT_DIGITS;
    hr_take(&text, '-');
    hr_take_digits(&text, &value);
    return is_short && text.at == text.end ? (int64_t)value : -1;
}

static bool is_year(int64_t number)
{
    return number >= 1900 && number <= 2100;
}

static bool starts_with_digit(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    return hr_is_digit(hr_peek(hr_trim(hr_csv_field_at(grid, row, position).text)));
}

struct column {
    enum hr_csv_look look; /* text, if its values differ */
    uint32_t values;
    bool has_whole_numbers;
};

static struct column column_below(const struct hr_csv_grid *grid, uint32_t above, uint32_t position)
{
    struct column column = {.look = HR_LOOKS_NULL};
    uint32_t end = (uint32_t)hr_min(above + 1 + ROWS_BELOW, grid->row_count);
    for (uint32_t row = above + 1; row < end && column.look != HR_LOOKS_TEXT; row++) {
        enum hr_csv_look look = look_at(grid, row, position);
        if (look != HR_LOOKS_NULL) {
            column.look = column.values++ == 0 || column.look == look ? look : HR_LOOKS_TEXT;
            column.has_whole_numbers |= whole_number_at(grid, row, position) >= 0;
        }
    }
    return column;
}

/* Counts of a row's fields. */
struct contrast {
    uint32_t unlike; /* these two are above columns that are no mere text */
    uint32_t alike;
    uint32_t labels;    /* of the alike: whole numbers that may well be names */
    uint32_t fractions; /* of the alike: numbers that are not whole */
    uint32_t doubtful;  /* others that would be odd names */
    uint32_t ordinals;  /* 0, 1, 2 and so on, which pandas writes for names */
};

static void weigh_number(const struct hr_csv_grid *grid, uint32_t row, uint32_t position,
                         struct column below, struct contrast *contrast)
{
    int64_t number = whole_number_at(grid, row, position);
    contrast->fractions += number < 0;
    if (number < 0 || below.values == 0) {
        return;
    }
    bool is_in_series = whole_number_at(grid, row, position + 1) == number + 1 ||
                        (position > 0 && whole_number_at(grid, row, position - 1) == number - 1);
    contrast->labels +=
        (is_year(number) && (is_in_series || !is_year(whole_number_at(grid, row + 1, position)))) ||
        (below.values > 1 && !below.has_whole_numbers);
}

static void weigh(const struct hr_csv_grid *grid, uint32_t row, uint32_t position,
                  struct contrast *contrast)
{
    enum hr_csv_look own = look_at(grid, row, position);
    struct column below = column_below(grid, row, position);
    enum hr_csv_look expected = below.values > 0 ? below.look : own;
    if (expected == HR_LOOKS_TEXT) {
        contrast->doubtful += below.values > 0 && starts_with_digit(grid, row, position) &&
                              starts_with_digit(grid, row + 1, position);
    } else if (own == HR_LOOKS_NULL) {
        contrast->doubtful += below.values > 0 && position > 0; /* an index has no name */
    } else if (own != expected) {
        contrast->unlike++;
    } else {
        contrast->alike++;
        if (own == HR_LOOKS_NUMBER) {
            weigh_number(grid, row, position, below, contrast);
        }
    }
}

enum hr_csv_role hr_csv_role_of(const struct hr_csv_grid *grid, uint32_t row, uint32_t *unlike)
{
    struct contrast contrast = {0};
    uint32_t has_index = hr_csv_is_empty(hr_csv_field_at(grid, row, 0));
    uint32_t count = (uint32_t)hr_min(hr_csv_field_count(grid, row), COLUMNS_ACROSS);
    for (uint32_t position = 0; position < count; position++) {
        weigh(grid, row, position, &contrast);
        contrast.ordinals +=
            position >= has_index && whole_number_at(grid, row, position) == position - has_index;
    }
    if (unlike != NULL) {
        *unlike = contrast.alike == 0 ? contrast.unlike : 0;
    }
    if (count > 1 && contrast.ordinals + has_index == count && row + 1 < grid->row_count) {
        return has_index ? HR_NAMES : HR_EITHER;
    }
    if (contrast.unlike > 0) {
        return contrast.fractions > 0 ? HR_EITHER : HR_NAMES;
    }
    if (contrast.alike > 0) {
        return contrast.labels == contrast.alike ? HR_EITHER : HR_VALUES;
    }
    return contrast.doubtful > 0 ? HR_EITHER : HR_NO_SIGN;
}
