/* Fetches a table's cells for printing, from the host or a GPU. */
#ifndef HEADRACE_CLI_CELLS_H
#define HEADRACE_CLI_CELLS_H

#include <headrace/table.h>

#include "json_output.h"

/* A longer text or list is cut, and then ends with "..." and its whole length. */
struct cell_limits {
    uint64_t bytes;
    uint64_t items;
};

/*
 * Decimals, dates, times, durations and floats that are not finite come as strings, and so do
 * bytes, in hexadecimal. A failure sets `status`.
 */
json_object *cell_to_json(const hr_column *column, uint64_t row, struct cell_limits limits,
                          enum status *status);

#endif
