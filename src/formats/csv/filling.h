/* Adds batches to a table whose final size is known only at the end. */
#ifndef HR_FORMATS_CSV_FILLING_H
#define HR_FORMATS_CSV_FILLING_H

#include "formats/csv/engine.h"
#include "formats/csv/layout.h"

/* Zero at first, but for the first two. */
struct hr_csv_filling {
    const struct hr_csv_layout *layout;
    struct hr_csv_engine *engine;
    hr_table *table;
    struct hr_csv_output *outputs;
    double least_growth; /* what the rest of the current input alone foretells; 0 for nothing */
    unsigned regrowths;
    uint64_t budget; /* of host memory; 0 until the table is large */
};

/*
 * Converts the engine's batch, to follow the table's rows, and leaves the results in the outputs.
 * `share` is how much of the table's text there has been with this batch, up to 1.
 */
int hr_csv_filling_convert(struct hr_csv_filling *filling, double share);

#define HR_CSV_CONVERT_AGAIN 1

/* Makes that batch, which had no misfit, part of the table, unless a column needs wider offsets. */
int hr_csv_filling_keep(struct hr_csv_filling *filling, double share);

/* Forgets the table. The next takes its types from the layout again. */
void hr_csv_filling_discard(struct hr_csv_filling *filling);

/* Waits for the table and hands it over. It may then fill another. */
int hr_csv_filling_finish(struct hr_csv_filling *filling, hr_table **table);

/* A table of the layout's columns and notes, on the host and with no rows. */
int hr_csv_empty_table(const struct hr_csv_layout *layout, hr_table **table);

#endif
