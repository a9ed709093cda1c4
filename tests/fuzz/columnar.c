#include "columnar.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_BATCHES 16

static void require(bool condition, const char *what)
{
    if (!condition) {
        fprintf(stderr, "%s; the last error was: %s\n", what, hr_last_error()->message);
        abort();
    }
}

static bool has_worked(int rc)
{
    require(rc >= 0 || hr_last_error()->kind == HR_ERROR_FORMAT, "the fault is not the file's");
    return rc >= 0;
}

/* Gives UINT64_MAX unless it reaches the end. */
static uint64_t count_rows(hr_scan *scan)
{
    uint64_t rows = 0;
    for (int i = 0; i < MAX_BATCHES; i++) {
        hr_table *table;
        int rc = hr_scan_next(scan, NULL, &table, NULL);
        if (!has_worked(rc) || rc == HR_END) {
            return rc == HR_END ? rows : UINT64_MAX;
        }
        rows += hr_table_row_count(table);
        hr_table_free(table);
    }
    return UINT64_MAX;
}

static void filter(const hr_input *input, const char *column, uint64_t rows)
{
    hr_condition condition = {column, HR_GREATER, .values = &(hr_literal){.text = "2"},
                              .value_count = 1};
    hr_columnar_options options = {sizeof options, .filters = &condition, .filter_count = 1};
    hr_table *table;
    int rc = fuzz_format.read(input, 1, HR_DEVICE_HOST, &options, NULL, &table, NULL);
    if (rc == 0) {
        require(hr_table_row_count(table) <= rows, "a filter has added rows");
        hr_table_free(table);
    } else if (hr_last_error()->kind != HR_ERROR_ARGUMENT) { /* it may not suit the column */
        has_worked(rc);
    }
}

/* It scans in small batches. A file that turns out small is also read whole, and filtered. */
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    hr_input file = HR_INPUT_INIT;
    file.data = input;
    file.length = size;
    hr_columnar_options options = {sizeof options, .batch_bytes = 32};
    hr_scan *scan;
    if (size == 0 ||
        !has_worked(fuzz_format.scan(&file, 1, HR_DEVICE_HOST, &options, NULL, &scan))) {
        return 0;
    }
    uint64_t rows = count_rows(scan);
    hr_scan_close(scan);
    hr_table *table;
    if (rows != UINT64_MAX &&
        has_worked(fuzz_format.read(&file, 1, HR_DEVICE_HOST, NULL, NULL, &table, NULL))) {
        require(hr_table_row_count(table) == rows, "a scan and a read differ in their rows");
        if (hr_table_column_count(table) > 0) {
            filter(&file, hr_table_column(table, 0)->name, rows);
        }
        hr_table_free(table);
    }
    return 0;
}
