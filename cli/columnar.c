/* headrace parquet and headrace orc */
#include <stdlib.h>
#include <string.h>

#include "conditions.h"
#include "tables.h"

#define USAGE(command, timestamps)                                                                 \
    "usage: headrace " command " FILE... [OPTIONS]\n\n"                                            \
    "Reads the files into one table, and prints its schema, its row count, its first rows and "    \
    "the\n"                                                                                        \
    "rate. Each may be a URL, a pattern, a folder, or - for standard input.\n\n"                   \
    "  --device DEVICE              cuda, cuda:N or cpu\n"                                         \
    "  --rows N                     how many rows to print (5)\n"                                  \
    "  --column NAME                read only this column; may be repeated\n"                      \
    "  --columns NAME,NAME          the same for several\n"                                        \
    "  --filter CONDITION           such as 'k >= 5' or 'k not in (1, 2)'; all must hold\n"        \
    "  --or                         starts another group of filters, which may hold instead\n"     \
    "  --timestamp-unit s|ms|us|ns  for " timestamps "\n"                                          \
    "  --partitioning hive|none     whether folders such as year=2024 give columns (hive)\n"       \
    "  --set NAME=VALUE             a setting, such as threads=4\n"                                \
    "  --json                       print the result as JSON\n"

struct columnar_request {
    hr_columnar_options options;
    bool starts_alternative; /* --or came after the latest filter */
    /* The options' lists, each with room for all that the arguments can hold. */
    const char **columns;
    hr_condition *filters;
};

static enum status add_column(const char *name, const char *value, void *place)
{
    (void)name;
    struct columnar_request *request = place;
    request->columns[request->options.column_count++] = value;
    request->options.columns = request->columns;
    return SUCCESS;
}

static enum status add_columns(const char *name, const char *value, void *place)
{
    /* The value is part of argv, which may be written. */
    for (char *rest = (char *)value; rest != NULL;) {
        add_column(name, strsep(&rest, ","), place);
    }
    return SUCCESS;
}

static enum status add_filter(const char *name, const char *value, void *place)
{
    (void)name;
    struct columnar_request *request = place;
    hr_condition *added = &request->filters[request->options.filter_count++];
    if (added > request->filters) {
        added->alternative = added[-1].alternative + request->starts_alternative;
    }
    request->starts_alternative = false;
    request->options.filters = request->filters;
    return parse_condition(value, added);
}

static enum status parse_partitioning(const char *name, const char *value, void *place)
{
    bool is_hive = strcmp(value, "hive") == 0;
    if (!is_hive && strcmp(value, "none") != 0) {
        complain("%s takes hive or none, not '%s'", name, value);
        return BAD_USAGE;
    }
    *(uint64_t *)place = is_hive ? 0 : HR_COLUMNAR_NO_PARTITIONS;
    return SUCCESS;
}

static enum status parse_and_show(int argc, char **argv, const char *usage,
                                  struct table_request *table, struct columnar_request *request)
{
    const struct command_option options[] = {
        {"--device", parse_text, (void *)&table->device_text},
        {"--rows", parse_count, &table->rows},
        {"--column", add_column, request},
        {"--columns", add_columns, request},
        {"--filter", add_filter, request},
        {"--or", NULL, &request->starts_alternative},
        {"--timestamp-unit", parse_text, (void *)&request->options.timestamp_unit},
        {"--partitioning", parse_partitioning, &request->options.flags},
        {"--set", parse_setting, NULL},
        {"--json", NULL, &table->json},
        {0},
    };
    enum status status = parse_options(argc, argv, usage, options);
    table->options = &request->options;
    return status == SUCCESS ? show_table(argc, argv, table) : status;
}

static enum status run(int argc, char **argv, const char *usage, struct table_request table)
{
    size_t characters = 1;
    for (int i = 0; i < argc; i++) {
        characters += strlen(argv[i]) + 1;
    }
    struct columnar_request request = {.options = HR_COLUMNAR_OPTIONS_INIT,
                                       .columns = (const char **)calloc(characters, sizeof(char *)),
                                       .filters = calloc((size_t)argc, sizeof(hr_condition))};
    enum status status = FAILURE;
    if (request.columns != NULL && request.filters != NULL) {
        status = parse_and_show(argc, argv, usage, &table, &request);
    } else {
        complain("out of memory");
    }
    for (size_t i = 0; i < request.options.filter_count; i++) {
        free_condition(&request.filters[i]);
    }
    free(request.filters);
    free((void *)request.columns);
    return status;
}

static int read_parquet(const hr_input *inputs, size_t count, int device, const void *options,
                        hr_table **table, hr_report *report)
{
    return hr_read_parquet(inputs, count, device, options, NULL, table, report);
}

static int read_orc(const hr_input *inputs, size_t count, int device, const void *options,
                    hr_table **table, hr_report *report)
{
    return hr_read_orc(inputs, count, device, options, NULL, table, report);
}

enum status run_parquet(int argc, char **argv)
{
    return run(argc, argv, USAGE("parquet", "INT96 columns"),
               (struct table_request){.rows = DEFAULT_ROWS, .read = read_parquet});
}

enum status run_orc(int argc, char **argv)
{
    return run(argc, argv, USAGE("orc", "all timestamps"),
               (struct table_request){.rows = DEFAULT_ROWS, .read = read_orc});
}
