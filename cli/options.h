/* Parses a command's options from a table. */
#ifndef HEADRACE_CLI_OPTIONS_H
#define HEADRACE_CLI_OPTIONS_H

#include <getopt.h>

#include "cli.h"

/* Stores an option's value at `place`. The name is the option's, with its dashes. */
typedef enum status option_parser(const char *name, const char *value, void *place);

struct command_option {
    const char *name;
    option_parser *parse; /* NULL for an option without a value, which sets a bool */
    void *place;
};

option_parser parse_text;    /* to a `const char *` */
option_parser parse_size;    /* to a uint64_t */
option_parser parse_count;   /* to a uint64_t */
option_parser parse_setting; /* applies NAME=VALUE, and needs no place */

/*
 * The table ends with {0}. Leaves the other arguments from argv[optind] on. For --help it prints
 * `usage` and returns HELP_SHOWN.
 */
enum status parse_options(int argc, char **argv, const char *usage,
                          const struct command_option *table);

/* Explains what getopt_long returned as `result`, given ":" at the start of its short options. */
enum status bad_option(int result, char **argv);

#endif
