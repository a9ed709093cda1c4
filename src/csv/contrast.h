/* Tells names from values, by how a row of the sample stands to the columns below it. */
#ifndef HR_CSV_CONTRAST_H
#define HR_CSV_CONTRAST_H

#include "csv/parse/grid.h"

enum hr_csv_role {
    HR_NO_SIGN, /* as where all is text */
    HR_NAMES,
    HR_VALUES,
    HR_EITHER /* it has signs of both, such as years above numbers */
};

/* `*unlike`, unless it is NULL, gets how many fields do not suit their columns, if none does. */
enum hr_csv_role hr_csv_role_of(const struct hr_csv_grid *grid, uint32_t row, uint32_t *unlike);

/* Its fields up to the last that is filled. */
uint32_t hr_csv_filled_width(const struct hr_csv_grid *grid, uint32_t row);

/* How many of the first rows have the form of titles: one filled field, above a row with more. */
uint32_t hr_csv_count_titles(const struct hr_csv_grid *grid);

/* For a row that is not the first. A gap is a blank line, or a row with nothing in it. */
bool hr_csv_follows_blank_line(const struct hr_csv_grid *grid, uint32_t row);
bool hr_csv_follows_gap(const struct hr_csv_grid *grid, uint32_t row);

#endif
