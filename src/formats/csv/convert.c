/* Converts a batch, and deals with values that do not fit: by new types, or by saying why not. */
#include "formats/csv/faults.h"
#include "formats/csv/reader.h"
#include "formats/csv/types.h"

/* A field that has been fetched to the host. Zero at first; free its block. */
struct fetched {
    struct hr_block block;
    struct hr_csv_field field;
    uint32_t offset;
};

static struct hr_csv_column_state *wanted(const struct hr_csv_reader *reader, size_t index)
{
    return hr_csv_column_at(&reader->layout.columns.wanted, index);
}

/* An empty field always fits, so this one is there. */
static int fetch_field(struct hr_csv_reader *reader, uint32_t number, uint32_t position,
                       struct fetched *fetched)
{
    struct hr_csv_engine *engine = reader->engine;
    const struct hr_csv_index *index = &engine->batch.grid.index;
    const struct hr_csv_rules *rules = &reader->layout.rules;
    struct hr_csv_row row = {0};
    int rc = hr_csv_engine_transfer(engine, &row, &index->rows[number], sizeof row);
    uint32_t field = row.first_field + position;
    uint32_t ends[2] = {UINT32_MAX, 0}; /* the field before's, and its own */
    if (rc == 0) {
        rc = hr_csv_engine_transfer(engine, &ends[field == 0], &index->ends[field - (field > 0)],
                                    sizeof ends[0] * (1 + (field > 0)));
    }
    fetched->offset = ends[0] + 1;
    struct hr_cursor raw;
    if (rc == 0) {
        rc = hr_csv_reader_fetch(reader, fetched->offset, ends[1], &fetched->block, &raw);
    }
    if (rc == 0 && position == 0) {
        /* That has the lines between the rows in it too. */
        row.start -= fetched->offset;
        raw.at += hr_csv_row_start(&(struct hr_csv_grid){.text = raw.at, .index.rows = &row}, 0);
        fetched->offset += row.start;
    }
    if (rc == 0) {
        fetched->field = hr_csv_unwrap(raw, rules->quote, rules->dialect.skips_spaces);
    }
    return rc;
}

/* Has all cells looked at in the columns where converting them has not shown all that matters. */
static int examine(struct hr_csv_reader *reader)
{
    struct hr_csv_output *outputs = reader->filling.outputs;
    bool is_needed = false;
    for (size_t i = 0; i < reader->layout.columns.wanted.count; i++) {
        const struct hr_csv_column_state *column = wanted(reader, i);
        bool has_misfit =
            outputs[i].first_misfit != HR_CSV_NO_ROW && column->type.kind != HR_COLUMN_STRING;
        if (column->may_widen && (has_misfit || column->is_unsettled)) {
            is_needed = outputs[i].is_examined = true;
            outputs[i].traits = column->traits; /* the conversion may have taken 1.234 wrongly */
            outputs[i].known_sorts = column->traits.flags & HR_SORTS;
        }
    }
    return is_needed ? hr_csv_engine_examine(reader->engine, outputs) : 0;
}

static int widen(struct hr_csv_reader *reader, struct fetched *fetched, enum hr_csv_change *change)
{
    bool has_news = false;
    int rc = examine(reader);
    for (size_t i = 0; rc == 0 && i < reader->layout.columns.wanted.count; i++) {
        const struct hr_csv_output *output = &reader->filling.outputs[i];
        struct hr_csv_column_state *column = wanted(reader, i);
        if (!column->may_widen || hr_has_traits(column->traits, output->traits)) {
            continue;
        }
        has_news = true;
        column->traits = output->traits;
        if (output->first_stranger != HR_CSV_NO_ROW) {
            rc = fetch_field(reader, output->first_stranger, output->position, fetched);
            column->stranger = rc == 0 ? hr_excerpt(fetched->field.text) : column->stranger;
            column->typed_lead = 1;
        }
    }
    *change = has_news ? hr_csv_types_update(&reader->layout) : HR_NO_CHANGE;
    return rc;
}

