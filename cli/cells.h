/* Fetches a table's cells for printing, from the host or a GPU. */
#ifndef HEADRACE_CLI_CELLS_H
#define HEADRACE_CLI_CELLS_H

#include <headrace/table.h>

#include "json_output.h"

/*
 * Decimals, dates, times, durations and floats that are not finite come as strings, and so do
 * bytes, in hexadecimal. A failure sets `status`.
 */
json_object *cell_to_json(const hr_column *column, uint64_t row, enum status *status);

#endif
