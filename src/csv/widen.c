/* Deals with values that do not fit: it widens their columns, or says why it cannot. */
#include <stdlib.h>

#include "base/array.h"
#include "base/error.h"
#include "csv/faults.h"
#include "csv/notation.h"
#include "csv/reader.h"

struct misfit {
    uint32_t row;
    uint32_t position;
    struct hr_csv_wanted *column;
};

static int compare_misfits(const void *one, const void *other)
{
    const struct misfit *first = one;
    const struct misfit *second = other;
    return first->row != second->row ? (first->row > second->row) - (first->row < second->row)
                                     : (int)first->position - (int)second->position;
}

/* An empty field always fits, so this one is there. */
static int fetch_field(struct hr_csv_reader *reader, struct misfit misfit, struct hr_block *block,
                       struct hr_csv_field *field, uint32_t *offset)
{
    struct hr_csv_engine *engine = reader->engine;
    const struct hr_csv_index *index = &engine->batch.grid.index;
    const struct hr_csv_rules *rules = &reader->layout.rules;
    struct hr_csv_row row = {0};
    int rc = hr_csv_engine_transfer(engine, &row, &index->rows[misfit.row], sizeof row);
    uint32_t number = row.first_field + misfit.position;
    uint32_t ends[2] = {UINT32_MAX, 0}; /* the field before's, and its own */
    if (rc == 0) {
        rc = hr_csv_engine_transfer(engine, &ends[number == 0], &index->ends[number - (number > 0)],
                                    sizeof ends[0] * (1 + (number > 0)));
    }
    *offset = ends[0] + 1;
    struct hr_cursor raw;
    if (rc == 0) {
        rc = hr_csv_reader_fetch(reader, *offset, ends[1], block, &raw);
    }
    if (rc == 0 && misfit.position == 0) {
        /* That has the lines between the rows in it too. */
        row.start -= *offset;
        raw.at += hr_csv_row_start(&(struct hr_csv_grid){.text = raw.at, .index.rows = &row}, 0);
        *offset += row.start;
    }
    if (rc == 0) {
        *field = hr_csv_unwrap(raw, rules->quote, rules->skips_spaces);
    }
    return rc;
}

/* Returns 1 if the field shows a notation that was not known, under which all must be read again.
 */
static int learn_notation(struct hr_csv_layout *layout, const struct hr_csv_wanted *column,
                          struct hr_csv_fields fields)
{
    struct hr_csv_evidence evidence = {0};
    hr_csv_notation_weigh(layout, column->position, column->type, fields, &evidence);
    return hr_csv_notation_settle(layout, &evidence);
}

/* Returns whether it has. */
static bool widen(struct hr_csv_layout *layout, struct hr_csv_wanted *column,
                  struct hr_csv_fields fields)
{
    const struct hr_csv_rules *rules = &layout->rules;
    if (!column->may_widen || column->type.kind == HR_COLUMN_STRING) {
        return false;
    }
    unsigned last = column->type.kind;
    column->type =
        hr_csv_climb(rules, rules->notation, hr_csv_next_type(column->type), fields, NULL);
    unsigned next = column->type.kind;
    /* A date among numbers makes them text, though it is one of the numbers that ends the climb. */
    bool is_akin = last == HR_COLUMN_NULL || (hr_is_number_kind(last) && hr_is_number_kind(next)) ||
                   (hr_is_time_kind(last) && hr_is_time_kind(next));
    if (!is_akin && !column->has_met_stranger && !hr_csv_is_code(rules, fields.items[0])) {
        hr_csv_warn_of_text(layout, column->position, fields.items[0]);
    }
    column->has_met_stranger |= !is_akin;
    if (next == HR_COLUMN_STRING) {
        column->type.width = layout->string_width;
    }
    return true;
}

static int refuse(struct hr_csv_reader *reader, const struct hr_csv_wanted *column,
                  struct hr_csv_field field, uint32_t offset)
{
    uint64_t line;
    int rc = hr_csv_reader_line(reader, offset, &line);
    const char *name = reader->layout.names[column->position];
    if (rc < 0 || column->type.kind != HR_COLUMN_STRING) {
        return rc < 0 ? rc : hr_csv_fail_value(line, column->position, name, field, column->type);
    }
    const struct hr_csv_input *input = &reader->input;
    reader->wants_last_resort = !input->encoding.is_given && !hr_csv_is_decoded(input) &&
                                !input->has_utf8 && reader->start == 0 &&
                                reader->end >= input->file_size &&
                                hr_looks_like_windows_1252(hr_count_high_bytes(field.text));
    return hr_csv_fail_string(line, column->position, name, field);
}

static int judge_in_order(struct hr_csv_reader *reader, const struct misfit *misfits, size_t count,
                          struct hr_block *block)
{
    struct hr_csv_layout *layout = &reader->layout;
    for (size_t i = 0; i < count; i++) {
        struct hr_csv_field field;
        struct hr_csv_fields fields = {&field, 1};
        uint32_t offset;
        int rc = fetch_field(reader, misfits[i], block, &field, &offset);
        if (rc == 0 && reader->may_widen) {
            rc = learn_notation(layout, misfits[i].column, fields);
        }
        if (rc != 0) {
            rc = rc < 0 ? rc : hr_csv_engine_set_rules(reader->engine, &layout->rules);
            return rc < 0 ? rc : HR_WIDENED;
        }
        /* A column that has just been widened may have a fault on an earlier line. */
        if (!widen(layout, misfits[i].column, fields)) {
            return i > 0 ? HR_WIDENED : refuse(reader, misfits[i].column, field, offset);
        }
    }
    return count > 0 ? HR_WIDENED : 0;
}

int hr_csv_reader_judge(struct hr_csv_reader *reader)
{
    struct hr_array misfits = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < reader->layout.column_count; i++) {
        const struct hr_csv_output *output = &reader->filling.outputs[i];
        if (output->first_misfit == HR_CSV_NO_ROW) {
            continue;
        }
        struct misfit *misfit = hr_array_add(&misfits, sizeof *misfit);
        if (misfit == NULL) {
            rc = hr_fail_no_memory();
        } else {
            *misfit =
                (struct misfit){output->first_misfit, output->position, &reader->layout.columns[i]};
        }
    }
    struct hr_block block = {0};
    if (rc == 0) {
        hr_array_sort(&misfits, 0, sizeof(struct misfit), compare_misfits);
        rc = judge_in_order(reader, misfits.items, misfits.count, &block);
    }
    hr_block_free(&block);
    free(misfits.items);
    return rc;
}
