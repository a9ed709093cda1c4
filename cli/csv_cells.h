/* Prints a table's first rows, from the host or a GPU. */
#ifndef HEADRACE_CLI_CSV_CELLS_H
#define HEADRACE_CLI_CSV_CELLS_H

#include <headrace/table.h>

#include "cli.h"

/* As a JSON array. Decimals, dates, times and floats that are not finite come as strings. */
enum status print_json_row(const hr_table *table, uint64_t row);

#endif
