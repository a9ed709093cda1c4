#include "table/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/arith.h"
#include "base/error.h"

hr_table *hr_table_new(int device, size_t count)
{
    hr_table *table = calloc(1, sizeof *table + (count * sizeof table->columns[0]));
    if (table != NULL) {
        table->references = 1;
        table->device = device;
        table->count = count;
    }
    return table;
}

static int keep_text(const char *text, char **copy)
{
    *copy = text != NULL ? strdup(text) : NULL;
    return text != NULL && *copy == NULL ? hr_fail_no_memory() : 0;
}

static void set_type(struct hr_table_column *column, struct hr_type type)
{
    column->type = type;
    column->type_name = hr_type_name(type);
    column->shown.type = column->type_name.text;
    column->shown.kind = type.kind;
    column->shown.width = type.width;
    column->shown.scale = type.scale;
}

int hr_table_describe(hr_table *table, size_t index, const char *name, struct hr_type type)
{
    struct hr_table_column *column = &table->columns[index];
    set_type(column, type);
    return keep_text(name, (char **)&column->shown.name);
}

int hr_table_annotate(hr_table *table, const char *notes, const char *warnings)
{
    int rc = keep_text(notes, &table->notes);
    return rc < 0 ? rc : keep_text(warnings, &table->warnings);
}

/* In whole words, as kernels write them. */
static uint64_t bitmap_size(uint64_t rows)
{
    return hr_divide_up(rows, 32) * sizeof(uint32_t);
}

static uint64_t values_size(struct hr_type type, uint64_t rows)
{
    return type.kind == HR_COLUMN_BOOL ? bitmap_size(rows)
                                       : (rows + (type.kind == HR_COLUMN_STRING)) * type.width;
}

uint64_t hr_table_values_size(const hr_table *table, uint64_t rows)
{
    uint64_t size = 0;
    for (size_t i = 0; i < table->count; i++) {
        size += values_size(table->columns[i].type, rows) + bitmap_size(rows);
    }
    return size;
}

/* Lays buffers out one after another. Without a block it only adds up their sizes. */
struct placer {
    struct hr_copier *copier;
    struct hr_block block;
    uint64_t size;
    int rc;
};

/* Returns where the buffer now is. */
static void *place(struct placer *placer, const void *buffer, uint64_t used, uint64_t capacity)
{
    uint64_t offset = placer->size;
    placer->size += hr_align_up(capacity, HR_BLOCK_ALIGNMENT);
    if (placer->block.data == NULL) {
        return (void *)buffer;
    }
    void *to = placer->block.data + offset;
    if (placer->rc == 0 && used > 0) {
        placer->rc = placer->copier != NULL ? placer->copier->copy(placer->copier, to, buffer, used)
                                            : hr_copy(to, buffer, used);
    }
    return to;
}

static void place_values(hr_table *table, uint64_t capacity, struct placer *placer)
{
    static const uint64_t first_offset = 0;
    for (size_t i = 0; i < table->count; i++) {
        struct hr_table_column *column = &table->columns[i];
        /* The first row brings the offset 0 with it, so only a table that stays empty lacks it. */
        column->shown.values =
            place(placer, capacity > 0 ? column->shown.values : &first_offset,
                  table->rows > 0 || capacity == 0 ? values_size(column->type, table->rows) : 0,
                  values_size(column->type, capacity));
        column->validity =
            place(placer, column->validity, bitmap_size(table->rows), bitmap_size(capacity));
    }
}

static void place_text(hr_table *table, uint64_t unused, struct placer *placer)
{
    (void)unused;
    for (size_t i = 0; i < table->count; i++) {
        hr_column *shown = &table->columns[i].shown;
        if (shown->kind == HR_COLUMN_STRING) {
            shown->text =
                place(placer, shown->text, shown->text_size, table->columns[i].text_capacity);
        }
    }
}

static int move(hr_table *table, struct hr_block *block, uint64_t capacity,
                void (*lay_out)(hr_table *, uint64_t, struct placer *), struct hr_copier *copier)
{
    struct placer placer = {.copier = copier};
    lay_out(table, capacity, &placer);
    int rc = hr_block_alloc(&placer.block, table->device, placer.size);
    if (rc < 0) {
        return rc;
    }
    placer.size = 0;
    lay_out(table, capacity, &placer);
    if (placer.rc == 0 && copier != NULL && block->data != NULL) {
        placer.rc = copier->wait(copier);
    }
    hr_block_free(block);
    *block = placer.block;
    if (placer.rc == -ENOMEM) {
        /* That code would invite another try, and the contents are lost. */
        struct hr_saved_error error;
        hr_error_save(&error);
        error.code = -EIO;
        return hr_error_restore(&error);
    }
    return placer.rc;
}

