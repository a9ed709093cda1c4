/* Finds the titles, the header and the table's width. */
#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "csv/faults.h"
#include "csv/parse/number.h"
#include "csv/rules.h"
#include "csv/survey.h"

#define MAX_TITLES 32
#define TELLING_COLUMNS 256

/* Its fields up to the last that is filled. */
static uint32_t filled_width(const struct hr_csv_grid *grid, uint32_t row)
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
        uint32_t filled = filled_width(grid, row);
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

/* What a column's values look like from `first` on. If they differ, that is text. */
static enum hr_csv_look look_below(const struct hr_csv_grid *grid, uint32_t first,
                                   uint32_t position)
{
    enum hr_csv_look common = HR_LOOKS_NULL;
    uint32_t end = (uint32_t)hr_min(first + HR_TELLING_ROWS, grid->row_count);
    for (uint32_t row = first; row < end && common != HR_LOOKS_TEXT; row++) {
        enum hr_csv_look look = look_at(grid, row, position);
        if (look != HR_LOOKS_NULL) {
            common = common == HR_LOOKS_NULL || common == look ? look : HR_LOOKS_TEXT;
        }
    }
    return common;
}

/* How a row stands to the columns below it that are no mere text. */
struct contrast {
    uint32_t unlike;
    uint32_t alike;
    uint32_t missing;  /* not counting the empty name that pandas gives its index */
    uint32_t years;    /* of the alike: such as 2024, above a value that is none */
    uint32_t ordinals; /* such as 0, 1, 2, which pandas writes for names */
};

static int64_t small_integer_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    struct hr_cursor text = hr_trim(hr_csv_field_at(grid, row, position).text);
    uint64_t value = 0;
    bool is_short = text.at < text.end && text.end - text.at < 8;
    hr_take_digits(&text, &value);
    return is_short && text.at == text.end ? (int64_t)value : -1;
}

static bool is_year_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position)
{
    int64_t value = small_integer_at(grid, row, position);
    return value >= 1900 && value <= 2100;
}

static struct contrast contrast_of(const struct hr_csv_grid *grid, uint32_t row)
{
    struct contrast contrast = {0};
    bool has_rows_below = row + 1 < grid->row_count;
    uint32_t unnamed = hr_csv_is_empty(hr_csv_field_at(grid, row, 0));
    uint32_t count = (uint32_t)hr_min(hr_csv_field_count(grid, row), TELLING_COLUMNS);
    for (uint32_t position = 0; position < count; position++) {
        enum hr_csv_look own = look_at(grid, row, position);
        enum hr_csv_look below = has_rows_below ? look_below(grid, row + 1, position) : own;
        below = below == HR_LOOKS_NULL ? own : below;
        if (below == HR_LOOKS_NULL || below == HR_LOOKS_TEXT) {
            continue;
        }
        if (own == HR_LOOKS_NULL) {
            contrast.missing += position > 0 || !unnamed;
            continue;
        }
        contrast.unlike += own != below;
        contrast.alike += own == below;
        contrast.years += has_rows_below && is_year_at(grid, row, position) &&
                          !is_year_at(grid, row + 1, position);
        contrast.ordinals += small_integer_at(grid, row, position) == position - unnamed;
    }
    return contrast;
}

static bool has_given_names(const struct hr_csv_survey *survey, uint32_t row)
{
    struct hr_cursor text = hr_trim(hr_csv_field_at(&survey->sample.grid, row, 0).text);
    const char *name = survey->options->name_count > 0 ? survey->options->names[0] : "";
    return *name != '\0' && strlen(name) == (size_t)(text.end - text.at) &&
           memcmp(name, text.at, strlen(name)) == 0;
}

static int guess_header(const struct hr_csv_survey *survey, uint32_t row, bool *is_header)
{
    const struct hr_csv_grid *grid = &survey->sample.grid;
    struct contrast contrast = contrast_of(grid, row);
    /* Where all is text there is no sign either way, and most files have a header. */
    *is_header = contrast.unlike > 0 || has_given_names(survey, row) ||
                 (contrast.alike == 0 && survey->options->names == NULL);
    bool has_labels =
        contrast.years == contrast.alike ||
        (contrast.ordinals == contrast.alike && contrast.alike > 1 && row + 1 < grid->row_count);
    bool is_unclear = contrast.alike > 0 ? has_labels : contrast.missing > 0;
    if (contrast.unlike == 0 && is_unclear && survey->options->names == NULL) {
        return hr_fail_format("line %" PRIu64 " could have names or values; set header",
                              hr_csv_line_of_row(grid, row));
    }
    return 0;
}

/* Units below the names, or groups above them, would make every column text. */
static int refuse_second_header(const struct hr_csv_grid *grid, uint32_t row)
{
    struct contrast contrast =
        row + 2 < grid->row_count ? contrast_of(grid, row) : (struct contrast){0};
    if (contrast.unlike < 2 || contrast.alike > 0) {
        return 0;
    }
    return hr_fail_format("line %" PRIu64 " looks like a second header; set skip_rows, with names "
                          "if the upper one has them, or set header to read it as data",
                          hr_csv_line_of_row(grid, row));
}

