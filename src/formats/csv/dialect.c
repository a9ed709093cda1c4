/* Settles what stands above the table, the delimiter and the comments. */
#include <string.h>

#include "base/arith.h"
#include "formats/csv/contrast.h"
#include "formats/csv/rules.h"
#include "formats/csv/survey.h"

#define LEAST_SAMPLE_ROWS 16
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* Excel obeys a first line such as sep=; and so some programs write one. */
static int take_separator_line(struct hr_csv_survey *survey, int *delimiter)
{
    struct hr_csv_sample *sample = survey->sample;
    const uint8_t *line = hr_csv_sample_bytes(sample) + survey->start;
    if (!hr_starts_with((const char *)line, "sep=") || line[4] == '\0' || line[4] >= 0x80 ||
        line[4] == survey->options->quote || hr_is_line_end(line[4]) || !hr_is_line_end(line[5])) {
        return 0;
    }
    *delimiter = *delimiter == HR_CSV_GUESS ? line[4] : *delimiter;
    return hr_csv_sample_skip_line(sample, &survey->start);
}

static int skip_preamble(struct hr_csv_survey *survey, int *delimiter)
{
    struct hr_csv_sample *sample = survey->sample;
    survey->start =
        hr_starts_with(sample->text.data, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    int rc = 0;
    for (int64_t left = survey->options->skip_rows;
         rc == 0 && left > 0 && survey->start < sample->size; left--) {
        rc = hr_csv_sample_skip_line(sample, &survey->start);
    }
    if (rc == 0) {
        rc = hr_csv_sample_load(sample, survey->start + HR_KIB);
    }
    return rc < 0 ? rc : take_separator_line(survey, delimiter);
}

static int index_sample(struct hr_csv_survey *survey)
{
    hr_csv_rules_set_moves(&survey->layout->rules);
    return hr_csv_sample_index(survey->sample, &survey->layout->rules, survey->start,
                               LEAST_SAMPLE_ROWS, survey->sample_bytes);
}

/* What the sample's lines that start with # have shown. */
struct hashes {
    bool has_rows;
    bool has_comments_above;
    bool has_comments_within;
    bool has_doubts; /* one that is spaced as a comment could be a row */
};

/* The line's fields, or 0 if it ends inside quotes. */
static uint32_t count_fields(const struct hr_csv_rules *rules, const uint8_t *line)
{
    struct hr_csv_walk walk = {.state = HR_IN_FIELD};
    for (; !hr_is_line_end(*line); line++) {
        hr_csv_step(&walk, rules->moves[*line], 0, false, (struct hr_csv_index){0});
    }
    return walk.state == HR_IN_QUOTES ? 0 : walk.fields + 1;
}

/*
 * #ff0000,red and #id,name are rows, since they have the table's width. With a space after the #,
 * such a line is one only where it is needed: as the header of values, or in a column of text.
 */
static bool is_row(const struct hr_csv_grid *grid, uint32_t next_row, const uint8_t *line)
{
    uint32_t fields = count_fields(grid->rules, line);
    if (fields != 0 && fields != grid->rules->dialect.width) {
        return false;
    }
    if ((line[1] != ' ' && line[1] != '#') || grid->row_count == 0) {
        return true;
    }
    if (next_row > 0) {
        return (hr_csv_sort_at(grid, grid->row_count - 1, 0) & ~(uint32_t)HR_TEXT) == 0;
    }
    const uint8_t *after = line + strcspn((const char *)line, "\r\n");
    return grid->rules->dialect.width > 1 &&
           after + strspn((const char *)after, "\r\n") == grid->text + grid->index.rows[0].start &&
           !hr_csv_role_of(grid, 0).is_header;
}

/* Looks at the lines from `at` up to a row. Returns where the first that is no comment starts. */
static uint32_t pass_comments(const struct hr_csv_grid *grid, uint32_t next_row, uint32_t at,
                              uint32_t end, struct hashes *hashes)
{
    for (bool at_line = true; at < end; at_line = hr_is_line_end(grid->text[at++])) {
        if (!at_line || grid->text[at] != '#') {
            continue;
        }
        const uint8_t *line = grid->text + at;
        uint32_t width = grid->rules->dialect.width;
        hashes->has_rows = is_row(grid, next_row, line);
        hashes->has_doubts |= (line[1] == ' ' || line[1] == '#') &&
                              count_fields(grid->rules, line) == width &&
                              (next_row > 0 ? !hashes->has_rows : width > 1);
        if (hashes->has_rows) {
            break;
        }
        *(next_row > 0 ? &hashes->has_comments_within : &hashes->has_comments_above) = true;
    }
    return at;
}

/* The sample was indexed as if # began comments, so they lie between its rows. */
static void settle_comments(struct hr_csv_survey *survey)
{
    const struct hr_csv_sample *sample = survey->sample;
    const struct hr_csv_grid *grid = &sample->grid;
    struct hr_csv_layout *layout = survey->layout;
    struct hashes hashes = {0};
    for (uint32_t row = 0; row <= grid->row_count && !hashes.has_rows; row++) {
        uint32_t end = row < grid->row_count ? hr_csv_row_start(grid, row) : sample->walk.settled;
        if (row == 0) {
            survey->start = pass_comments(grid, row, survey->start, end, &hashes);
        } else {
            pass_comments(grid, row, hr_csv_row_end(grid, row - 1) + 1, end, &hashes);
        }
    }
    /* Comments on top say nothing of the rows, where a later # may well start a value. */
    layout->rules.dialect.comment = hashes.has_comments_within && !hashes.has_rows ? '#' : 0;
    bool may_skip_rows = !hr_csv_sample_has_all(sample) || layout->rules.pads_short_rows;
    if (hashes.has_doubts || (layout->rules.dialect.comment != 0 && may_skip_rows)) {
        HR_CSV_WARN(layout,
                    "Lines that start with # could be comments or rows, and %s; set comment to "
                    "confirm or change that.",
                    layout->rules.dialect.comment != 0 ? "all are skipped"
                    : hashes.has_comments_above        ? "those on top are skipped"
                                                       : "none is skipped");
    } else if (layout->rules.dialect.comment != 0 || hashes.has_comments_above) {
        HR_CSV_NOTE(layout, "Lines that start with # are skipped%s.",
                    layout->rules.dialect.comment != 0 ? "" : " above the table");
    }
}

int hr_csv_survey_dialect(struct hr_csv_survey *survey)
{
    const hr_csv_options *options = survey->options;
    struct hr_csv_rules *rules = &survey->layout->rules;
    int delimiter = options->delimiter;
    int rc = skip_preamble(survey, &delimiter);
    bool guesses_comments = options->comment == HR_CSV_GUESS && delimiter != '#' &&
                            options->quote != '#' && options->escape != '#';
    rules->dialect.comment =
        (uint8_t)(options->comment > 0 ? options->comment : '#' * guesses_comments);
    if (rc == 0) {
        rc = hr_csv_survey_delimiter(survey, delimiter);
    }
    if (rc == 0 && guesses_comments && rules->dialect.width == 0) {
        /* Every line starts with #, so the table's shape must come from those. */
        rules->dialect.comment = 0;
        rc = hr_csv_survey_delimiter(survey, delimiter);
        rules->dialect.comment = '#';
    }
    if (rc == 0) {
        rc = index_sample(survey);
    }
    if (rc == 0 && guesses_comments) {
        uint32_t indexed_start = survey->start;
        settle_comments(survey);
        hr_csv_rules_set_moves(rules);
        const struct hr_csv_grid *grid = &survey->sample->grid;
        bool is_stale =
            survey->start != indexed_start || memchr(grid->text, '#', grid->size) != NULL;
        rc = is_stale ? index_sample(survey) : 0;
    }
    if (rc == 0 && options->delimiter == HR_CSV_GUESS && rules->dialect.delimiter != ',') {
        HR_CSV_NOTE(survey->layout, "Its delimiter is %s.",
                    rules->dialect.delimiter == '\t'
                        ? "the tab"
                        : hr_excerpt_of((char[]){(char)rules->dialect.delimiter, '\0'}).text);
    }
    return rc;
}
