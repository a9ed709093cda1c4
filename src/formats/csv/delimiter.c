/* Finds the delimiter: the one under which the most rows have as many fields as the first. */
#include "base/arith.h"
#include "formats/csv/contrast.h"
#include "formats/csv/rules.h"
#include "formats/csv/survey.h"

#define FIRST_LOOK (4 * HR_KIB)

struct vote {
    uint8_t delimiter;
    bool skips_spaces;
    uint32_t width;
    double agreeing;      /* the share of rows */
    bool cuts_numbers;    /* it is a comma that only ever stands between digits, as in 1,5;2,5 */
    bool is_absent;       /* it parts no row */
    bool has_weak_titles; /* they could as well be the header of a column of lists */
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

static bool has_quoting(const struct hr_csv_grid *grid, uint32_t row, enum hr_csv_quoting quoting)
{
    bool has_it = false;
    for (uint32_t i = 0; i < hr_csv_field_count(grid, row); i++) {
        has_it |= hr_csv_field_at(grid, row, i).quoting == quoting;
    }
    return has_it;
}

/* An empty field at the end may be a trailing separator's, so it makes no difference. */
static bool agrees(const struct hr_csv_grid *grid, uint32_t first, uint32_t row)
{
    uint32_t width = hr_csv_field_count(grid, first);
    uint32_t count = hr_csv_field_count(grid, row);
    bool has_width = count == width || hr_csv_has_row_name(grid, first, row) ||
                     (count == width + 1 && hr_csv_filled_width(grid, row) <= width) ||
                     (count > 1 && count + 1 == width && hr_csv_filled_width(grid, first) <= count);
    return has_width && (row == first || !has_quoting(grid, row, HR_MISQUOTED));
}

static bool is_always_between_digits(const struct hr_csv_grid *grid, uint32_t first, uint32_t rows)
{
    const struct hr_csv_row *index = grid->index.rows;
    for (uint32_t field = index[first].first_field; field < index[rows].first_field; field++) {
        const uint8_t *end = grid->text + grid->index.ends[field];
        if (!hr_is_line_end(*end) &&
            !(end > grid->text && hr_is_digit(end[-1]) && hr_is_digit(end[1]))) {
            return false;
        }
    }
    return true;
}

static void count_votes(const struct hr_csv_grid *grid, uint32_t rows, struct vote *vote)
{
    uint32_t titles = hr_csv_count_titles(grid);
    vote->width = titles < rows ? hr_csv_field_count(grid, titles) : 0;
    vote->is_absent = grid->index.rows[rows].first_field == rows;
    /* Spaces part fields only between quoted names, as R writes them. */
    if (vote->width < 2 ||
        (vote->delimiter == ' ' && (has_quoting(grid, 0, HR_UNQUOTED) ||
                                    hr_csv_field_at(grid, titles, 0).quoting != HR_QUOTED))) {
        return;
    }
    uint32_t agreeing = 0;
    for (uint32_t row = titles; row < rows; row++) {
        agreeing += agrees(grid, titles, row);
    }
    /* Lines of one field are titles only above a real table. Otherwise they are the table. */
    if (titles == 0 || (agreeing > 1 && 2 * agreeing > rows - titles)) {
        vote->agreeing = (double)agreeing / rows;
    }
    vote->cuts_numbers = vote->delimiter == ',' && is_always_between_digits(grid, rows > 1, rows);
    vote->has_weak_titles = titles > 0 && (vote->delimiter == ';' || vote->delimiter == '|') &&
                            hr_csv_field_count(grid, 0) == 1 &&
                            !hr_csv_titles_are_sure(grid, titles);
}

static int index_under(struct hr_csv_survey *survey, const struct vote *vote, uint32_t *rows)
{
    struct hr_csv_rules *rules = &survey->layout->rules;
    rules->dialect.delimiter = vote->delimiter;
    rules->dialect.skips_spaces = vote->skips_spaces;
    hr_csv_rules_set_moves(rules);
    int rc = hr_csv_sample_index(survey->sample, rules, survey->start, HR_TELLING_ROWS, FIRST_LOOK);
    *rows = (uint32_t)hr_min(survey->sample->grid.row_count, HR_TELLING_ROWS);
    return rc;
}

static bool has_commas_in_numbers(const hr_csv_options *options)
{
    return options->decimal == ',' || options->thousands == ',';
}

static int take_vote(struct hr_csv_survey *survey, uint8_t delimiter, struct vote *vote)
{
    const struct hr_csv_grid *grid = &survey->sample->grid;
    int skip_spaces = survey->options->skip_spaces;
    *vote = (struct vote){.delimiter = delimiter, .skips_spaces = skip_spaces != 0};
    uint32_t rows;
    int rc = index_under(survey, vote, &rows);
    if (rc == 0 && skip_spaces == HR_CSV_GUESS && !has_space_after_each_delimiter(grid, rows)) {
        vote->skips_spaces = false;
        rc = index_under(survey, vote, &rows);
    }
    if (rc == 0) {
        count_votes(grid, rows, vote);
    }
    if (vote->cuts_numbers && vote->width == 2 && has_commas_in_numbers(survey->options)) {
        vote->agreeing = 0;
    }
    return rc;
}

/* With no winner it is one column, and the first candidate still shows up a stray delimiter. */
static int elect(struct hr_csv_survey *survey, struct vote *best)
{
    const hr_csv_options *options = survey->options;
    struct vote first = {0};
    char rival = '\0';
    for (const char *mark = has_commas_in_numbers(options) ? ";\t|, " : ",;\t| "; *mark != '\0';
         mark++) {
        struct vote vote;
        if (*mark == options->quote || *mark == options->comment || *mark == options->escape) {
            continue;
        }
        int rc = take_vote(survey, (uint8_t)*mark, &vote);
        if (rc < 0) {
            return rc;
        }
        first = first.delimiter != 0 ? first : vote;
        bool is_tie = vote.agreeing > 0 && vote.agreeing == best->agreeing;
        if (best->delimiter == 0 || vote.agreeing > best->agreeing ||
            (is_tie && best->cuts_numbers)) {
            *best = vote;
            rival = '\0';
        } else if (is_tie && *mark != ',' && *mark != ' ') {
            rival = *mark;
        }
    }
    if (best->has_weak_titles && first.is_absent) {
        HR_CSV_WARN(survey->layout,
                    "It is read as one column; set delimiter to '%c' to confirm that, or skip_rows "
                    "if it starts with a title.",
                    first.delimiter);
        *best = first;
    } else if (rival != '\0') {
        HR_CSV_WARN(survey->layout,
                    "Its fields are parted at %s, though %s would do as well; set delimiter.",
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
    struct hr_csv_dialect *dialect = &survey->layout->rules.dialect;
    dialect->delimiter = best.delimiter;
    dialect->skips_spaces = best.skips_spaces;
    dialect->width = best.width;
    return rc;
}
