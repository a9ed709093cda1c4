/* Reads inputs batch by batch, or finds where to cut a file so that many can. */
#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"
#include "formats/csv/reader.h"
#include "formats/csv/types.h"
#include "source/file.h"

struct hr_csv_scan {
    struct hr_csv_reader reader;
    hr_table *schema;
    hr_csv_file *files;
    size_t file_count;
    bool *has_column; /* by file and column */
    struct hr_csv_reading_text *readings;
    size_t warned;                 /* how much of the warnings' text has been handed over */
    struct hr_saved_error failure; /* its code is 0 until there is one */
    bool has_ended;
};

static int begin_call(hr_csv_scan *scan, struct hr_call *call, const hr_options *options)
{
    const struct hr_csv_part *part = scan->reader.layout.current;
    if (part != NULL && part->text.origin->file != NULL) {
        hr_file_claim_for_process(part->text.origin->file);
    }
    scan->reader.access.call = call;
    return hr_call_begin(call, HR_READ, options);
}

static int end_call(hr_csv_scan *scan, int rc, hr_report *report)
{
    rc = hr_call_end(scan->reader.access.call, rc, report);
    scan->reader.access.call = NULL;
    return rc < 0 ? hr_csv_reader_blame(&scan->reader) : rc;
}

static int describe(hr_csv_scan *scan)
{
    struct hr_csv_layout *layout = &scan->reader.layout;
    scan->files = calloc(layout->part_count + 1, sizeof *scan->files);
    scan->readings = calloc(layout->columns.wanted.count + 1, sizeof *scan->readings);
    size_t count = layout->columns.wanted.count;
    scan->has_column = calloc((layout->part_count * count) + 1, sizeof *scan->has_column);
    if (scan->files == NULL || scan->has_column == NULL || scan->readings == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < layout->part_count; i++) {
        const struct hr_csv_text *text = &layout->parts[i].text;
        if (layout->parts[i].dialect.width > 0) {
            bool *has_column = &scan->has_column[i * count];
            hr_csv_layout_place(layout, &layout->parts[i]);
            for (size_t k = 0; k < count; k++) {
                has_column[k] =
                    hr_csv_column_at(&layout->columns.wanted, k)->position != HR_CSV_NO_POSITION;
            }
            scan->files[scan->file_count++] = (hr_csv_file){
                text->origin->is_path ? text->origin->name : NULL,
                hr_csv_is_plain(text) ? text->end : 0, has_column, layout->parts[i].has_header};
        }
    }
    for (size_t i = 0; i < count; i++) {
        scan->readings[i] = hr_csv_column_reading(hr_csv_column_at(&layout->columns.wanted, i));
    }
    hr_csv_types_explain(layout);
    scan->warned = layout->warnings.text.length;
    return hr_csv_empty_table(layout, &scan->schema);
}

