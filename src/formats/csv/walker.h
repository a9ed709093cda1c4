/* Runs the machine on the host, a block at a time where the text is regular. */
#ifndef HR_FORMATS_CSV_WALKER_H
#define HR_FORMATS_CSV_WALKER_H

#include "formats/csv/parse/grid.h"

/* What the bytes of one block do, with a bit for each. */
struct hr_csv_events {
    uint64_t row_starts;
    uint64_t row_ends;
    uint64_t field_ends;
};

size_t hr_csv_events_size(size_t text_size);

/*
 * Goes on from `*walk`, and fills `events` unless that is NULL. Returns whether the text is ASCII,
 * or may err towards no.
 */
bool hr_csv_count_text(const struct hr_csv_grid *grid, uint32_t start, uint32_t end,
                       struct hr_csv_walk *walk, struct hr_csv_events *events);

/* Indexes the same text from its events. `before` is the walk up to `start`. */
void hr_csv_index_events(struct hr_csv_index index, uint32_t start, uint32_t end,
                         struct hr_csv_walk before, const struct hr_csv_events *events);

/* The bytes of an index for what was counted, and its layout in that memory. */
size_t hr_csv_index_size(struct hr_csv_walk walk);
struct hr_csv_index hr_csv_index_in(void *memory, struct hr_csv_walk walk);

#endif