static int refuse(struct hr_csv_reader *reader, const struct hr_csv_column_state *column,
                  uint32_t row, struct fetched *fetched)
{
    uint64_t line;
    int rc = fetch_field(reader, row, column->position, fetched);
    if (rc == 0) {
        rc = hr_csv_reader_line(reader, fetched->offset, &line);
    }
    if (rc != 0) {
        return rc;
    }
    return column->type.kind == HR_COLUMN_STRING
               ? hr_csv_fail_string(line, column->position, column->name, fetched->field)
               : hr_csv_fail_value(line, column->position, column->name, fetched->field,
                                   column->type, column->notation.is_guess);
}

/* A fixed type's first misfit may only be its first fraction, say. Otherwise the earliest is a
 * fault. */
static int learn_or_refuse(struct hr_csv_reader *reader, struct fetched *fetched,
                           enum hr_csv_change *change)
{
    const struct hr_csv_column_state *culprit = NULL;
    uint32_t earliest = HR_CSV_NO_ROW;
    for (size_t i = 0; i < reader->layout.columns.wanted.count; i++) {
        struct hr_csv_column_state *column = wanted(reader, i);
        uint32_t row = reader->filling.outputs[i].first_misfit;
        if (row == HR_CSV_NO_ROW) {
            continue;
        }
        int rc = fetch_field(reader, row, column->position, fetched);
        if (rc != 0) {
            return rc;
        }
        if (!column->may_widen && hr_csv_types_learn(&reader->layout, column, fetched->field)) {
            *change = HR_NEW_SPELLINGS;
        } else if (culprit == NULL || row < earliest ||
                   (row == earliest && column->position < culprit->position)) {
            culprit = column;
            earliest = row;
        }
    }
    return culprit != NULL && *change == HR_NO_CHANGE ? refuse(reader, culprit, earliest, fetched)
                                                      : 0;
}

static void warn_of_stray_quotes(struct hr_csv_reader *reader)
{
    for (size_t i = 0; i < reader->layout.columns.wanted.count; i++) {
        if ((reader->filling.outputs[i].traits.flags & HR_STRAY_QUOTE) != 0) {
            hr_csv_remark_on_column(&reader->layout.warnings, wanted(reader, i)->name,
                                    "has quotes inside quotes that are not doubled, so such values "
                                    "are kept as written; set escape, or quote to none.");
        }
    }
}

int hr_csv_reader_convert(struct hr_csv_reader *reader, double share, bool *is_spoiled)
{
    struct hr_csv_filling *filling = &reader->filling;
    struct fetched fetched = {0};
    enum hr_csv_change change = HR_NEW_SPELLINGS;
    int rc = 0;
    /* The first round finds all of the batch's traits, so one widening does for all columns. */
    for (bool is_first = true; rc == 0 && change != HR_NO_CHANGE; is_first = false) {
        change = HR_NO_CHANGE;
        rc = hr_csv_filling_convert(filling, *is_spoiled ? 1 : share);
        if (rc == 0 && is_first) {
            rc = widen(reader, &fetched, &change);
        }
        if (rc == 0 && change == HR_NO_CHANGE) {
            rc = learn_or_refuse(reader, &fetched, &change);
        }
        if (rc == 0 && change == HR_NEW_MEANINGS) {
            *is_spoiled |= filling->table->rows > 0;
            hr_csv_filling_discard(filling);
        }
        if (rc == 0 && change == HR_NO_CHANGE && !*is_spoiled) {
            warn_of_stray_quotes(reader);
            rc = hr_csv_filling_keep(filling, share);
            change = rc == HR_CSV_CONVERT_AGAIN ? HR_NEW_SPELLINGS : HR_NO_CHANGE;
        }
        rc = rc < 0 ? rc : hr_call_check(reader->access.call);
    }
    hr_block_free(&fetched.block);
    return rc;
}
