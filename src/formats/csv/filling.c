#include "formats/csv/filling.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/resources.h"

/* From here on it is worth asking how much memory there is. */
#define LARGE_TABLE (256 * HR_MIB)

static int new_table(const struct hr_csv_layout *layout, int device, hr_table **table)
{
    struct hr_schema schema = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < layout->columns.wanted.count; i++) {
        const struct hr_csv_column_state *column = hr_csv_column_at(&layout->columns.wanted, i);
        struct hr_field field = {(char *)column->name, column->type, .is_nullable = true,
                                 .parent = HR_NO_FIELD};
        rc = hr_schema_add(&schema, &field);
    }
    *table = NULL;
    if (rc == 0) {
        rc = hr_table_new(device, &schema, table);
    }
    hr_schema_free(&schema);
    return rc;
}

static int start(struct hr_csv_filling *filling)
{
    if (filling->table != NULL) {
        return 0;
    }
    filling->outputs = calloc(filling->layout->columns.wanted.count + 1, sizeof *filling->outputs);
    return filling->outputs != NULL
               ? new_table(filling->layout, filling->engine->device, &filling->table)
               : hr_fail_no_memory();
}

/*
 * What to allow beyond an estimate. The host's untouched memory is free. Each estimate that proves
 * too low doubles it, so that a file is moved only a few times however it goes on.
 */
static double margin(const struct hr_csv_filling *filling)
{
    double first = filling->engine->device == HR_DEVICE_HOST ? 0.25 : 1.0 / 16;
    return first * (1U << hr_min(filling->regrowths, 4));
}

static uint64_t foresee(const struct hr_csv_filling *filling, uint64_t so_far, double share)
{
    return share < 1 ? (uint64_t)((double)so_far / share * (1 + margin(filling))) : so_far;
}

/* A dense start can foretell far more than there is. This share asks only for twice the need. */
static double modest(double share)
{
    return share < 0.5 ? 0.5 : 1;
}

static int make_room_for_rows(struct hr_csv_filling *filling, double share)
{
    hr_table *table = filling->table;
    uint64_t rows = table->rows + filling->engine->batch.grid.row_count;
    if (rows <= table->capacity) {
        return 0;
    }
    filling->regrowths += table->rows > 0;
    int rc = hr_table_move_values(table, foresee(filling, rows, share), &filling->engine->copier);
    return rc == -ENOMEM && share < 1 ? make_room_for_rows(filling, modest(share)) : rc;
}

/*
 * The host grants any allocation, and kills the process that then touches too much. A table whose
 * start foretells many times the memory is refused before it has filled that.
 */
static int check_host_memory(struct hr_csv_filling *filling)
{
    const hr_table *table = filling->table;
    const struct hr_csv_grid *grid = &filling->engine->batch.grid;
    uint64_t used = hr_table_values_size(table, table->rows);
    uint64_t added = hr_table_values_size(table, grid->row_count);
    bool moves = table->rows + grid->row_count > table->capacity;
    for (size_t i = 0; i < table->count; i++) {
        used += table->columns[i].shown.text_size;
    }
    if (table->device != HR_DEVICE_HOST || used + added < LARGE_TABLE) {
        return 0;
    }
    filling->budget = filling->budget > 0 ? filling->budget : used + hr_available_memory();
    double foretold = (double)(used + added) * (1 + filling->least_growth);
    if (used + added + grid->size + (moves ? used : 0) < filling->budget - (filling->budget / 16) &&
        foretold < 8.0 * (double)filling->budget) {
        return 0;
    }
    return hr_fail(HR_ERROR_SYSTEM, ENOMEM,
                   "its table would take about %.1f GB, and %.1f GB of memory are available; pick "
                   "some columns, or scan it",
                   foretold / 1e9, (double)filling->budget / 1e9);
}

int hr_csv_filling_convert(struct hr_csv_filling *filling, double share)
{
    int rc = start(filling);
    if (rc == 0) {
        rc = check_host_memory(filling);
    }
    if (rc == 0) {
        rc = make_room_for_rows(filling, share);
    }
    if (rc != 0) {
        return rc;
    }
    const hr_table *table = filling->table;
    for (size_t i = 0; i < table->count; i++) {
        const struct hr_table_column *column = &table->columns[i];
        const struct hr_csv_column_state *state =
            hr_csv_column_at(&filling->layout->columns.wanted, i);
        filling->outputs[i] = (struct hr_csv_output){.validity = column->validity,
                                                     .values = (void *)column->shown.values,
                                                     .text_size = column->shown.text_size,
                                                     .type = table->schema.fields[i].type,
                                                     .notation = state->notation,
                                                     .position = state->position,
                                                     .traits = state->traits};
    }
    return hr_csv_engine_convert(filling->engine, filling->outputs, table->count, table->rows);
}

static uint64_t text_needed(const struct hr_csv_filling *filling, size_t column)
{
    return filling->outputs[column].text_size + filling->outputs[column].text_added;
}

