/* The arguments of `headrace csv`. */
#ifndef HEADRACE_CLI_CSV_OPTIONS_H
#define HEADRACE_CLI_CSV_OPTIONS_H

#include <headrace/csv.h>

#include "cli.h"

struct csv_request {
    hr_input *inputs;
    size_t input_count;
    const char *device_text;
    uint64_t rows;
    bool json;
    hr_csv_options options;
    /* The options' lists, each with room for all arguments. */
    hr_csv_column *columns;
    hr_csv_column *types;
    const char **names;
    const char **nulls;
};

/* The request must be freed, also after a failure. */
enum status parse_csv_request(int argc, char **argv, struct csv_request *request);
void free_csv_request(struct csv_request *request);

#endif
