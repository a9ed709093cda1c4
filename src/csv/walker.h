/* Runs the machine on the host, a block at a time where the text is regular. */
#ifndef HR_CSV_WALKER_H
#define HR_CSV_WALKER_H

#include "csv/parse/grid.h"

/* Both go on from `*walk`. The first returns whether that text is ASCII, or may err towards no. */
bool hr_csv_count_text(const struct hr_csv_grid *grid, uint32_t start, uint32_t end,
                       struct hr_csv_walk *walk);
void hr_csv_index_text(const struct hr_csv_grid *grid, uint32_t start, uint32_t end,
                       struct hr_csv_walk *walk);

/* The bytes of an index for what was counted, and its layout in that memory. */
size_t hr_csv_index_size(struct hr_csv_walk walk);
struct hr_csv_index hr_csv_index_in(void *memory, struct hr_csv_walk walk);

#endif
