#include "csv/reader.h"

#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "csv/faults.h"
#include "csv/recognise.h"

int hr_csv_reader_new_engine(const struct hr_csv_reader *reader, int device,
                             struct hr_csv_engine **engine)
{
    const struct hr_csv_input *input = &reader->input;
    unsigned threads = hr_settings_threads(&input->series->settings);
    return device == HR_DEVICE_HOST ? hr_csv_host_engine(&input->file->jobs, threads, engine)
                                    : hr_csv_gpu_engine(device, engine);
}

static int copy_overrides(struct hr_csv_input *input)
{
    int rc = hr_override_new(input->series->options.override, &input->override);
    if (rc == 0) {
        rc = hr_override_new(input->override, &input->side_override);
    }
    return rc < 0 ? rc : hr_override_set(input->side_override, "require_gds", "false");
}

static int open_source(struct hr_csv_reader *reader)
{
    return hr_csv_source_open(&reader->source, &reader->input, reader->engine, reader->start,
                              reader->end, reader->batch_bytes);
}

static int start_engine(struct hr_csv_reader *reader, int device, size_t batch_bytes, bool is_scan)
{
    const struct hr_csv_input *input = &reader->input;
    bool is_part =
        (reader->start > 0 || reader->end < input->file_size) && reader->start < reader->end;
    if (is_part && hr_csv_is_decoded(input)) {
        return hr_fail_argument("only a file in UTF-8 can be read in parts");
    }
    int rc = hr_csv_reader_new_engine(reader, device, &reader->engine);
    if (rc != 0) {
        return rc;
    }
    reader->filling = (struct hr_csv_filling){.layout = &reader->layout, .engine = reader->engine};
    size_t usual = is_scan ? reader->engine->scan_batch_bytes : reader->engine->batch_bytes;
    reader->batch_bytes = batch_bytes > 0 ? batch_bytes : usual;
    /* The first batches then arrive during the survey. A scan may only be asked for its schema. */
    return is_scan ? 0 : open_source(reader);
}

int hr_csv_reader_open(struct hr_csv_reader *reader, int device, const hr_csv_options *options,
                       bool is_scan)
{
    if (device < HR_DEVICE_HOST) {
        return hr_fail_argument("the device must be a GPU or HR_DEVICE_HOST");
    }
    reader->start = options->start;
    reader->end = options->end;
    reader->may_widen = !is_scan && (options->flags & HR_CSV_FIXED_TYPES) == 0;
    struct hr_csv_sample sample = {0};
    int rc = copy_overrides(&reader->input);
    if (rc == 0) {
        rc = hr_csv_recognise(&reader->input, options, &sample);
    }
    if (rc == 0) {
        rc = start_engine(reader, device, options->batch_bytes, is_scan);
    }
    if (rc == 0) {
        rc = hr_csv_layout_make(&reader->layout, &sample, options, reader->may_widen,
                                is_scan ? 0 : options->end - options->start);
    }
    hr_csv_sample_close(&sample);
    return rc != 0 ? rc : hr_csv_engine_set_rules(reader->engine, &reader->layout.rules);
}

void hr_csv_reader_rewind(struct hr_csv_reader *reader)
{
    hr_csv_source_close(&reader->source);
    hr_csv_filling_discard(&reader->filling);
}

int hr_csv_reader_fetch(struct hr_csv_reader *reader, uint32_t start, uint32_t end,
                        struct hr_block *block, struct hr_cursor *text)
{
    int rc = hr_block_reserve(block, HR_DEVICE_HOST, end - start + HR_CSV_BLOCK);
    if (rc < 0) {
        return rc;
    }
    *text = (struct hr_cursor){block->data, block->data + (end - start)};
    return hr_csv_engine_transfer(reader->engine, block->data, reader->source.text.data + start,
                                  end - start);
}

int hr_csv_reader_line(const struct hr_csv_reader *reader, uint32_t offset, uint64_t *line)
{
    return hr_csv_find_line(&reader->input, reader->source.position + offset, line);
}

