/* headrace csv */
#include <stdlib.h>
#include <string.h>

#include <headrace/csv.h>

#include "tables.h"

struct csv_request {
    struct table_request table;
    hr_csv_options options;
    /* The options' lists, each with room for all arguments. */
    hr_csv_column *columns;
    hr_csv_column *types;
    const char **names;
    const char **nulls;
};

static const char usage[] =
    "usage: headrace csv FILE... [OPTIONS]\n\n"
    "Reads the files into one table, and prints its schema, its row count, its first rows and the\n"
    "rate. Each may be compressed, or be a URL, a pattern, a folder, or - for standard input.\n"
    "What is not given is found from the files.\n\n"
    "  --device DEVICE              cuda, cuda:N or cpu\n"
    "  --rows N                     how many rows to print (5)\n"
    "  --column NAME                read only this column; may be repeated\n"
    "  --dtypes [NAME=]TYPE         a column's type, or that of all others; may be repeated\n"
    "  --names NAME                 the next column's name, in place of the header's\n"
    "  --null-values TEXT           a spelling of null, in place of the usual; may be repeated\n"
    "  --delimiter CHARACTER        also the word tab\n"
    "  --quote CHARACTER|none\n"
    "  --escape CHARACTER\n"
    "  --comment CHARACTER|none\n"
    "  --decimal CHARACTER\n"
    "  --thousands CHARACTER|none\n"
    "  --header yes|no\n"
    "  --trailing-separator yes|no\n"
    "  --skip-spaces yes|no\n"
    "  --keep-blank-lines yes|no    as nulls, in a file of one column\n"
    "  --day-first yes|no\n"
    "  --skip-rows N                lines above the header\n"
    "  --skip-footer N              lines at the end of each file\n"
    "  --nrows N                    the most rows to read\n"
    "  --pad-short-rows             fill rows that have too few fields with nulls\n"
    "  --encoding NAME\n"
    "  --sample-bytes SIZE          how much of each file the guesses look at\n"
    "  --batch-bytes SIZE           how much text is parsed at a time\n"
    "  --set NAME=VALUE             a setting, such as threads=4\n"
    "  --json                       print the result as JSON\n";

static enum status parse_character(const char *name, const char *value, void *place)
{
    int *character = place;
    if (strcmp(value, "tab") == 0 || strcmp(value, "\\t") == 0) {
        *character = '\t';
    } else if (strcmp(value, "none") == 0 || strlen(value) == 1) {
        *character = value[1] == '\0' ? (unsigned char)*value : 0;
    } else {
        complain("%s takes one ASCII character, not '%s'", name, value);
        return BAD_USAGE;
    }
    return SUCCESS;
}

static enum status parse_choice(const char *name, const char *value, void *place)
{
    int *choice = place;
    *choice = strcmp(value, "yes") == 0;
    if (*choice == 0 && strcmp(value, "no") != 0) {
        complain("%s takes yes or no, not '%s'", name, value);
        return BAD_USAGE;
    }
    return SUCCESS;
}

static enum status parse_quote(const char *name, const char *value, void *place)
{
    hr_csv_options *csv = place;
    csv->flags |= HR_CSV_TRUST_QUOTES;
    return parse_character(name, value, &csv->quote);
}

static enum status parse_thousands(const char *name, const char *value, void *place)
{
    int *thousands = place;
    enum status status = parse_character(name, value, thousands);
    *thousands = *thousands != 0 ? *thousands : HR_CSV_NO_THOUSANDS;
    return status;
}

static enum status parse_nrows(const char *name, const char *value, void *place)
{
    hr_csv_options *csv = place;
    csv->flags |= HR_CSV_LIMIT_ROWS;
    return parse_count(name, value, &csv->nrows);
}

/* A name may have an equals sign in it. A type has one only within brackets. */
static enum status add_type(const char *name, const char *value, void *place)
{
    (void)name;
    struct csv_request *request = place;
    char *equals = strrchr(value, '=');
    if (equals != NULL && strcmp(equals, "=UTC]") == 0) {
        equals = memrchr(value, '=', (size_t)(equals - value));
    }
    if (equals == NULL) {
        request->options.default_type = value;
        return SUCCESS;
    }
    *equals = '\0'; /* the value is part of argv, which may be written */
    request->types[request->options.type_count++] =
        (hr_csv_column){.name = value, .type = equals + 1};
    request->options.types = request->types;
    return SUCCESS;
}

