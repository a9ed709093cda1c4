#include "formats/csv/reader.h"

#include <inttypes.h>

#include "base/arith.h"
#include "base/error.h"
#include "formats/csv/faults.h"
#include "formats/csv/rules.h"
#include "source/file.h"

/* Padding may make a table of more cells than this only from a fair amount of text. */
#define MAX_PADDED_CELLS ((uint64_t)1 << 31)
#define MAX_CELLS_A_BYTE 64

void hr_csv_reader_rewind(struct hr_csv_reader *reader)
{
    hr_csv_source_close(&reader->source);
    hr_csv_filling_discard(&reader->filling);
    reader->pass = (struct hr_csv_pass){0};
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

int hr_csv_reader_line(struct hr_csv_reader *reader, uint32_t offset, uint64_t *line)
{
    const struct hr_csv_source *source = &reader->source;
    if (source->feed.text->origin->pipe == NULL) {
        return hr_csv_find_line(source->feed.text, source->position + offset, line);
    }
    /* The feed has counted up to the batch's end. */
    struct hr_block block = {0};
    struct hr_cursor rest;
    struct hr_lines after = {0};
    int rc = hr_csv_reader_fetch(reader, offset, source->size - source->is_last, &block, &rest);
    if (rc == 0) {
        hr_lines_count(&after, rest);
    }
    *line = source->feed.lines.ended - after.ended + 1;
    hr_block_free(&block);
    return rc;
}

struct row {
    uint32_t start;
    uint32_t end;
    uint32_t fields;
};

static int locate_row(struct hr_csv_engine *engine, uint32_t number, struct row *row)
{
    const struct hr_csv_index *index = &engine->batch.grid.index;
    struct hr_csv_row own = {0};
    uint32_t next_field = 0;
    int rc = hr_csv_engine_transfer(engine, &own, &index->rows[number], sizeof own);
    if (rc == 0) {
        /* Apart, since the entry after the last row may have no start. */
        rc = hr_csv_engine_transfer(engine, &next_field, &index->rows[number + 1].first_field,
                                    sizeof next_field);
    }
    *row = (struct row){.start = own.start, .fields = next_field - own.first_field};
    return rc < 0 ? rc
                  : hr_csv_engine_transfer(engine, &row->end, &index->ends[next_field - 1],
                                           sizeof row->end);
}

static int fail_row(struct hr_csv_reader *reader, uint32_t number)
{
    struct row row;
    uint64_t line = 0;
    int rc = locate_row(reader->engine, number, &row);
    if (rc == 0) {
        rc = hr_csv_reader_line(reader, row.start, &line);
    }
    if (rc != 0 || row.end - row.start > HR_CSV_MAX_ROW_BYTES) {
        return rc < 0 ? rc : hr_csv_fail_unfinished(line, HR_IN_FIELD, false);
    }
    struct hr_block block = {0};
    struct hr_cursor text;
    rc = hr_csv_reader_fetch(reader, row.start, row.end, &block, &text);
    if (rc == 0) {
        rc = hr_csv_fail_row(line, &reader->layout.rules, row.fields, text);
    }
    hr_block_free(&block);
    return rc;
}

/* It shows the row and not its line, which could be found only by reading the file again. */
static int warn_of_merged_row(struct hr_csv_reader *reader, uint32_t number)
{
    struct row row;
    struct hr_block block = {0};
    struct hr_cursor text;
    int rc = locate_row(reader->engine, number, &row);
    if (rc == 0) {
        rc = hr_csv_reader_fetch(reader, row.start, row.end, &block, &text);
    }
    if (rc == 0) {
        hr_csv_warn_of_merged_row(&reader->layout, text);
    }
    reader->engine->doubts_quotes = false;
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

static int enter_part(struct hr_csv_reader *reader, const struct hr_csv_part *part)
{
    hr_csv_layout_enter(&reader->layout, part);
    reader->pass.is_in_part = true;
    reader->pass.has_skipped_blank_line = false;
    int rc = hr_origin_open(part->text.origin, reader->access.call);
    if (rc == 0 && reader->source.engine == NULL) {
        rc = hr_csv_source_open(&reader->source, &part->text, reader->engine, reader->start,
                                reader->end, reader->batch_bytes);
    }
    reader->engine->group = part->text.origin->file != NULL ? &part->text.origin->file->jobs : NULL;
    hr_csv_source_skip_to(&reader->source, part->data_start);
    return rc < 0 ? rc : hr_csv_engine_set_rules(reader->engine, &reader->layout.rules);
}

static void leave_part(struct hr_csv_reader *reader, const struct hr_csv_part *part)
{
    hr_csv_source_stop(&reader->source);
    reader->engine->group = NULL;
    if (reader->layout.part_count > 1) {
        hr_origin_rest(part->text.origin);
    }
    reader->pass.input_size += part->text.origin->size;
    reader->pass.is_in_part = false;
    reader->pass.part++;
}

static int index_batch(struct hr_csv_reader *reader, enum hr_csv_state state)
{
    struct hr_csv_source *source = &reader->source;
    struct hr_csv_engine *engine = reader->engine;
    int rc = hr_csv_engine_count(engine, source->text.data, source->size - source->is_last, state);
    /* The source's own line end counts only if the last line lacks one. */
    if (rc == 0 && source->is_last && engine->walk.settled < source->size - 1) {
        uint32_t settled = engine->walk.settled;
        rc = hr_csv_source_drop_end_mark(source);
        if (rc == 0) {
            rc = hr_csv_engine_count(engine, source->text.data,
                                     source->size - (settled == source->size - 1), state);
        }
    }
    return rc != 0 ? rc : hr_csv_engine_index(engine);
}

/* A single column's first blank line stops the index. It is then made again without any. */
static int skip_blank_lines(struct hr_csv_reader *reader, uint32_t *rows_before)
{
    struct hr_csv_rules *rules = &reader->layout.rules;
    *rows_before = reader->engine->findings.unsound;
    struct row row;
    int rc = locate_row(reader->engine, *rows_before, &row);
    if (rc < 0 || row.start < row.end) {
        return rc;
    }
    reader->pass.has_skipped_blank_line = true;
    rules->dialect.keeps_blank_lines = rules->dialect.stops_at_blanks = false;
    hr_csv_rules_set_moves(rules);
    rc = hr_csv_engine_set_rules(reader->engine, rules);
    return rc < 0 ? rc : index_batch(reader, HR_AT_LINE);
}

static int index_next(struct hr_csv_reader *reader, const struct hr_csv_part *part)
{
    struct hr_csv_engine *engine = reader->engine;
    const struct hr_csv_dialect *dialect = &reader->layout.rules.dialect;
    bool is_first = !reader->pass.is_in_part;
    int rc = is_first ? enter_part(reader, part) : check_rest(reader);
    if (rc == 0) {
        rc = hr_csv_source_advance(&reader->source, is_first ? 0 : engine->walk.settled);
    }
    if (rc == 0) {
        bool follows_return =
            !is_first && dialect->keeps_blank_lines && engine->walk.state == HR_AFTER_RETURN;
        rc = index_batch(reader, follows_return ? HR_AFTER_RETURN : HR_AT_LINE);
    }
    uint32_t rows_before = 0;
    if (rc == 0 && dialect->stops_at_blanks && engine->findings.unsound != HR_CSV_NO_ROW) {
        rc = skip_blank_lines(reader, &rows_before);
    }
    if (rc != 0) {
        return rc;
    }
    struct hr_csv_grid *grid = &engine->batch.grid;
    grid->row_count = (uint32_t)hr_min(grid->row_count, reader->nrows - reader->pass.rows);
    bool may_have_rows_after = grid->row_count > rows_before || reader->end < part->text.end;
    if (reader->pass.has_skipped_blank_line && may_have_rows_after) {
        HR_CSV_WARN(&reader->layout, "Its blank lines are skipped, though in a single column they "
                                     "may be nulls; set keep_blank_lines.");
    }
    reader->pass.rows += grid->row_count;
    reader->pass.text_size += engine->walk.settled;
    return engine->findings.merged < grid->row_count
               ? warn_of_merged_row(reader, engine->findings.merged)
               : 0;
}

static int check_padding(const struct hr_csv_reader *reader)
{
    size_t columns = reader->layout.columns.wanted.count;
    uint64_t cells = reader->pass.rows * columns;
    if (reader->layout.rules.pads_short_rows && cells > MAX_PADDED_CELLS &&
        cells / MAX_CELLS_A_BYTE > reader->pass.text_size) {
        return hr_fail_format("pad_short_rows would make %" PRIu64
                              " rows of %zu columns from %" PRIu64
                              " bytes, a table too large for memory; pick some with columns",
                              reader->pass.rows, columns, reader->pass.text_size);
    }
    return 0;
}

int hr_csv_reader_next(struct hr_csv_reader *reader)
{
    while (reader->pass.part < reader->layout.part_count && reader->pass.rows < reader->nrows) {
        const struct hr_csv_part *part = &reader->layout.parts[reader->pass.part];
        int rc = part->dialect.width > 0 ? index_next(reader, part) : HR_END;
        if (rc == HR_END) {
            leave_part(reader, part);
        } else if (rc < 0 || reader->engine->batch.grid.row_count > 0) {
            return rc < 0 ? rc : check_padding(reader);
        }
    }
    return HR_END;
}

static uint64_t bytes_used(const struct hr_csv_reader *reader)
{
    return reader->pass.input_size + reader->source.feed.used - reader->start;
}

double hr_csv_reader_share(const struct hr_csv_reader *reader)
{
    const struct hr_csv_pass *pass = &reader->pass;
    if (pass->rows == reader->nrows ||
        (reader->source.is_last && pass->part + 1 == reader->layout.part_count)) {
        return 1;
    }
    /* Of a pipe, as much again is expected. */
    uint64_t used = bytes_used(reader);
    double share =
        reader->input_size > 0 ? (double)hr_max(used, 1) / (double)reader->input_size : 0.5;
    double of_rows = (double)pass->rows / (double)reader->nrows;
    share = share > of_rows ? share : of_rows;
    return share < 0.999 ? share : 0.999;
}

double hr_csv_reader_rest_of_part(const struct hr_csv_reader *reader)
{
    const struct hr_csv_feed *feed = &reader->source.feed;
    uint64_t used = bytes_used(reader);
    bool is_known = feed->text->origin->pipe == NULL && reader->nrows == UINT64_MAX && used > 0;
    return is_known ? (double)(feed->pieces.end - feed->used) / (double)used : 0;
}