static int fail_row(struct hr_csv_reader *reader, uint32_t row)
{
    struct hr_csv_engine *engine = reader->engine;
    const struct hr_csv_index *index = &engine->batch.grid.index;
    struct hr_csv_row own = {0};
    uint32_t next_field = 0;
    uint32_t end = 0;
    uint64_t line = 0;
    int rc = hr_csv_engine_transfer(engine, &own, &index->rows[row], sizeof own);
    if (rc == 0) {
        /* Apart, since the entry after the last row may have no start. */
        rc = hr_csv_engine_transfer(engine, &next_field, &index->rows[row + 1].first_field,
                                    sizeof next_field);
    }
    if (rc == 0) {
        rc = hr_csv_engine_transfer(engine, &end, &index->ends[next_field - 1], sizeof end);
    }
    if (rc == 0) {
        rc = hr_csv_reader_line(reader, own.start, &line);
    }
    if (rc != 0 || end - own.start > HR_CSV_MAX_ROW_BYTES) {
        return rc < 0 ? rc : hr_csv_fail_unfinished(line, HR_IN_FIELD, false);
    }
    struct hr_block block = {0};
    struct hr_cursor text;
    rc = hr_csv_reader_fetch(reader, own.start, end, &block, &text);
    if (rc == 0) {
        rc = hr_csv_fail_row(line, &reader->layout.rules, next_field - own.first_field, text);
    }
    hr_block_free(&block);
    return rc;
}

/* What keeps the batch that has been read from being followed by another. */
static int check_rest(struct hr_csv_reader *reader)
{
    const struct hr_csv_source *source = &reader->source;
    struct hr_csv_walk walk = reader->engine->walk;
    if (reader->engine->batch.grid.row_count < walk.rows) {
        return fail_row(reader, reader->engine->batch.grid.row_count);
    }
    uint32_t rest = reader->engine->batch.grid.size - walk.settled;
    bool is_too_long = rest > HR_CSV_MAX_ROW_BYTES;
    if (is_too_long || (source->is_last && rest > 0)) {
        uint64_t line;
        int rc = hr_csv_reader_line(reader, walk.settled, &line);
        return rc < 0 ? rc : hr_csv_fail_unfinished(line, walk.state, !is_too_long);
    }
    return source->is_last ? HR_END : 0;
}

static int start_source(struct hr_csv_reader *reader)
{
    int rc = reader->source.engine == NULL ? open_source(reader) : 0;
    hr_csv_source_skip_to(&reader->source, reader->layout.data_start);
    return rc;
}

static int index_next(struct hr_csv_reader *reader)
{
    struct hr_csv_source *source = &reader->source;
    struct hr_csv_engine *engine = reader->engine;
    bool is_first = source->text.data == NULL;
    int rc = is_first ? start_source(reader) : check_rest(reader);
    if (rc == 0) {
        rc = hr_csv_source_advance(source, is_first ? 0 : engine->walk.settled);
    }
    enum hr_csv_state state =
        !is_first && engine->walk.state == HR_AFTER_RETURN ? HR_AFTER_RETURN : HR_AT_LINE;
    if (rc == 0) {
        rc = hr_csv_engine_count(engine, source->text.data, source->size - source->is_last, state);
    }
    /* The source's own line end counts only if the last line lacks one. */
    if (rc == 0 && source->is_last && engine->walk.state > HR_AFTER_RETURN) {
        rc = hr_csv_engine_count(engine, source->text.data, source->size, state);
    }
    return rc != 0 ? rc : hr_csv_engine_index(engine);
}

int hr_csv_reader_next(struct hr_csv_reader *reader)
{
    int rc;
    do {
        rc = index_next(reader);
    } while (rc == 0 && reader->engine->batch.grid.row_count == 0);
    return rc;
}

void hr_csv_reader_close(struct hr_csv_reader *reader)
{
    hr_csv_reader_rewind(reader);
    hr_csv_engine_close(reader->engine);
    hr_csv_layout_free(&reader->layout);
    hr_override_free(reader->input.override);
    hr_override_free(reader->input.side_override);
    memset(reader, 0, sizeof *reader);
}
