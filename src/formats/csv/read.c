/* Reads all inputs into one table. */
#include <stdlib.h>

#include "base/error.h"
#include "formats/csv/reader.h"
#include "formats/csv/types.h"

static int read_once(struct hr_csv_reader *reader, bool *is_spoiled)
{
    int rc;
    while ((rc = hr_csv_reader_next(reader)) == 0) {
        reader->filling.least_growth = *is_spoiled ? 0 : hr_csv_reader_rest_of_part(reader);
        rc = hr_csv_reader_convert(reader, hr_csv_reader_share(reader), is_spoiled);
        if (rc < 0) {
            return rc;
        }
    }
    return rc < 0 ? rc : 0;
}

/* A pass that is spoiled goes on to the end, so the next knows every type. */
static int read_all(struct hr_csv_reader *reader, hr_table **table)
{
    bool is_spoiled = false;
    int rc = read_once(reader, &is_spoiled);
    if (rc == 0 && is_spoiled) {
        is_spoiled = false;
        hr_csv_reader_rewind(reader);
        rc = read_once(reader, &is_spoiled);
    }
    if (rc == 0 && is_spoiled) {
        return hr_fail(HR_ERROR_SYSTEM, ESTALE, "it has changed while it was being read");
    }
    if (rc == 0) {
        rc = hr_csv_filling_finish(&reader->filling, table);
    }
    if (rc != 0) {
        return rc;
    }
    struct hr_csv_layout *layout = &reader->layout;
    hr_csv_types_explain(layout);
    return hr_table_annotate(*table, layout->notes.text.data, layout->warnings.text.data);
}

int hr_read_csv_inputs(const hr_input *inputs, size_t count, int device, const hr_csv_options *csv,
                       const hr_options *options, hr_table **table, hr_report *report)
{
    if (table == NULL) {
        return hr_fail_argument("reading CSV needs a place for the result");
    }
    *table = NULL;
    struct hr_csv_reader *reader = calloc(1, sizeof *reader);
    if (reader == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_call call;
    reader->access.call = &call;
    int rc = hr_call_begin(&call, HR_READ, options);
    if (rc == 0) {
        rc = hr_report_check(report);
    }
    if (rc == 0) {
        rc = hr_csv_reader_open(reader, inputs, count, device, csv, false);
    }
    if (rc == 0) {
        rc = read_all(reader, table);
    }
    hr_csv_reader_rewind(reader);
    rc = hr_call_end(&call, rc, report);
    if (rc < 0) {
        hr_table_free(*table);
        *table = NULL;
        rc = hr_csv_reader_blame(reader);
    }
    hr_csv_reader_close(reader);
    free(reader);
    return rc;
}

int hr_read_csv(hr_file *file, int device, const hr_csv_options *csv, const hr_options *options,
                hr_table **table, hr_report *report)
{
    hr_input input = HR_INPUT_INIT;
    input.file = file;
    return file != NULL ? hr_read_csv_inputs(&input, 1, device, csv, options, table, report)
                        : hr_fail_argument("hr_read_csv needs a file");
}
