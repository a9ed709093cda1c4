/* Finds the delimiter: the one under which the most rows have as many fields as the first. */
#include "base/arith.h"
#include "base/error.h"
#include "csv/contrast.h"
#include "csv/excerpt.h"
#include "csv/rules.h"
#include "csv/survey.h"

#define FIRST_LOOK (4 * HR_KIB)
#define TELLING_FIELDS 64

struct vote {
    uint8_t delimiter;
    bool skips_spaces;
    uint32_t width;
    double agreeing;   /* the share of rows */
    double typed;      /* the share of those rows' fields that are no mere text */
    bool cuts_numbers; /* as a comma would in 1,5 */
};

/* A quote may follow at once, since a space would hide it from most readers. */
static bool has_space_after_each_delimiter(const struct hr_csv_grid *grid, uint32_t rows)
{
    bool has_any = false;
    for (uint32_t row = hr_csv_count_titles(grid); row < rows; row++) {
        uint32_t count = hr_csv_field_count(grid, row);
        for (uint32_t position = 1; position < count; position++) {
            struct hr_cursor raw = hr_csv_raw_field(grid, row, position);
            bool is_quoted = hr_peek(raw) == grid->rules->quote;
            if (hr_peek(raw) != ' ' && !is_quoted && (raw.at < raw.end || position + 1 < count)) {
                return false;
            }
            has_any |= !is_quoted && hr_trim(raw).at < raw.end;
        }
    }
    return has_any;
}

/* Empty fields at the end may be a trailing separator's, so they make no difference. */
static bool agrees(const struct hr_csv_grid *grid, uint32_t first, uint32_t row)
{
    uint32_t width = hr_csv_field_count(grid, first);
    uint32_t count = hr_csv_field_count(grid, row);
    if (count != width && (count < 2 || hr_max(count, width) - hr_min(count, width) > 1 ||
                           !hr_csv_is_empty(hr_csv_field_at(grid, count > width ? row : first,
                                                            (uint32_t)hr_min(count, width))))) {
        return false;
    }
    for (uint32_t position = 0; position < count && position < TELLING_FIELDS; position++) {
        if (hr_csv_field_at(grid, row, position).quoting == HR_MISQUOTED) {
            return false;
        }
    }
    return true;
}

static bool is_always_between_digits(const struct hr_csv_grid *grid, uint32_t first, uint32_t rows)
{
    const struct hr_csv_row *index = grid->index.rows;
    for (uint32_t field = index[first].first_field; field < index[rows].first_field; field++) {
        const uint8_t *end = grid->text + grid->index.ends[field];
        if (!hr_is_line_end(*end) && !(hr_is_digit(end[-1]) && hr_is_digit(end[1]))) {
            return false;
        }
    }
    return first < rows;
}

static void count_votes(const struct hr_csv_grid *grid, uint32_t rows, struct vote *vote)
{
    uint32_t titles = hr_csv_count_titles(grid);
    vote->width = titles < rows ? hr_csv_field_count(grid, titles) : 0;
    uint32_t agreeing = 0;
    uint32_t typed = 0;
    uint32_t fields = (uint32_t)hr_min(vote->width, TELLING_FIELDS);
    for (uint32_t row = titles; vote->width > 1 && row < rows; row++) {
        bool does_agree = agrees(grid, titles, row);
        agreeing += does_agree;
        for (uint32_t position = 0; does_agree && position < fields; position++) {
            enum hr_csv_look look =
                hr_csv_look_of(grid->rules, hr_csv_field_at(grid, row, position));
            typed += look != HR_LOOKS_TEXT && look != HR_LOOKS_NULL;
        }
    }
    /* Lines of one field are titles only above a real table. Otherwise they are the table. */
    bool is_table = titles == 0 || (agreeing >= 2 && 2 * agreeing > rows - titles);
    if (agreeing > 0 && is_table) {
        vote->agreeing = (double)agreeing / rows;
        vote->cuts_numbers =
            vote->delimiter == ',' && is_always_between_digits(grid, titles + 1, rows);
        vote->typed = (double)typed / ((double)agreeing * fields);
    }
}