static enum status add_column(const char *name, const char *value, void *place)
{
    (void)name;
    struct csv_request *request = place;
    request->columns[request->options.column_count++].name = value;
    request->options.columns = request->columns;
    return SUCCESS;
}

static enum status add_name(const char *name, const char *value, void *place)
{
    (void)name;
    struct csv_request *request = place;
    request->names[request->options.name_count++] = value;
    request->options.names = request->names;
    return SUCCESS;
}

static enum status add_null(const char *name, const char *value, void *place)
{
    (void)name;
    struct csv_request *request = place;
    request->nulls[request->options.null_value_count++] = value;
    request->options.null_values = request->nulls;
    return SUCCESS;
}

static enum status parse_csv_options(int argc, char **argv, struct csv_request *request)
{
    hr_csv_options *csv = &request->options;
    uint64_t footer_lines = 0;
    bool pads_rows = false;
    const struct command_option options[] = {
        {"--device", parse_text, (void *)&request->table.device_text},
        {"--rows", parse_count, &request->table.rows},
        {"--column", add_column, request},
        {"--dtypes", add_type, request},
        {"--names", add_name, request},
        {"--null-values", add_null, request},
        {"--delimiter", parse_character, &csv->delimiter},
        {"--quote", parse_quote, csv},
        {"--escape", parse_character, &csv->escape},
        {"--comment", parse_character, &csv->comment},
        {"--decimal", parse_character, &csv->decimal},
        {"--thousands", parse_thousands, &csv->thousands},
        {"--header", parse_choice, &csv->header},
        {"--trailing-separator", parse_choice, &csv->trailing_separator},
        {"--skip-spaces", parse_choice, &csv->skip_spaces},
        {"--keep-blank-lines", parse_choice, &csv->keep_blank_lines},
        {"--day-first", parse_choice, &csv->day_first},
        {"--skip-rows", parse_count, &csv->skip_rows},
        {"--skip-footer", parse_count, &footer_lines},
        {"--nrows", parse_nrows, csv},
        {"--sample-bytes", parse_size, &csv->sample_bytes},
        {"--pad-short-rows", NULL, &pads_rows},
        {"--encoding", parse_text, (void *)&csv->encoding},
        {"--batch-bytes", parse_size, &csv->batch_bytes},
        {"--set", parse_setting, NULL},
        {"--json", NULL, &request->table.json},
        {0},
    };
    enum status status = parse_options(argc, argv, usage, options);
    csv->skip_footer = (uint32_t)smaller(footer_lines, UINT32_MAX);
    csv->flags |= pads_rows ? HR_CSV_PAD_SHORT_ROWS : 0;
    return status;
}

static int read_csv(const hr_input *inputs, size_t count, int device, const void *options,
                    hr_table **table, hr_report *report)
{
    return hr_read_csv_inputs(inputs, count, device, options, NULL, table, report);
}

enum status run_csv(int argc, char **argv)
{
    struct csv_request request = {
        .table = {.rows = DEFAULT_ROWS, .read = read_csv, .options = &request.options},
        .options = HR_CSV_OPTIONS_INIT,
        .columns = calloc((size_t)argc, sizeof *request.columns),
        .types = calloc((size_t)argc, sizeof *request.types),
        .names = (const char **)calloc((size_t)argc, sizeof(char *)),
        .nulls = (const char **)calloc((size_t)argc, sizeof(char *))};
    enum status status = FAILURE;
    if (request.columns != NULL && request.types != NULL && request.names != NULL &&
        request.nulls != NULL) {
        status = parse_csv_options(argc, argv, &request);
    } else {
        complain("out of memory");
    }
    if (status == SUCCESS) {
        status = show_table(argc, argv, &request.table);
    }
    free(request.columns);
    free(request.types);
    free((void *)request.names);
    free((void *)request.nulls);
    return status;
}
