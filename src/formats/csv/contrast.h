/* Tells names from values, by how a row of the sample stands to the columns below it. */
#ifndef HR_FORMATS_CSV_CONTRAST_H
#define HR_FORMATS_CSV_CONTRAST_H

#include "formats/csv/parse/grid.h"

struct hr_csv_role {
    bool is_header;
    bool is_sure;
    bool has_signs;  /* some column is no mere text */
    bool stands_out; /* as a header, in several columns and above several rows */
};

struct hr_csv_role hr_csv_role_of(const struct hr_csv_grid *grid, uint32_t row);

/* One of HR_SORTS, or 0 for a null. */
uint32_t hr_csv_sort_at(const struct hr_csv_grid *grid, uint32_t row, uint32_t position);

/* Its fields up to the last that is filled. */
uint32_t hr_csv_filled_width(const struct hr_csv_grid *grid, uint32_t row);

/* How many of the first rows have the form of titles: one filled field, above a row with more. */
uint32_t hr_csv_count_titles(const struct hr_csv_grid *grid);

/* Whether the rows above `header`, which has the form of one, can be nothing but titles. */
bool hr_csv_titles_are_sure(const struct hr_csv_grid *grid, uint32_t header);

/* Whether the row is the header's width, and a label in front, as R writes the names of rows. */
bool hr_csv_has_row_name(const struct hr_csv_grid *grid, uint32_t header, uint32_t row);

#endif
