/*
 * Settles a file's decimal mark and its order of day and month, from the first values that show
 * them. Until then numbers are read with a point, and dates such as 01/02/2024 not at all.
 */
#ifndef HR_CSV_NOTATION_H
#define HR_CSV_NOTATION_H

#include "csv/infer.h"
#include "csv/layout.h"

/* A column whose values can be read in two ways. */
struct hr_csv_doubt {
    bool exists;
    uint32_t position;
    struct hr_csv_field example;
};

/* Zero at first. */
struct hr_csv_evidence {
    bool has_points;
    bool has_commas;
    bool has_day_first;
    bool has_month_first;
    struct hr_csv_doubt decimal;
    struct hr_csv_doubt order;
};

void hr_csv_notation_start(struct hr_csv_layout *layout, const hr_csv_options *options);

bool hr_csv_notation_is_open(const struct hr_csv_layout *layout, struct hr_csv_type type);

/* Adds a column's evidence. `type` is the one that it has so far; text raises no doubts. */
void hr_csv_notation_weigh(const struct hr_csv_layout *layout, uint32_t position,
                           struct hr_csv_type type, struct hr_csv_fields fields,
                           struct hr_csv_evidence *evidence);

/* Returns 1 if the parsers' notation has changed. Fails if a doubt remains. */
int hr_csv_notation_settle(struct hr_csv_layout *layout, const struct hr_csv_evidence *evidence);

#endif
