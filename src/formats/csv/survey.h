/*
 * The steps that settle one part from its sample, in their order. Where its structure has two
 * readings, each takes the usual one and warns.
 */
#ifndef HR_FORMATS_CSV_SURVEY_H
#define HR_FORMATS_CSV_SURVEY_H

#include "formats/csv/layout.h"
#include "formats/csv/parse/batch.h"

/* Enough to tell a dialect and a header by. */
#define HR_TELLING_ROWS 64

struct hr_csv_survey {
    struct hr_csv_layout *layout;
    struct hr_csv_part *part;
    const hr_csv_options *options;
    struct hr_csv_sample *sample;
    uint64_t sample_bytes;
    uint64_t rows_left; /* of those that are to be read */
    uint32_t start;     /* what comes before it in the text has been dealt with */
    uint32_t first_row; /* the same in the sample's grid */
    bool has_row_names; /* in a first column that the header leaves out */
};

/* dialect.c: the delimiter and the comments. It leaves the whole sample indexed. */
int hr_csv_survey_dialect(struct hr_csv_survey *survey);

/* delimiter.c, for that: also the spaces, and a first idea of the width, which is 0 for no rows. */
int hr_csv_survey_delimiter(struct hr_csv_survey *survey, int given);

/* header.c: the titles, the header and the width. */
int hr_csv_survey_header(struct hr_csv_survey *survey);

/* names.c: the part's columns. */
int hr_csv_survey_names(struct hr_csv_survey *survey);

/* types.c: their traits. */
void hr_csv_survey_values(struct hr_csv_survey *survey);

static inline uint64_t hr_csv_line_of_row(const struct hr_csv_grid *grid, uint32_t row)
{
    return hr_line_at(grid->text, grid->index.rows[row].start);
}

#endif
