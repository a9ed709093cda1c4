#include "csv_options.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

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

static enum status parse_character(const char *option, int *character)
{
    if (strcmp(optarg, "tab") == 0 || strcmp(optarg, "\\t") == 0) {
        *character = '\t';
    } else if (strcmp(optarg, "none") == 0 || strlen(optarg) == 1) {
        *character = optarg[1] == '\0' ? (unsigned char)*optarg : 0;
    } else {
        complain("--%s takes one ASCII character, not '%s'", option, optarg);
        return BAD_USAGE;
    }
    return SUCCESS;
}

static enum status parse_choice(const char *option, int *choice)
{
    *choice = strcmp(optarg, "yes") == 0;
    if (*choice == 0 && strcmp(optarg, "no") != 0) {
        complain("--%s takes yes or no, not '%s'", option, optarg);
        return BAD_USAGE;
    }
    return SUCCESS;
}

static enum status parse_count(const char *option, uint64_t *count)
{
    size_t digits = strspn(optarg, "0123456789");
    if (digits == 0 || digits > 18 || optarg[digits] != '\0') {
        complain("--%s takes a whole number, not '%s'", option, optarg);
        return BAD_USAGE;
    }
    *count = strtoull(optarg, NULL, 10);
    return SUCCESS;
}

/* A name may have an equals sign in it. A type has one only within brackets. */
static void add_type(struct csv_request *request)
{
    char *equals = strrchr(optarg, '=');
    if (equals != NULL && strcmp(equals, "=UTC]") == 0) {
        equals = memrchr(optarg, '=', (size_t)(equals - optarg));
    }
    if (equals == NULL) {
        request->options.default_type = optarg;
        return;
    }
    *equals = '\0';
    request->types[request->options.type_count++] =
        (hr_csv_column){.name = optarg, .type = equals + 1};
    request->options.types = request->types;
}

static enum status parse_dialect(int letter, const char *name, char **argv, hr_csv_options *options)
{
    switch (letter) {
    case 'D':
        return parse_character(name, &options->delimiter);
    case 'E':
        return parse_character(name, &options->escape);
    case 'f': {
        uint64_t lines = 0;
        enum status status = parse_count(name, &lines);
        options->skip_footer = (uint32_t)smaller(lines, UINT32_MAX);
        return status;
    }
    case 'q':
        options->flags |= HR_CSV_TRUST_QUOTES;
        return parse_character(name, &options->quote);
    case 'C':
        return parse_character(name, &options->comment);
    case '.':
        return parse_character(name, &options->decimal);
    case 'T': {
        enum status status = parse_character(name, &options->thousands);
        options->thousands = options->thousands != 0 ? options->thousands : HR_CSV_NO_THOUSANDS;
        return status;
    }
    case 'H':
        return parse_choice(name, &options->header);
    case 'L':
        return parse_choice(name, &options->trailing_separator);
    case 'W':
        return parse_choice(name, &options->skip_spaces);
    case 'B':
        return parse_choice(name, &options->keep_blank_lines);
    case 'F':
        return parse_choice(name, &options->day_first);
    case 'k':
        return parse_count(name, (uint64_t *)&options->skip_rows);
    case 'p':
        options->flags |= HR_CSV_PAD_SHORT_ROWS;
        return SUCCESS;
    case 'e':
        options->encoding = optarg;
        return SUCCESS;
    default:
        return bad_option(letter, argv);
    }
}

static enum status parse_option(int letter, const char *name, char **argv,
                                struct csv_request *request)
{
    hr_csv_options *options = &request->options;
    switch (letter) {
    case 'd':
        request->device_text = optarg;
        return SUCCESS;
    case 'r':
        return parse_count(name, &request->rows);
    case 'c':
        request->columns[options->column_count++].name = optarg;
        options->columns = request->columns;
        return SUCCESS;
    case 't':
        add_type(request);
        return SUCCESS;
    case 'n':
        request->names[options->name_count++] = optarg;
        options->names = request->names;
        return SUCCESS;
    case 'N':
        request->nulls[options->null_value_count++] = optarg;
        options->null_values = request->nulls;
        return SUCCESS;
    case 'R':
        options->flags |= HR_CSV_LIMIT_ROWS;
        return parse_count(name, &options->nrows);
    case 's':
        return parse_size_option("--sample-bytes", optarg, &options->sample_bytes);
    case 'b':
        return parse_size_option("--batch-bytes", optarg, &options->batch_bytes);
    case 'S':
        return apply_setting_option(optarg);
    case 'j':
        request->json = true;
        return SUCCESS;
    default:
        return parse_dialect(letter, name, argv, options);
    }
}

enum status parse_csv_request(int argc, char **argv, struct csv_request *request)
{
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'},
        {"rows", required_argument, NULL, 'r'},
        {"column", required_argument, NULL, 'c'},
        {"dtypes", required_argument, NULL, 't'},
        {"names", required_argument, NULL, 'n'},
        {"null-values", required_argument, NULL, 'N'},
        {"delimiter", required_argument, NULL, 'D'},
        {"quote", required_argument, NULL, 'q'},
        {"escape", required_argument, NULL, 'E'},
        {"comment", required_argument, NULL, 'C'},
        {"decimal", required_argument, NULL, '.'},
        {"thousands", required_argument, NULL, 'T'},
        {"header", required_argument, NULL, 'H'},
        {"trailing-separator", required_argument, NULL, 'L'},
        {"skip-spaces", required_argument, NULL, 'W'},
        {"keep-blank-lines", required_argument, NULL, 'B'},
        {"day-first", required_argument, NULL, 'F'},
        {"skip-rows", required_argument, NULL, 'k'},
        {"skip-footer", required_argument, NULL, 'f'},
        {"nrows", required_argument, NULL, 'R'},
        {"sample-bytes", required_argument, NULL, 's'},
        {"pad-short-rows", no_argument, NULL, 'p'},
        {"encoding", required_argument, NULL, 'e'},
        {"batch-bytes", required_argument, NULL, 'b'},
        {"set", required_argument, NULL, 'S'},
        {"json", no_argument, NULL, 'j'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    *request = (struct csv_request){.rows = 5,
                                    .options = HR_CSV_OPTIONS_INIT,
                                    .inputs = calloc((size_t)argc, sizeof *request->inputs),
                                    .columns = calloc((size_t)argc, sizeof *request->columns),
                                    .types = calloc((size_t)argc, sizeof *request->types),
                                    .names = (const char **)calloc((size_t)argc, sizeof(char *)),
                                    .nulls = (const char **)calloc((size_t)argc, sizeof(char *))};
    if (request->inputs == NULL || request->columns == NULL || request->types == NULL ||
        request->names == NULL || request->nulls == NULL) {
        complain("out of memory");
        return FAILURE;
    }
    for (int letter, index = 0; (letter = getopt_long(argc, argv, ":h", options, &index)) != -1;) {
        if (letter == 'h') {
            fputs(usage, stdout);
            return SUCCESS;
        }
        enum status status = parse_option(letter, options[index].name, argv, request);
        if (status != SUCCESS) {
            return status;
        }
    }
    if (optind == argc) {
        complain("csv takes a file; see `headrace csv --help`");
        return BAD_USAGE;
    }
    for (int i = optind; i < argc; i++) {
        request->inputs[request->input_count] = (hr_input)HR_INPUT_INIT;
        request->inputs[request->input_count++].path = argv[i];
    }
    return SUCCESS;
}

void free_csv_request(struct csv_request *request)
{
    free(request->inputs);
    free(request->columns);
    free(request->types);
    free((void *)request->names);
    free((void *)request->nulls);
}