static int index_under(struct hr_csv_survey *survey, const struct vote *vote, uint32_t *rows)
{
    struct hr_csv_rules *rules = &survey->layout->rules;
    rules->delimiter = vote->delimiter;
    rules->skips_spaces = vote->skips_spaces;
    hr_csv_rules_set_moves(rules);
    int rc = hr_csv_sample_index(survey->sample, rules, survey->start, HR_TELLING_ROWS, FIRST_LOOK);
    *rows = (uint32_t)hr_min(survey->sample->grid.row_count, HR_TELLING_ROWS);
    return rc;
}

/* Such as 1,5 where that is known to be one. */
static bool starts_with_lone_number(const struct hr_csv_grid *grid)
{
    if (grid->row_count == 0) {
        return false;
    }
    uint32_t row = hr_csv_count_titles(grid);
    struct hr_cursor line = {grid->text + hr_csv_row_start(grid, row),
                             grid->text + hr_csv_row_end(grid, row)};
    return hr_csv_look_of(grid->rules, (struct hr_csv_field){line, HR_UNQUOTED}) == HR_LOOKS_NUMBER;
}

static int take_vote(struct hr_csv_survey *survey, uint8_t delimiter, struct vote *vote)
{
    int skip_spaces = survey->options->skip_spaces;
    *vote = (struct vote){.delimiter = delimiter, .skips_spaces = skip_spaces != 0};
    uint32_t rows;
    int rc = index_under(survey, vote, &rows);
    if (rc == 0 && skip_spaces == HR_CSV_GUESS &&
        !has_space_after_each_delimiter(&survey->sample->grid, rows)) {
        vote->skips_spaces = false;
        rc = index_under(survey, vote, &rows);
    }
    if (rc == 0) {
        count_votes(&survey->sample->grid, rows, vote);
    }
    if (rc == 0 && delimiter == survey->options->decimal &&
        starts_with_lone_number(&survey->sample->grid)) {
        vote->agreeing = 0;
        vote->typed = 0;
    }
    return rc;
}

static int compare(const struct vote *one, const struct vote *other)
{
    double lead = one->agreeing != other->agreeing ? one->agreeing - other->agreeing
                                                   : one->typed - other->typed;
    return lead != 0 ? (lead > 0) - (lead < 0) : other->cuts_numbers - one->cuts_numbers;
}

static bool is_taken(const hr_csv_options *options, int byte)
{
    return byte == options->quote || byte == options->comment;
}

/* With no winner it is one column, and the first candidate still shows up a stray delimiter. */
static int elect(struct hr_csv_survey *survey, struct vote *best)
{
    char rival = '\0';
    /* Beside decimal commas, which may be quoted, a comma comes last and loses a tie. */
    bool has_decimal_comma = survey->options->decimal == ',';
    for (const char *candidate = has_decimal_comma ? ";\t|," : ",;\t|"; *candidate != '\0';
         candidate++) {
        if (is_taken(survey->options, *candidate)) {
            continue;
        }
        struct vote vote;
        int rc = take_vote(survey, (uint8_t)*candidate, &vote);
        if (rc < 0) {
            return rc;
        }
        int lead = best->delimiter != 0 ? compare(&vote, best) : 1;
        if (lead > 0) {
            *best = vote;
            rival = '\0';
        } else if (lead == 0 && vote.agreeing > 0 && *candidate != ',') {
            rival = *candidate;
        }
    }
    if (rival != '\0') {
        return hr_fail_format("its fields could be separated by %s or by %s; set delimiter",
                              hr_excerpt_of((char[]){(char)best->delimiter, '\0'}).text,
                              hr_excerpt_of((char[]){rival, '\0'}).text);
    }
    return 0;
}

int hr_csv_survey_delimiter(struct hr_csv_survey *survey, int given)
{
    struct vote best = {0};
    int rc =
        given != HR_CSV_GUESS ? take_vote(survey, (uint8_t)given, &best) : elect(survey, &best);
    struct hr_csv_rules *rules = &survey->layout->rules;
    rules->delimiter = best.delimiter;
    rules->skips_spaces = best.skips_spaces;
    rules->width = best.width;
    return rc;
}
