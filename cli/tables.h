/* What the commands that read a table share. */
#ifndef HEADRACE_CLI_TABLES_H
#define HEADRACE_CLI_TABLES_H

#include <headrace/input.h>
#include <headrace/table.h>

#include "options.h"

struct table_request {
    const char *device_text;
    uint64_t rows; /* to print */
    bool json;
    int (*read)(const hr_input *inputs, size_t count, int device, const void *options,
                hr_table **table, hr_report *report);
    const void *options; /* the format's */
};

#define DEFAULT_ROWS 5

/* Reads the files from argv[optind] on, and prints their schema, their first rows and the rate. */
enum status show_table(int argc, char **argv, struct table_request *request);

#endif
