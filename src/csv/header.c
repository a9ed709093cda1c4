/* Finds the titles, the header and the table's width. */
#include <inttypes.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "csv/contrast.h"
#include "csv/faults.h"
#include "csv/rules.h"
#include "csv/survey.h"

/* How far down a header may hide below lines that were taken for one. */
#define MAX_FALSE_ROWS 8

static bool has_given_names(const struct hr_csv_survey *survey, uint32_t row)
{
    struct hr_cursor text = hr_trim(hr_csv_field_at(&survey->sample->grid, row, 0).text);
    const char *name = survey->options->name_count > 0 ? survey->options->names[0] : "";
    return *name != '\0' && strlen(name) == (size_t)(text.end - text.at) &&
           memcmp(name, text.at, strlen(name)) == 0;
}

/* Units below the names, or groups or details above them, would make the columns text. */
static int refuse_second_header(const struct hr_csv_grid *grid, uint32_t header)
{
    for (uint32_t row = header + 1; row <= header + MAX_FALSE_ROWS && row + 2 < grid->row_count;
         row++) {
        bool follows_gap = hr_csv_follows_gap(grid, row);
        uint32_t unlike = 0;
        if (follows_gap || row == header + 1) {
            hr_csv_role_of(grid, row, &unlike);
        }
        if (unlike + follows_gap >= 2) {
            return hr_fail_format(
                "line %" PRIu64 " looks like a second header; set skip_rows, with "
                "names if the upper one has them, or set header to read it as data",
                hr_csv_line_of_row(grid, row));
        }
    }
    return 0;
}

static int guess_header(const struct hr_csv_survey *survey, uint32_t row, bool *is_header)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    const hr_csv_options *options = survey->options;
    enum hr_csv_role role =
        has_given_names(survey, row) ? HR_NAMES : hr_csv_role_of(grid, row, NULL);
    if (role == HR_EITHER) {
        return hr_fail_format(
            "line %" PRIu64 " could have names or values; set header%s",
            hr_csv_line_of_row(grid, row),
            hr_csv_field_count(grid, row) > 1 ? "" : ", and delimiter if it has several");
    }
    /* Most files have a header. */
    *is_header = role == HR_NAMES || (role == HR_NO_SIGN && options->names == NULL);
    return *is_header && options->default_type == NULL ? refuse_second_header(grid, row) : 0;
}

/* A title is above names, and never above values. A lone last line is no table, either. */
static uint32_t skip_titles(struct hr_csv_survey *survey)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    bool may_have_titles =
        survey->options->skip_rows == HR_CSV_GUESS && survey->options->header != 0;
    uint32_t first = may_have_titles ? hr_csv_count_titles(grid) : 0;
    if (first == 0 || first + 1 == grid->row_count) {
        return 0;
    }
    enum hr_csv_role role = hr_csv_role_of(grid, first, NULL);
    if (role == HR_VALUES) {
        return 0;
    }
    bool is_sure = role != HR_NO_SIGN || hr_csv_follows_gap(grid, first);
    hr_csv_remark(is_sure ? &survey->layout->notes : &survey->layout->warnings,
                  "The lines above line %" PRIu64 " are skipped as a title%s.",
                  hr_csv_line_of_row(grid, first),
                  is_sure ? ""
                          : "; set skip_rows, and perhaps delimiter, to confirm or change that");
    return first;
}

/* Empty fields at the ends of all rows are no column. Without a header only the last is spare. */
static void settle_width(struct hr_csv_survey *survey, uint32_t first, bool is_header)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    const hr_csv_options *options = survey->options;
    struct hr_csv_rules *rules = &survey->layout->rules;
    uint32_t count = hr_csv_field_count(grid, first);
    uint32_t width =
        (uint32_t)hr_max(hr_csv_filled_width(grid, first), is_header ? 1 : count - (count > 1));
    bool all_are_longer = first + 1 < grid->row_count;
    for (uint32_t row = first + 1; options->trailing_separator != 1 && row < grid->row_count;
         row++) {
        uint32_t filled = hr_csv_filled_width(grid, row);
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
    const struct hr_csv_sample *sample = survey->sample;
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
    const struct hr_csv_grid *grid = &survey->sample->grid;
    struct hr_csv_layout *layout = survey->layout;
    if (!is_header && survey->options->header == HR_CSV_GUESS) {
        hr_csv_remark(&layout->notes, "It has no header, as its first row looks like the others.");
    }
    bool has_gap = false;
    for (uint32_t row = first + 1; layout->rules.width == 1 && row < grid->row_count; row++) {
        has_gap |= hr_csv_follows_blank_line(grid, row);
    }
    if (has_gap && survey->options->keep_blank_lines == HR_CSV_GUESS) {
        hr_csv_remark(&layout->warnings, "Its blank lines are skipped, though in a single column "
                                         "they may be nulls; set keep_blank_lines.");
    }
    if (layout->rules.spare_fields > 0) {
        hr_csv_remark(&layout->notes, "A delimiter at the end of a row starts no column.");
    }
}

int hr_csv_survey_header(struct hr_csv_survey *survey, uint32_t *header)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    struct hr_csv_layout *layout = survey->layout;
    if (grid->row_count == 0) {
        return settle_empty_file(survey);
    }
    uint32_t first = skip_titles(survey);
    bool is_header = survey->options->header == 1;
    int rc = survey->options->header == HR_CSV_GUESS ? guess_header(survey, first, &is_header) : 0;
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
    const uint8_t *end = grid->text + hr_csv_row_end(grid, first);
    layout->data_start = is_header
                             ? (uint64_t)(end - grid->text) + 1 + (end[0] == '\r' && end[1] == '\n')
                             : hr_csv_row_start(grid, first);
    layout->rules.keeps_blank_lines = survey->options->keep_blank_lines == 1;
    hr_csv_rules_set_moves(&layout->rules);
    return 0;
}