static int grow_text(struct hr_csv_filling *filling, double share)
{
    hr_table *table = filling->table;
    uint64_t all = 0;
    for (size_t i = 0; i < table->count; i++) {
        all += foresee(filling, text_needed(filling, i), share);
    }
    /* For columns that have been nearly empty so far. */
    uint64_t slack =
        share < 1 ? (uint64_t)((double)all * margin(filling)) / hr_max(table->count, 1) : 0;
    for (size_t i = 0; i < table->count; i++) {
        table->columns[i].text_capacity = foresee(filling, text_needed(filling, i), share) + slack;
    }
    int rc = hr_table_move_text(table, &filling->engine->copier);
    return rc == -ENOMEM && share < 1 ? grow_text(filling, modest(share)) : rc;
}

static int widen_offsets(struct hr_csv_filling *filling, size_t index)
{
    struct hr_csv_column_state *column = hr_csv_column_at(&filling->layout->columns.wanted, index);
    if (!column->is_guessed) {
        return hr_fail_argument("column %s has over 2 GiB of text; give it the type large_string",
                                hr_excerpt_of(column->name).text);
    }
    column->type.width = sizeof(int64_t);
    int rc = hr_table_widen_offsets(filling->table, index, &filling->engine->copier);
    return rc < 0 ? rc : HR_CSV_CONVERT_AGAIN;
}

static int make_room_for_text(struct hr_csv_filling *filling, double share)
{
    const hr_table *table = filling->table;
    bool has_room = true;
    for (size_t i = 0; i < table->count; i++) {
        const struct hr_table_column *column = &table->columns[i];
        if (column->shown.width == sizeof(int32_t) && text_needed(filling, i) > INT32_MAX) {
            return widen_offsets(filling, i);
        }
        has_room &=
            column->shown.kind != HR_COLUMN_STRING ||
            (column->shown.text != NULL && text_needed(filling, i) <= column->text_capacity);
    }
    filling->regrowths += !has_room && table->rows > 0;
    return has_room ? 0 : grow_text(filling, share);
}

int hr_csv_filling_keep(struct hr_csv_filling *filling, double share)
{
    hr_table *table = filling->table;
    int rc = make_room_for_text(filling, share);
    if (rc != 0) {
        return rc;
    }
    table->rows += filling->engine->batch.grid.row_count;
    for (size_t i = 0; i < table->count; i++) {
        hr_column *column = &table->columns[i].shown;
        filling->outputs[i].text = (uint8_t *)column->text;
        column->text_size = text_needed(filling, i);
        column->null_count += filling->outputs[i].nulls;
    }
    return hr_csv_engine_copy_strings(filling->engine, filling->outputs);
}

void hr_csv_filling_discard(struct hr_csv_filling *filling)
{
    hr_table_free(filling->table);
    free(filling->outputs);
    *filling = (struct hr_csv_filling){.layout = filling->layout, .engine = filling->engine};
}

static bool is_wasteful(uint64_t used, uint64_t capacity)
{
    return capacity - used > used / 4;
}

/* It is only an economy, so lack of memory for the copy is no failure. */
static int trim(hr_table *table, struct hr_copier *copier)
{
    int rc = is_wasteful(table->rows, table->capacity)
                 ? hr_table_move_values(table, table->rows, copier)
                 : 0;
    uint64_t text = 0;
    for (size_t i = 0; i < table->count; i++) {
        table->columns[i].text_capacity = table->columns[i].shown.text_size;
        text += hr_align_up(table->columns[i].text_capacity, HR_BLOCK_ALIGNMENT);
    }
    if ((rc == 0 || rc == -ENOMEM) && is_wasteful(text, table->text.size)) {
        rc = hr_table_move_text(table, copier);
    }
    return rc == -ENOMEM ? 0 : rc;
}

static int give_empty_buffers(hr_table *table, struct hr_copier *copier)
{
    int rc = hr_table_move_values(table, 0, copier);
    return rc < 0 ? rc : hr_table_move_text(table, copier);
}

int hr_csv_filling_finish(struct hr_csv_filling *filling, hr_table **table)
{
    struct hr_csv_engine *engine = filling->engine;
    int rc = start(filling);
    if (rc == 0 && filling->table->rows == 0) {
        rc = give_empty_buffers(filling->table, &engine->copier);
    } else if (rc == 0 && engine->device != HR_DEVICE_HOST) {
        rc = trim(filling->table, &engine->copier);
    }
    if (rc == 0) {
        rc = hr_csv_engine_wait(engine);
    }
    if (rc == 0) {
        hr_table_seal(filling->table);
        *table = hr_table_retain(filling->table);
    }
    hr_csv_filling_discard(filling);
    return rc;
}

int hr_csv_empty_table(const struct hr_csv_layout *layout, hr_table **table)
{
    int rc = new_table(layout, HR_DEVICE_HOST, table);
    if (rc == 0) {
        rc = give_empty_buffers(*table, NULL);
    }
    if (rc == 0) {
        hr_table_seal(*table);
        rc = hr_table_annotate(*table, layout->notes.text.data, layout->warnings.text.data);
    }
    return rc;
}
