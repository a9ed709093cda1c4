/* Settles what stands above the table, the delimiter and the comments. */
#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "csv/excerpt.h"
#include "csv/rules.h"
#include "csv/survey.h"

#define DEFAULT_SAMPLE_BYTES (256 * HR_KIB)
#define LEAST_SAMPLE_ROWS 16
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static bool starts_with(const struct hr_csv_sample *sample, uint32_t offset, const char *text)
{
    return strncmp(sample->text.data + offset, text, strlen(text)) == 0;
}

/* Excel obeys a first line such as sep=; and so some programs write one. */
static int take_separator_line(struct hr_csv_survey *survey, int *delimiter)
{
    struct hr_csv_sample *sample = &survey->sample;
    const uint8_t *line = hr_csv_sample_bytes(sample) + survey->start;
    if (!starts_with(sample, survey->start, "sep=") || line[4] == '\0' || line[4] >= 0x80 ||
        line[4] == survey->options->quote || hr_is_line_end(line[4]) || !hr_is_line_end(line[5])) {
        return 0;
    }
    *delimiter = *delimiter == HR_CSV_GUESS ? line[4] : *delimiter;
    return hr_csv_sample_skip_line(sample, &survey->start);
}

static int skip_preamble(struct hr_csv_survey *survey, int *delimiter)
{
    struct hr_csv_sample *sample = &survey->sample;
    survey->start = starts_with(sample, 0, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0;
    int rc = 0;
    for (int64_t left = survey->options->skip_rows;
         rc == 0 && left > 0 && survey->start < sample->size; left--) {
        rc = hr_csv_sample_skip_line(sample, &survey->start);
    }
    return rc < 0 ? rc : take_separator_line(survey, delimiter);
}

static int index_sample(struct hr_csv_survey *survey)
{
    uint64_t bytes = survey->options->sample_bytes;
    hr_csv_rules_set_moves(&survey->layout->rules);
    return hr_csv_sample_index(&survey->sample, &survey->layout->rules, survey->start,
                               LEAST_SAMPLE_ROWS, bytes > 0 ? bytes : DEFAULT_SAMPLE_BYTES);
}

/* #ff0000,red and #id,name are rows, since they have the table's shape. */
static bool could_be_row(const struct hr_csv_rules *rules, const uint8_t *line)
{
    if (line[1] == ' ' || line[1] == '#') {
        return false;
    }
    struct hr_csv_walk walk = {.state = HR_IN_FIELD};
    for (; !hr_is_line_end(*line); line++) {
        hr_csv_step(&walk, rules->moves[*line], 0, false, (struct hr_csv_index){0});
    }
    return walk.state == HR_IN_QUOTES || walk.fields + 1 == rules->width;
}

/* The sample was indexed as if # began comments, so they lie between its rows. */
static void settle_comments(struct hr_csv_survey *survey)
{
    const struct hr_csv_grid *grid = &survey->sample.grid;
    struct hr_csv_rules *rules = &survey->layout->rules;
    bool has_comments = false;
    bool has_rows = false;
    for (uint32_t row = 0, at = survey->start; row <= grid->row_count && !has_rows; row++) {
        bool is_past_last = row == grid->row_count;
        uint32_t end = is_past_last ? survey->sample.walk.settled : grid->index.rows[row].start;
        for (bool at_line = true; at < end && !has_rows;
             at_line = hr_is_line_end(grid->text[at++])) {
            if (at_line && grid->text[at] == '#') {
                has_rows = could_be_row(rules, grid->text + at);
                has_comments |= !has_rows;
            }
            survey->start = row == 0 && at_line ? at : survey->start;
        }
        if (row == 0 && !has_rows) {
            survey->start = is_past_last ? end : hr_csv_row_start(grid, 0);
        }
        at = is_past_last ? end : hr_csv_row_end(grid, row) + 1;
    }
    /* In a single column nothing tells a comment from a value, so only those on top are skipped. */
    rules->comment = has_comments && !has_rows && rules->width > 1 ? '#' : 0;
    if (has_comments) {
        hr_csv_remark(&survey->layout->notes, "Lines that start with # are skipped%s.",
                      rules->comment != 0 ? "" : " above the table");
    }
}

int hr_csv_survey_dialect(struct hr_csv_survey *survey)
{
    const hr_csv_options *options = survey->options;
    struct hr_csv_rules *rules = &survey->layout->rules;
    int delimiter = options->delimiter;
    int rc = skip_preamble(survey, &delimiter);
    bool guesses_comments =
        options->comment == HR_CSV_GUESS && delimiter != '#' && options->quote != '#';
    rules->quote = (uint8_t)options->quote;
    rules->comment = (uint8_t)(options->comment > 0 ? options->comment : '#' * guesses_comments);
    rules->pads_short_rows = (options->flags & HR_CSV_PAD_SHORT_ROWS) != 0;
    if (rc == 0) {
        rc = hr_csv_survey_delimiter(survey, delimiter);
    }
    if (rc == 0 && guesses_comments && rules->width == 0) {
        /* Every line starts with #, so the table's shape must come from those. */
        rules->comment = 0;
        rc = hr_csv_survey_delimiter(survey, delimiter);
        rules->comment = '#';
    }
    if (rc == 0) {
        rc = index_sample(survey);
    }
    if (rc == 0 && guesses_comments) {
        settle_comments(survey);
        rc = index_sample(survey);
    }
    if (rc == 0 && options->delimiter == HR_CSV_GUESS && rules->delimiter != ',') {
        hr_csv_remark(&survey->layout->notes, "Its delimiter is %s.",
                      rules->delimiter == '\t'
                          ? "the tab"
                          : hr_excerpt_of((char[]){(char)rules->delimiter, '\0'}).text);
    }
    return rc;
}
