#include "tables.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cells.h"

static const struct cell_limits for_people = {.bytes = 1000, .items = 20};
static const struct cell_limits for_programs = {.bytes = 64 * MIB, .items = 1 << 20};

static json_object *sentences_to_json(const char *sentences)
{
    json_object *json = new_array();
    for (const char *at = sentences, *end; (end = strchr(at, '\n')) != NULL; at = end + 1) {
        append(json, new_string_of_size(at, (size_t)(end - at)));
    }
    return json;
}

static enum status print_as_json(const struct table_request *request, const char *path,
                                 const hr_table *table, const hr_report *report)
{
    json_object *json = new_object();
    put(json, "path", new_string(shown_path(path)));
    put(json, "device", new_string(format_device(hr_table_device(table)).chars));
    put(json, "num_rows", new_count(hr_table_row_count(table)));
    json_object *columns = put(json, "columns", new_array());
    for (size_t i = 0; i < hr_table_column_count(table); i++) {
        const hr_column *column = hr_table_column(table, i);
        json_object *entry = append(columns, new_object());
        put(entry, "name", new_string(column->name));
        put(entry, "type", new_string(column->type));
        put(entry, "null_count", new_count(column->null_count));
    }
    json_object *rows = put(json, "rows", new_array());
    enum status status = SUCCESS;
    for (uint64_t row = 0; status == SUCCESS && row < request->rows; row++) {
        json_object *cells = append(rows, new_array());
        for (size_t i = 0; status == SUCCESS && i < hr_table_column_count(table); i++) {
            append(cells, cell_to_json(hr_table_column(table, i), row, for_programs, &status));
        }
    }
    put(json, "notes", sentences_to_json(hr_table_notes(table)));
    put(json, "warnings", sentences_to_json(hr_table_warnings(table)));
    put_report(json, report);
    print_json(json, "\n");
    return status;
}

static void print_sentences(const char *label, const char *sentences)
{
    for (const char *at = sentences, *end; (end = strchr(at, '\n')) != NULL; at = end + 1) {
        printf("%-10s%.*s\n", label, (int)(end - at), at);
    }
}

/* A type has the file's text in it, as the names of fields and zones. */
static void print_type(const char *type)
{
    const char *at = type;
    while (*at >= ' ' && *at <= '~') {
        at++;
    }
    if (*at == '\0') {
        fputs(type, stdout);
    } else {
        print_json(new_string(type), "");
    }
}

static enum status print_text(const struct table_request *request, const hr_table *table,
                              const hr_report *report)
{
    printf("table     %" PRIu64 " rows of %zu columns on %s (%s)\n", hr_table_row_count(table),
           hr_table_column_count(table), format_device(hr_table_device(table)).chars,
           describe_device(hr_table_device(table)).chars);
    for (size_t i = 0; i < hr_table_column_count(table); i++) {
        const hr_column *column = hr_table_column(table, i);
        fputs("column    ", stdout);
        print_json(new_string(column->name), ": ");
        print_type(column->type);
        if (column->null_count > 0) {
            printf(", %" PRIu64 " null", column->null_count);
        }
        putchar('\n');
    }
    enum status status = SUCCESS;
    for (uint64_t row = 0; status == SUCCESS && row < request->rows; row++) {
        fputs("row       [", stdout);
        for (size_t i = 0; status == SUCCESS && i < hr_table_column_count(table); i++) {
            fputs(i > 0 ? ", " : "", stdout);
            print_json(cell_to_json(hr_table_column(table, i), row, for_people, &status), "");
        }
        puts("]");
    }
    print_sentences("note", hr_table_notes(table));
    print_sentences("warning", hr_table_warnings(table));
    printf("rate      %.2f GB/s: %s in %s\n", gigabytes_per(report->nbytes, report->seconds),
           format_size(report->nbytes).chars, format_duration(report->seconds).chars);
    print_routes_and_reasons(report->routes, report->reasons, report->reason_count);
    return status;
}

/* An allocation makes CUDA's context, which takes longer than most files and is not the reading. */
static enum status start_device(const char *text, int *device)
{
    hr_buffer *buffer;
    if (hr_device_parse(text, device) < 0 || hr_buffer_alloc(*device, 1, &buffer) < 0) {
        return library_failure("--device");
    }
    hr_buffer_free(buffer);
    return SUCCESS;
}

static enum status read_and_print(const hr_input *inputs, size_t count,
                                  struct table_request *request)
{
    int device;
    enum status status = start_device(request->device_text, &device);
    if (status != SUCCESS) {
        return status;
    }
    hr_table *table;
    hr_report report = HR_REPORT_INIT;
    if (request->read(inputs, count, device, request->options, &table, &report) < 0) {
        return library_failure(NULL);
    }
    request->rows = smaller(request->rows, hr_table_row_count(table));
    status = request->json ? print_as_json(request, inputs[0].path, table, &report)
                           : print_text(request, table, &report);
    hr_table_free(table);
    return status;
}

enum status show_table(int argc, char **argv, struct table_request *request)
{
    if (optind >= argc) {
        complain("%s takes a file; see `headrace %s --help`", argv[0], argv[0]);
        return BAD_USAGE;
    }
    size_t count = (size_t)(argc - optind);
    hr_input *inputs = calloc(count, sizeof *inputs);
    if (inputs == NULL) {
        complain("out of memory");
        return FAILURE;
    }
    for (size_t i = 0; i < count; i++) {
        inputs[i] = (hr_input)HR_INPUT_INIT;
        inputs[i].path = argv[optind + i];
    }
    enum status status = read_and_print(inputs, count, request);
    free(inputs);
    return status;
}
