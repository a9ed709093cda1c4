/* Reads a file batch by batch, or finds where to cut it so that many can. */
#include <stdlib.h>

#include "base/error.h"
#include "csv/options.h"
#include "csv/reader.h"

struct hr_csv_scan {
    struct hr_csv_reader reader;
    hr_file *file;
    hr_table *schema;
    struct hr_saved_error failure; /* its code is 0 until there is one */
    bool has_ended;
};

static int begin_call(hr_csv_scan *scan, struct hr_series *series, const hr_options *options)
{
    hr_file_claim_for_process(scan->file);
    scan->reader.input.series = series;
    return hr_series_begin(series, HR_READ, options);
}

static int end_call(hr_csv_scan *scan, int rc, hr_report *report)
{
    rc = hr_series_end(scan->reader.input.series, rc, report);
    scan->reader.input.series = NULL;
    return rc;
}

int hr_csv_open(hr_file *file, int device, const hr_csv_options *csv, const hr_options *options,
                hr_csv_scan **result)
{
    if (file == NULL || result == NULL) {
        return hr_fail_argument("hr_csv_open needs a file and a place for the result");
    }
    *result = NULL;
    hr_csv_scan *scan = calloc(1, sizeof *scan);
    if (scan == NULL) {
        return hr_fail_no_memory();
    }
    scan->file = hr_file_retain(file);
    scan->reader.input.file = file;
    struct hr_series series;
    hr_csv_options checked;
    int rc = begin_call(scan, &series, options);
    if (rc == 0) {
        rc = hr_csv_options_copy(csv, &checked);
    }
    if (rc == 0) {
        rc = hr_csv_reader_open(&scan->reader, device, &checked, true);
    }
    if (rc == 0) {
        rc = hr_csv_empty_table(&scan->reader.layout, &scan->schema);
    }
    rc = end_call(scan, rc, NULL);
    if (rc < 0) {
        hr_csv_close(scan);
        return hr_fail_during("read", file->path);
    }
    *result = scan;
    return 0;
}

hr_table *hr_csv_schema(const hr_csv_scan *scan)
{
    return scan->schema;
}

static int next_table(struct hr_csv_reader *reader, hr_table **table)
{
    int rc = hr_csv_reader_next(reader);
    if (rc == 0) {
        rc = hr_csv_filling_convert(&reader->filling, 1);
    }
    if (rc == 0) {
        rc = hr_csv_reader_judge(reader);
    }
    if (rc == 0) {
        rc = hr_csv_filling_keep(&reader->filling, 1);
    }
    return rc != 0 ? rc : hr_csv_filling_finish(&reader->filling, table);
}

int hr_csv_next(hr_csv_scan *scan, const hr_options *options, hr_table **table, hr_report *report)
{
    if (scan == NULL || table == NULL) {
        return hr_fail_argument("hr_csv_next needs a scan and a place for the result");
    }
    *table = NULL;
    if (scan->failure.code != 0) {
        hr_error_restore(&scan->failure);
        return hr_fail_during("read", scan->file->path);
    }
    if (scan->has_ended) {
        return HR_END;
    }
    struct hr_series series;
    int rc = begin_call(scan, &series, options);
    if (rc == 0) {
        rc = hr_report_check(report);
    }
    rc = end_call(scan, rc < 0 ? rc : next_table(&scan->reader, table), report);
    if (rc < 0) {
        hr_error_save(&scan->failure);
        hr_table_free(*table);
        *table = NULL;
    }
    if (rc != 0) {
        scan->has_ended = true;
        hr_csv_reader_rewind(&scan->reader); /* which frees its buffers */
    }
    return rc < 0 ? hr_fail_during("read", scan->file->path) : rc;
}

/* A stretch starts after a line end, and so either between rows or inside quotes. */
static int follow_both_ways(struct hr_csv_source *source, hr_csv_cuts *cuts)
{
    struct hr_csv_engine *engine = source->engine;
    enum hr_csv_state states[2] = {HR_AT_LINE, HR_IN_QUOTES};
    int rc = 0;
    while (rc == 0 && !source->is_last) {
        rc = hr_csv_source_advance(source, source->size);
        for (int way = 0; rc == 0 && way < 2; way++) {
            rc = hr_csv_engine_count(engine, source->text.data, source->size - source->is_last,
                                     states[way]);
            states[way] = engine->walk.state;
            cuts->ends_in_quotes[way] = states[way] == HR_IN_QUOTES;
            cuts->last[way] = engine->walk.settled > 0 ? source->position + engine->walk.settled
                                                       : cuts->last[way];
        }
    }
    return rc;
}

static int probe(const struct hr_csv_reader *reader, uint64_t start, uint64_t end,
                 hr_csv_cuts *cuts)
{
    const struct hr_csv_input *input = &reader->input;
    int rc = hr_csv_find_line_start(input, start, &start);
    if (rc == 0) {
        rc = hr_csv_find_line_start(input, end, &end);
    }
    /* An engine of its own leaves the scan's batch alone. */
    struct hr_csv_engine *engine = NULL;
    struct hr_csv_source source = {0};
    if (rc == 0) {
        rc = hr_csv_reader_new_engine(reader, reader->engine->device, &engine);
    }
    if (rc == 0) {
        rc = hr_csv_engine_set_rules(engine, &reader->layout.rules);
    }
    if (rc == 0) {
        rc = hr_csv_source_open(&source, input, engine, start, end,
                                hr_min(reader->batch_bytes, engine->batch_bytes));
    }
    if (rc == 0) {
        hr_csv_source_skip_to(&source, reader->layout.data_start);
        rc = follow_both_ways(&source, cuts);
    }
    hr_csv_source_close(&source);
    hr_csv_engine_close(engine);
    return rc;
}

int hr_csv_probe(hr_csv_scan *scan, uint64_t start, uint64_t end, const hr_options *options,
                 hr_csv_cuts *cuts)
{
    if (scan == NULL || cuts == NULL) {
        return hr_fail_argument("hr_csv_probe needs a scan and a place for the result");
    }
    *cuts = (hr_csv_cuts){.ends_in_quotes = {false, true}};
    struct hr_series series;
    int rc = begin_call(scan, &series, options);
    if (rc == 0 && !hr_csv_is_decoded(&scan->reader.input)) {
        rc = probe(&scan->reader, start, end, cuts);
    }
    return end_call(scan, rc, NULL) < 0 ? hr_fail_during("read", scan->file->path) : 0;
}

void hr_csv_close(hr_csv_scan *scan)
{
    if (scan != NULL) {
        hr_csv_reader_close(&scan->reader);
        hr_table_free(scan->schema);
        hr_close(scan->file);
        free(scan);
    }
}
