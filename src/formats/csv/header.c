/* Finds the titles, the header and the table's width. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "formats/csv/contrast.h"
#include "formats/csv/faults.h"
#include "formats/csv/survey.h"

/* Whether it starts with a name that the options give, or that the files before have. */
static bool has_known_name(const struct hr_csv_survey *survey, uint32_t row)
{
    const hr_csv_options *options = survey->options;
    struct hr_cursor text = hr_trim(hr_csv_field_at(&survey->sample->grid, row, 0).text);
    char name[256];
    snprintf(name, sizeof name, "%.*s", (int)(text.end - text.at), (const char *)text.at);
    if (options->names != NULL || *name == '\0') {
        return *name != '\0' && strcmp(name, options->names[0]) == 0;
    }
    bool is_known = hr_csv_columns_find(&survey->layout->columns, name) != NULL;
    for (size_t i = 0; i < options->column_count; i++) {
        is_known |= options->columns[i].name != NULL && strcmp(name, options->columns[i].name) == 0;
    }
    return is_known;
}

static bool guess_header(const struct hr_csv_survey *survey, uint32_t row)
{
    if (has_known_name(survey, row)) {
        return true;
    }
    const struct hr_csv_grid *grid = &survey->sample->grid;
    struct hr_csv_role role = hr_csv_role_of(grid, row);
    bool has_names = survey->options->names != NULL;
    if (has_names && !role.has_signs) {
        return false;
    }
    role.is_header &= role.is_sure || !has_names;
    if (!role.is_sure) {
        HR_CSV_WARN(survey->layout, "Line %" PRIu64 " is taken for %s; set header%s.",
                    hr_csv_line_of_row(grid, row),
                    role.is_header ? "names, though it could have values"
                                   : "values, though it could have names",
                    hr_csv_field_count(grid, row) > 1 ? "" : ", and delimiter if it has several");
    } else if (!role.is_header) {
        HR_CSV_NOTE(survey->layout, "It has no header, as its first row looks like the others.");
    }
    return role.is_header;
}

/* A title is above names, and never above values. A lone last line is no table, either. */
static uint32_t skip_titles(struct hr_csv_survey *survey)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    bool may_have_titles =
        survey->options->skip_rows == HR_CSV_GUESS && survey->options->header != 0;
    uint32_t first = may_have_titles ? hr_csv_count_titles(grid) : 0;
    if (first == 0 || first + 1 == grid->row_count || !hr_csv_role_of(grid, first).is_header) {
        return 0;
    }
    bool is_sure = hr_csv_titles_are_sure(grid, first);
    hr_csv_remark(is_sure ? &survey->layout->notes : &survey->layout->warnings,
                  hr_csv_layout_file(survey->layout),
                  "The lines above line %" PRIu64 " are skipped as a title%s.",
                  hr_csv_line_of_row(grid, first),
                  is_sure ? ""
                          : "; set skip_rows, and perhaps delimiter, to confirm or change that");
    return first;
}

/* Empty fields at the ends of all rows are no column. Without a header only the last is spare. */
static void settle_width(struct hr_csv_survey *survey, uint32_t first)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    const hr_csv_options *options = survey->options;
    struct hr_csv_dialect *dialect = &survey->layout->rules.dialect;
    uint32_t count = hr_csv_field_count(grid, first);
    uint32_t width = (uint32_t)hr_max(hr_csv_filled_width(grid, first),
                                      survey->part->has_header ? 1 : count - (count > 1));
    bool all_are_longer = first + 1 < grid->row_count;
    for (uint32_t row = first + 1; options->trailing_separator != 1 && row < grid->row_count;
         row++) {
        uint32_t filled = hr_csv_filled_width(grid, row);
        width = (uint32_t)hr_clamp(filled, width, count);
        all_are_longer &= hr_csv_field_count(grid, row) == count + 1 && filled <= count;
    }
    dialect->width = count;
    if (options->trailing_separator != 0) {
        dialect->width = (uint32_t)hr_clamp(options->name_count, width, count);
        dialect->spare_fields = (uint32_t)hr_max(count - dialect->width + all_are_longer,
                                                 options->trailing_separator == 1);
    }
    if (dialect->spare_fields > 0) {
        HR_CSV_NOTE(survey->layout, "A delimiter at the end of a row starts no column.");
    }
}