int hr_table_move_values(hr_table *table, uint64_t capacity, struct hr_copier *copier)
{
    int rc = move(table, &table->values, capacity, place_values, copier);
    table->capacity = rc == 0 ? capacity : table->capacity;
    return rc;
}

int hr_table_move_text(hr_table *table, struct hr_copier *copier)
{
    return move(table, &table->text, 0, place_text, copier);
}

/* It goes by way of the host, since it happens once at most, after 2 GiB of text. */
int hr_table_widen_offsets(hr_table *table, size_t index, struct hr_copier *copier)
{
    struct hr_table_column *column = &table->columns[index];
    uint64_t count = table->rows + 1;
    struct hr_block block;
    int rc = hr_block_alloc(&block, HR_DEVICE_HOST, count * (sizeof(int64_t) + sizeof(int32_t)));
    if (rc < 0) {
        return rc;
    }
    int64_t *wide = (int64_t *)block.data;
    int32_t *narrow = (int32_t *)(wide + count);
    rc = copier->copy(copier, narrow, column->shown.values, count * sizeof *narrow);
    if (rc == 0) {
        rc = copier->wait(copier);
    }
    if (rc == 0) {
        for (uint64_t i = 0; i < count; i++) {
            wide[i] = narrow[i];
        }
        set_type(column, (struct hr_type){.kind = HR_COLUMN_STRING, .width = sizeof *wide});
        column->shown.values = wide;
        rc = hr_table_move_values(table, table->capacity, copier);
    }
    hr_block_free(&block);
    return rc;
}

void hr_table_seal(hr_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        struct hr_table_column *column = &table->columns[i];
        column->shown.validity = column->shown.null_count > 0 ? column->validity : NULL;
        if (column->shown.kind == HR_COLUMN_NULL) {
            column->shown.validity = NULL;
            column->shown.values = NULL;
        }
    }
}

hr_table *hr_table_retain(hr_table *table)
{
    table->references++;
    return table;
}

void hr_table_free(hr_table *table)
{
    if (table == NULL || --table->references > 0) {
        return;
    }
    for (size_t i = 0; i < table->count; i++) {
        free((char *)table->columns[i].shown.name);
    }
    hr_block_free(&table->values);
    hr_block_free(&table->text);
    free(table->notes);
    free(table->warnings);
    free(table);
}

int hr_table_device(const hr_table *table)
{
    return table->device;
}

uint64_t hr_table_row_count(const hr_table *table)
{
    return table->rows;
}

size_t hr_table_column_count(const hr_table *table)
{
    return table->count;
}

const hr_column *hr_table_column(const hr_table *table, size_t index)
{
    return index < table->count ? &table->columns[index].shown : NULL;
}

const char *hr_table_notes(const hr_table *table)
{
    return table->notes != NULL ? table->notes : "";
}

const char *hr_table_warnings(const hr_table *table)
{
    return table->warnings != NULL ? table->warnings : "";
}

/* Points `copy` at the other's buffers, to be moved from there. */
static int borrow_columns(hr_table *copy, const hr_table *table)
{
    int rc = hr_table_annotate(copy, table->notes, table->warnings);
    copy->rows = table->rows;
    for (size_t i = 0; rc == 0 && i < table->count; i++) {
        const struct hr_table_column *from = &table->columns[i];
        struct hr_table_column *to = &copy->columns[i];
        rc = hr_table_describe(copy, i, from->shown.name, from->type);
        to->validity = from->validity;
        to->shown.null_count = from->shown.null_count;
        to->shown.values = from->shown.values;
        to->shown.text = from->shown.text;
        to->shown.text_size = from->shown.text_size;
        to->text_capacity = from->shown.text_size;
    }
    return rc;
}

int hr_table_to_host(hr_table *table, hr_table **result)
{
    if (table == NULL || result == NULL) {
        return hr_fail_argument("hr_table_to_host was given NULL");
    }
    if (table->device == HR_DEVICE_HOST) {
        *result = hr_table_retain(table);
        return 0;
    }
    *result = NULL;
    hr_table *copy = hr_table_new(HR_DEVICE_HOST, table->count);
    int rc = copy != NULL ? borrow_columns(copy, table) : hr_fail_no_memory();
    if (rc == 0) {
        rc = hr_table_move_values(copy, table->rows, NULL);
    }
    if (rc == 0) {
        rc = hr_table_move_text(copy, NULL);
    }
    if (rc != 0) {
        hr_table_free(copy);
        return rc;
    }
    hr_table_seal(copy);
    *result = copy;
    return 0;
}