int hr_csv_open_inputs(const hr_input *inputs, size_t count, int device, const hr_csv_options *csv,
                       const hr_options *options, hr_csv_scan **result)
{
    if (result == NULL) {
        return hr_fail_argument("opening a scan needs a place for the result");
    }
    *result = NULL;
    hr_csv_scan *scan = calloc(1, sizeof *scan);
    if (scan == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_call call;
    int rc = begin_call(scan, &call, options);
    if (rc == 0) {
        rc = hr_csv_reader_open(&scan->reader, inputs, count, device, csv, true);
    }
    rc = end_call(scan, rc < 0 ? rc : describe(scan), NULL);
    if (rc < 0) {
        hr_csv_close(scan);
        return rc;
    }
    *result = scan;
    return 0;
}

int hr_csv_open(hr_file *file, int device, const hr_csv_options *csv, const hr_options *options,
                hr_csv_scan **scan)
{
    hr_input input = HR_INPUT_INIT;
    input.file = file;
    return file != NULL ? hr_csv_open_inputs(&input, 1, device, csv, options, scan)
                        : hr_fail_argument("hr_csv_open needs a file");
}

int hr_csv_device(const hr_csv_scan *scan)
{
    return scan->reader.engine->device;
}

hr_table *hr_csv_schema(const hr_csv_scan *scan)
{
    return scan->schema;
}

const hr_csv_file *hr_csv_file_at(const hr_csv_scan *scan, size_t index)
{
    return index < scan->file_count ? &scan->files[index] : NULL;
}

const char *hr_csv_reading(const hr_csv_scan *scan, size_t column)
{
    return column < scan->schema->count ? scan->readings[column].text : NULL;
}

static int next_table(hr_csv_scan *scan, hr_table **table)
{
    struct hr_csv_reader *reader = &scan->reader;
    bool is_spoiled = false;
    int rc = hr_csv_reader_next(reader);
    if (rc == 0) {
        rc = hr_csv_reader_convert(reader, 1, &is_spoiled);
    }
    if (rc == 0) {
        rc = hr_csv_filling_finish(&reader->filling, table);
    }
    const struct hr_text *warnings = &reader->layout.warnings.text;
    if (rc == 0 && warnings->length > scan->warned) {
        rc = hr_table_annotate(*table, NULL, warnings->data + scan->warned);
        scan->warned = warnings->length;
    }
    return rc;
}

int hr_csv_next(hr_csv_scan *scan, const hr_options *options, hr_table **table, hr_report *report)
{
    if (scan == NULL || table == NULL) {
        return hr_fail_argument("hr_csv_next needs a scan and a place for the result");
    }
    *table = NULL;
    if (scan->failure.code != 0) {
        hr_error_restore(&scan->failure);
        return hr_csv_reader_blame(&scan->reader);
    }
    if (scan->has_ended) {
        return HR_END;
    }
    struct hr_call call;
    int rc = begin_call(scan, &call, options);
    if (rc == 0) {
        rc = hr_report_check(report);
    }
    if (rc == 0) {
        rc = next_table(scan, table);
    }
    if (rc != 0) {
        hr_csv_reader_rewind(&scan->reader); /* which frees its buffers */
    }
    rc = end_call(scan, rc, report);
    if (rc < 0) {
        hr_error_save(&scan->failure);
        hr_table_free(*table);
        *table = NULL;
    }
    scan->has_ended = rc != 0;
    return rc;
}

static int next_for_stream(void *scan, hr_table **table, const char **message)
{
    int rc = hr_csv_next(scan, NULL, table, NULL);
    *message = hr_last_error()->message;
    return rc;
}

static void close_for_stream(void *scan)
{
    hr_csv_close(scan);
}

int hr_csv_export_stream(hr_csv_scan *scan, struct ArrowArrayStream *stream,
                         struct ArrowDeviceArrayStream *device_stream)
{
    if (scan == NULL) {
        return hr_fail_argument("hr_csv_export_stream needs a scan");
    }
    hr_batches batches = {sizeof batches,   scan->schema, next_for_stream,
                          close_for_stream, scan,         hr_csv_device(scan)};
    return hr_batches_export(&batches, stream, device_stream);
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
    const struct hr_csv_part *part = reader->layout.parts;
    const struct hr_csv_rules *rules = &reader->layout.rules;
    int rc = hr_csv_find_line_start(&part->text, rules->escape, start, &start);
    if (rc == 0) {
        rc = hr_csv_find_line_start(&part->text, rules->escape, end, &end);
    }
    /* An engine of its own leaves the scan's batch alone. */
    struct hr_csv_engine *engine = NULL;
    struct hr_csv_source source = {0};
    if (rc == 0) {
        rc = hr_csv_reader_new_engine(reader, reader->engine->device, &engine);
    }
    if (rc == 0) {
        rc = hr_csv_engine_set_rules(engine, rules);
    }
    if (rc == 0) {
        rc = hr_csv_source_open(&source, &part->text, engine, start, end,
                                hr_min(reader->batch_bytes, engine->batch_bytes));
    }
    if (rc == 0) {
        hr_csv_source_skip_to(&source, part->data_start);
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
    struct hr_call call;
    int rc = begin_call(scan, &call, options);
    const struct hr_csv_layout *layout = &scan->reader.layout;
    if (rc == 0 && layout->part_count == 1 && hr_csv_is_plain(&layout->parts->text)) {
        rc = probe(&scan->reader, start, end, cuts);
    }
    return end_call(scan, rc, NULL);
}

void hr_csv_close(hr_csv_scan *scan)
{
    if (scan != NULL) {
        hr_csv_reader_close(&scan->reader);
        hr_table_free(scan->schema);
        free(scan->files);
        free(scan->has_column);
        free(scan->readings);
        free(scan);
    }
}