static int find_header(struct hr_csv_survey *survey, uint32_t *first, bool *is_header)
{
    const struct hr_csv_grid *grid = &survey->sample.grid;
    const hr_csv_options *options = survey->options;
    bool may_have_titles = options->skip_rows == HR_CSV_GUESS && options->header != 0;
    *first = may_have_titles ? hr_csv_count_titles(grid) : 0;
    *is_header = options->header == 1;
    /* A title is above names, and never above values. A lone last line is no table, either. */
    if (*first > 0) {
        struct contrast contrast = contrast_of(grid, *first);
        bool is_above_values = contrast.alike > 0 && contrast.unlike == 0;
        *first = is_above_values || *first + 1 == grid->row_count ? 0 : *first;
    }
    int rc = options->header == HR_CSV_GUESS ? guess_header(survey, *first, is_header) : 0;
    if (rc == 0 && *is_header && options->header == HR_CSV_GUESS && options->default_type == NULL) {
        rc = refuse_second_header(grid, *first + 1);
    }
    return rc;
}

/* Empty fields at the ends of all rows are no column. Without a header only the last is spare. */
static void settle_width(struct hr_csv_survey *survey, uint32_t first, bool is_header)
{
    const struct hr_csv_grid *grid = &survey->sample.grid;
    const hr_csv_options *options = survey->options;
    struct hr_csv_rules *rules = &survey->layout->rules;
    uint32_t count = hr_csv_field_count(grid, first);
    uint32_t width =
        (uint32_t)hr_max(filled_width(grid, first), is_header ? 1 : count - (count > 1));
    bool all_are_longer = first + 1 < grid->row_count;
    for (uint32_t row = first + 1; options->trailing_separator != 1 && row < grid->row_count;
         row++) {
        uint32_t filled = filled_width(grid, row);
        width = (uint32_t)hr_clamp(filled, width, count);
        all_are_longer &= hr_csv_field_count(grid, row) == count + 1 && filled <= count;
    }
    if (options->trailing_separator == 0) {
        rules->width = count;
        return;
    }
    rules->width = (uint32_t)hr_clamp(options->name_count, width, count);
    rules->spare_fields = count - rules->width + all_are_longer;
    if (options->trailing_separator == 1) {
        rules->spare_fields = (uint32_t)hr_max(rules->spare_fields, 1);
    }
}

static int settle_empty_file(struct hr_csv_survey *survey)
{
    const struct hr_csv_sample *sample = &survey->sample;
    if (sample->walk.state != HR_AT_LINE || !sample->is_whole) {
        return hr_csv_fail_unfinished(hr_line_at(sample->grid.text, sample->walk.settled),
                                      sample->walk.state, sample->is_whole);
    }
    survey->layout->rules.width = (uint32_t)survey->options->name_count;
    survey->layout->data_start = sample->size;
    return survey->options->name_count > 0 ? 0 : hr_fail_format("it has no header and no rows");
}

static void take_notes(struct hr_csv_survey *survey, uint32_t first, bool is_header)
{
    const struct hr_csv_grid *grid = &survey->sample.grid;
    struct hr_csv_layout *layout = survey->layout;
    if (first > 0) {
        hr_csv_remark(&layout->notes, "The lines above line %" PRIu64 " are skipped as a title.",
                      hr_csv_line_of_row(grid, first));
    }
    if (!is_header && survey->options->header == HR_CSV_GUESS) {
        hr_csv_remark(&layout->notes, "It has no header, as its first row looks like the others.");
    }
    if (layout->rules.spare_fields > 0) {
        hr_csv_remark(&layout->notes, "A delimiter at the end of a row starts no column.");
    }
}

int hr_csv_survey_header(struct hr_csv_survey *survey, uint32_t *header)
{
    const struct hr_csv_grid *grid = &survey->sample.grid;
    struct hr_csv_layout *layout = survey->layout;
    if (grid->row_count == 0) {
        return settle_empty_file(survey);
    }
    uint32_t first;
    bool is_header;
    int rc = find_header(survey, &first, &is_header);
    if (rc < 0) {
        return rc;
    }
    settle_width(survey, first, is_header);
    if (layout->rules.width > HR_CSV_MAX_COLUMNS) {
        return hr_fail_format("line %" PRIu64 " has %" PRIu32 " fields, and the limit is %d",
                              hr_csv_line_of_row(grid, first), layout->rules.width,
                              HR_CSV_MAX_COLUMNS);
    }
    take_notes(survey, first, is_header);
    *header = is_header ? first : HR_CSV_NO_ROW;
    survey->first_row = first + is_header;
    layout->data_start =
        is_header ? hr_csv_row_end(grid, first) + 1 : hr_csv_row_start(grid, first);
    hr_csv_rules_set_moves(&layout->rules);
    return 0;
}
