/* Makes a reader ready: its inputs, its engine and its layout. */
#include <string.h>

#include "base/error.h"
#include "formats/csv/options.h"
#include "formats/csv/reader.h"

#define USUAL_NAMES "*.@(csv|tsv|psv|tbl)?(.+([0-9]))?(.@(gz|zst|zstd|bz2|lz4|xz|zip))"

int hr_csv_reader_new_engine(const struct hr_csv_reader *reader, int device,
                             struct hr_csv_engine **engine)
{
    unsigned threads = hr_settings_threads(&reader->access.call->settings);
    return device == HR_DEVICE_HOST ? hr_csv_host_engine(threads, engine)
                                    : hr_csv_gpu_engine(device, engine);
}

static int make_parts(struct hr_csv_reader *reader)
{
    struct hr_csv_layout *layout = &reader->layout;
    layout->parts = calloc(reader->origins.count, sizeof *layout->parts);
    if (layout->parts == NULL) {
        return hr_fail_no_memory();
    }
    layout->part_count = reader->origins.count;
    layout->current = layout->parts;
    for (size_t i = 0; i < layout->part_count; i++) {
        layout->parts[i].text = (struct hr_csv_text){
            .access = &reader->access, .origin = (struct hr_origin *)reader->origins.items + i};
    }
    return 0;
}

static int start_engine(struct hr_csv_reader *reader, int device, const hr_csv_options *options,
                        bool is_scan)
{
    const struct hr_csv_text *first = &reader->layout.parts[0].text;
    bool can_be_cut = reader->layout.part_count == 1 && hr_csv_is_plain(first);
    if ((options->start > 0 || options->end < first->origin->size) &&
        options->start < options->end && !can_be_cut) {
        return hr_fail_argument(
            "only a single file in UTF-8, and not compressed, can be read in parts");
    }
    if (device < HR_DEVICE_HOST) {
        return hr_fail_argument("the device must be a GPU or HR_DEVICE_HOST");
    }
    int rc = hr_csv_reader_new_engine(reader, device, &reader->engine);
    if (rc != 0) {
        return rc;
    }
    reader->engine->doubts_quotes = (options->flags & HR_CSV_TRUST_QUOTES) == 0;
    reader->filling = (struct hr_csv_filling){.layout = &reader->layout, .engine = reader->engine};
    reader->start = options->start;
    reader->end = can_be_cut ? options->end : UINT64_MAX;
    reader->nrows = options->start < options->end ? options->nrows : 0;
    size_t usual = is_scan ? reader->engine->scan_batch_bytes : reader->engine->batch_bytes;
    reader->batch_bytes = options->batch_bytes > 0 ? options->batch_bytes : usual;
    /* The first batches then arrive during the survey. A scan may only be asked for its schema. */
    return is_scan || !hr_csv_is_plain(first) || reader->nrows == 0
               ? 0
               : hr_csv_source_open(&reader->source, first, reader->engine, reader->start,
                                    reader->end, reader->batch_bytes);
}

/* A pipe has no size, and needs keeping only if it may be read twice. */
static void measure_inputs(struct hr_csv_reader *reader)
{
    const struct hr_csv_layout *layout = &reader->layout;
    bool may_widen = false;
    for (size_t i = 0; i < layout->columns.wanted.count; i++) {
        const struct hr_csv_column_state *column = hr_csv_column_at(&layout->columns.wanted, i);
        may_widen |= column->may_widen && !hr_is_surely_text(column->traits.flags);
    }
    bool has_pipe = false;
    for (size_t i = 0; i < layout->part_count; i++) {
        const struct hr_csv_text *text = &layout->parts[i].text;
        reader->input_size += hr_min(text->end, reader->end) - hr_min(text->end, reader->start);
        if (text->origin->pipe != NULL) {
            has_pipe = true;
            text->origin->pipe->forgets = !may_widen;
        }
    }
    reader->input_size = has_pipe ? 0 : reader->input_size;
}

int hr_csv_reader_open(struct hr_csv_reader *reader, const hr_input *inputs, size_t count,
                       int device, const hr_csv_options *given, bool is_scan)
{
    struct hr_paths paths = {.usual = USUAL_NAMES};
    hr_csv_options options;
    struct hr_csv_sample sample = {0};
    int rc = hr_origins_list(inputs, count, reader->access.call, &paths, &reader->origins);
    if (rc == 0) {
        rc = make_parts(reader);
    }
    if (rc == 0) {
        rc = hr_csv_options_copy(given, &options);
    }
    if (rc == 0) {
        rc = hr_access_start(&reader->access);
    }
    if (rc == 0) {
        /* Before the engine's large reads, behind which it would have to wait. */
        rc = hr_csv_sample_open(&sample, &reader->layout.parts[0].text, &options);
    }
    if (rc == 0) {
        rc = start_engine(reader, device, &options, is_scan);
    }
    if (rc == 0) {
        rc = hr_csv_layout_make(&reader->layout, &sample, &options, is_scan);
    }
    hr_csv_sample_close(&sample);
    if (rc == 0) {
        measure_inputs(reader);
    }
    if (rc == 0 && paths.left_out != NULL) {
        hr_csv_remark(&reader->layout.warnings, paths.left_out,
                      "A folder's files are left out if others there are named as CSV files are; "
                      "give a pattern to choose.");
    }
    hr_paths_free(&paths);
    return rc;
}

int hr_csv_reader_blame(const struct hr_csv_reader *reader)
{
    const hr_error *error = hr_last_error();
    bool is_named = error->operation != NULL && strcmp(error->operation, "open") == 0;
    const struct hr_csv_part *part = reader->layout.current;
    return is_named || part == NULL ? error->code : hr_fail_during("read", part->text.origin->name);
}

void hr_csv_reader_close(struct hr_csv_reader *reader)
{
    hr_csv_reader_rewind(reader);
    hr_csv_engine_close(reader->engine);
    hr_csv_layout_clear(&reader->layout);
    free(reader->layout.parts);
    for (size_t i = 0; i < reader->origins.count; i++) {
        hr_origin_free((struct hr_origin *)reader->origins.items + i);
    }
    free(reader->origins.items);
    hr_access_free(&reader->access);
    memset(reader, 0, sizeof *reader);
}
