/* Flat tables that grow in place, as the CSV reader fills them. */
#include "base/arith.h"
#include "table/table.h"

static uint64_t values_size(const hr_column *column, uint64_t rows)
{
    return hr_values_size(column->kind, column->width, rows);
}

uint64_t hr_table_values_size(const hr_table *table, uint64_t rows)
{
    uint64_t size = 0;
    for (size_t i = 0; i < table->count; i++) {
        size += values_size(&table->columns[i].shown, rows) + hr_bitmap_size(rows);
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
                  table->rows > 0 || capacity == 0 ? values_size(&column->shown, table->rows) : 0,
                  values_size(&column->shown, capacity));
        column->validity =
            place(placer, column->validity, hr_bitmap_size(table->rows), hr_bitmap_size(capacity));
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
        table->schema.fields[index].type.width = sizeof *wide;
        column->shown.values = wide;
        rc = hr_table_show_type(table, (uint32_t)index);
    }
    if (rc == 0) {
        rc = hr_table_move_values(table, table->capacity, copier);
    }
    hr_block_free(&block);
    return rc;
}

void hr_table_seal(hr_table *table)
{
    for (size_t i = 0; i < table->count; i++) {
        struct hr_table_column *column = &table->columns[i];
        column->shown.length = table->rows;
        column->shown.validity = column->shown.null_count > 0 ? column->validity : NULL;
        if (column->shown.kind == HR_COLUMN_NULL) {
            column->shown.validity = NULL;
            column->shown.values = NULL;
        }
    }
}
