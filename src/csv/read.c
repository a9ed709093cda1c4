/* Reads a whole file into one table. */
#include <stdlib.h>

#include "base/error.h"
#include "csv/options.h"
#include "csv/reader.h"

/* As a share of the file. */
#define MAX_WASTE 0.5

/* Converts the batch until its values fit. Rows of earlier batches are then of no use. */
static int convert(struct hr_csv_reader *reader, bool *is_spoiled)
{
    int rc = 0;
    while (rc == 0) {
        double share = *is_spoiled ? 1 : hr_csv_source_share(&reader->source);
        rc = hr_csv_filling_convert(&reader->filling, share);
        if (rc == 0) {
            rc = hr_csv_reader_judge(reader);
        }
        if (rc != HR_WIDENED) {
            return rc < 0 || *is_spoiled ? rc : hr_csv_filling_keep(&reader->filling, share);
        }
        *is_spoiled |= reader->filling.table->rows > 0;
        hr_csv_filling_discard(&reader->filling);
        rc = hr_series_check(reader->input.series);
    }
    return rc;
}

/*
 * After a column has widened, it starts again, unless that has wasted too much. Then it first goes
 * through the rest to find any others that must, so that the file is not read once for each.
 */
static int read_all(struct hr_csv_reader *reader, hr_table **table)
{
    int rc = HR_END;
    double wasted = 0;
    for (bool is_spoiled = true; is_spoiled && rc == HR_END;) {
        is_spoiled = false;
        rc = 0;
        while (rc == 0) {
            rc = hr_csv_reader_next(reader);
            rc = rc != 0 ? rc : convert(reader, &is_spoiled);
            if (rc == 0 && is_spoiled &&
                wasted + hr_csv_source_share(&reader->source) < MAX_WASTE) {
                rc = HR_END;
            }
        }
        wasted += hr_csv_source_share(&reader->source);
        if (is_spoiled) {
            hr_csv_reader_rewind(reader);
        }
    }
    if (rc == HR_END) {
        rc = hr_csv_filling_finish(&reader->filling, table);
    }
    const struct hr_csv_layout *layout = &reader->layout;
    return rc < 0 ? rc : hr_table_annotate(*table, layout->notes.data, layout->warnings.data);
}

static int read_as(struct hr_csv_input input, int device, const hr_csv_options *options,
                   hr_table **table)
{
    struct hr_csv_reader *reader = calloc(1, sizeof *reader);
    if (reader == NULL) {
        return hr_fail_no_memory();
    }
    reader->input = input;
    int rc = hr_csv_reader_open(reader, device, options, false);
    if (rc == 0) {
        rc = read_all(reader, table);
    }
    bool tries_again = reader->wants_last_resort;
    hr_csv_reader_close(reader);
    free(reader);
    input.encoding = HR_LAST_RESORT_ENCODING;
    return tries_again ? read_as(input, device, options, table) : rc;
}

int hr_read_csv(hr_file *file, int device, const hr_csv_options *csv, const hr_options *options,
                hr_table **table, hr_report *report)
{
    if (file == NULL || table == NULL) {
        return hr_fail_argument("hr_read_csv needs a file and a place for the result");
    }
    *table = NULL;
    hr_file_claim_for_process(file);
    struct hr_series series;
    hr_csv_options checked;
    int rc = hr_series_begin(&series, HR_READ, options);
    if (rc == 0) {
        rc = hr_report_check(report);
    }
    if (rc == 0) {
        rc = hr_csv_options_copy(csv, &checked);
    }
    if (rc == 0) {
        rc = read_as((struct hr_csv_input){.file = file, .series = &series}, device, &checked,
                     table);
    }
    if (hr_series_end(&series, rc, report) < 0) {
        hr_table_free(*table);
        *table = NULL;
        return hr_fail_during("read", file->path);
    }
    return 0;
}
