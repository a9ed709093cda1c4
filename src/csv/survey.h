/*
 * The steps that make a layout, in their order. Each settles what the options have left to be
 * guessed, and fails with the option's name where the sample allows two readings.
 */
#ifndef HR_CSV_SURVEY_H
#define HR_CSV_SURVEY_H

#include "csv/infer.h"
#include "csv/layout.h"
#include "csv/lines.h"
#include "csv/parse/batch.h"

/* Enough to tell a dialect and a header by. */
#define HR_TELLING_ROWS 64

struct hr_csv_survey {
    struct hr_csv_layout *layout;
    const hr_csv_options *options;
    struct hr_csv_sample *sample;
    uint32_t start;     /* what comes before it in the text has been dealt with */
    uint32_t first_row; /* the same in the sample's grid */
    uint64_t sample_bytes;
    bool may_widen;
    bool is_in_doubt; /* it has failed on values that later ones might explain */
};

/* dialect.c: the rules but for the width. It leaves the whole sample indexed. */
int hr_csv_survey_dialect(struct hr_csv_survey *survey);

/* delimiter.c, for that: also the spaces, and a first idea of the width, which is 0 for no rows. */
int hr_csv_survey_delimiter(struct hr_csv_survey *survey, int given);

/* header.c: the titles, the header and the width. `*header` is its row, or HR_CSV_NO_ROW. */
int hr_csv_survey_header(struct hr_csv_survey *survey, uint32_t *header);

/* names.c: the names, and the columns that are wanted, with any types that are given. */
int hr_csv_survey_names(struct hr_csv_survey *survey, uint32_t header);

/* columns.c: the notation, and the other types. */
int hr_csv_survey_types(struct hr_csv_survey *survey);

static inline uint64_t hr_csv_line_of_row(const struct hr_csv_grid *grid, uint32_t row)
{
    return hr_line_at(grid->text, grid->index.rows[row].start);
}

#endif