/* R quotes all names. Without quotes, it could as well be the last name that is missing. */
static bool find_row_names(struct hr_csv_survey *survey, uint32_t header)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    bool has_names = false;
    bool is_sure = hr_csv_field_at(grid, header, 0).quoting == HR_QUOTED;
    for (uint32_t row = header + 1; row < grid->row_count && row < header + HR_TELLING_ROWS;
         row++) {
        if (!hr_csv_has_row_name(grid, header, row)) {
            return false;
        }
        has_names |= hr_csv_filled_width(grid, row) > hr_csv_field_count(grid, header);
        is_sure &= hr_csv_field_at(grid, row, 0).quoting == HR_QUOTED;
    }
    /* In a comma file, a value with a stray comma is as likely a cause, or likelier. */
    has_names &= is_sure || grid->rules->dialect.delimiter != ',';
    is_sure &= grid->rules->dialect.delimiter != ',';
    if (has_names) {
        hr_csv_remark(
            is_sure ? &survey->layout->notes : &survey->layout->warnings,
            hr_csv_layout_file(survey->layout),
            "Its header is one name short, so the first column is taken for the names of rows%s.",
            is_sure ? "" : "; set names, skip_rows or delimiter if that is wrong");
    }
    return has_names;
}

static int settle_empty_file(struct hr_csv_survey *survey)
{
    const struct hr_csv_sample *sample = survey->sample;
    bool is_whole = hr_csv_sample_has_all(sample);
    if (sample->walk.state >= HR_AT_FIELD) {
        return hr_csv_fail_unfinished(hr_line_at(sample->grid.text, sample->walk.settled),
                                      sample->walk.state, is_whole);
    }
    survey->layout->rules.dialect.width = (uint32_t)survey->options->name_count;
    survey->part->data_start = sample->size;
    return is_whole ? 0
                    : hr_fail_format("it has no header and no rows in its first %d MiB",
                                     HR_CSV_MAX_ROW_BYTES >> 20);
}

int hr_csv_survey_header(struct hr_csv_survey *survey)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    const hr_csv_options *options = survey->options;
    struct hr_csv_dialect *dialect = &survey->layout->rules.dialect;
    if (grid->row_count == 0) {
        return settle_empty_file(survey);
    }
    uint32_t first = skip_titles(survey);
    survey->has_row_names = options->header != 0 && find_row_names(survey, first);
    survey->part->has_header = options->header == 1 || survey->has_row_names ||
                               (options->header == HR_CSV_GUESS && guess_header(survey, first));
    if (survey->has_row_names) {
        dialect->width = hr_csv_field_count(grid, first) + 1;
    } else {
        settle_width(survey, first);
    }
    if (dialect->width > HR_CSV_MAX_COLUMNS) {
        return hr_fail_format("line %" PRIu64 " has %" PRIu32 " fields, and the limit is %d",
                              hr_csv_line_of_row(grid, first), dialect->width, HR_CSV_MAX_COLUMNS);
    }
    if (survey->layout->rules.pads_short_rows) {
        dialect->width = (uint32_t)hr_max(dialect->width, options->name_count);
    }
    dialect->keeps_blank_lines = dialect->width == 1 && options->keep_blank_lines != 0;
    dialect->stops_at_blanks =
        dialect->keeps_blank_lines && options->keep_blank_lines == HR_CSV_GUESS;
    if (survey->part->has_header && (options->flags & HR_CSV_TRUST_QUOTES) == 0 &&
        hr_csv_row_looks_merged(hr_csv_row_text(grid, first), dialect->delimiter,
                                hr_csv_field_count(grid, first))) {
        hr_csv_warn_of_merged_row(survey->layout, hr_csv_row_text(grid, first));
    }
    survey->first_row = first + survey->part->has_header;
    const uint8_t *end = grid->text + hr_csv_row_end(grid, first);
    survey->part->data_start = survey->part->has_header ? (uint64_t)(end - grid->text) + 1 +
                                                              (end[0] == '\r' && end[1] == '\n')
                                                        : hr_csv_row_start(grid, first);
    return 0;
}
