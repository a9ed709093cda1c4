#include "table/table.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static int keep_text(const char *text, char **copy)
{
    *copy = text != NULL ? strdup(text) : NULL;
    return text != NULL && *copy == NULL ? hr_fail_no_memory() : 0;
}

int hr_table_show_type(hr_table *table, uint32_t index)
{
    const struct hr_field *field = &table->schema.fields[index];
    hr_column *shown = &table->columns[index].shown;
    free((char *)shown->type);
    shown->name = field->name;
    shown->type = hr_field_type_name(&table->schema, index);
    shown->kind = field->type.kind;
    shown->width = field->type.width;
    shown->scale = field->type.scale;
    return shown->type != NULL ? 0 : hr_fail_no_memory();
}

/* Lists the siblings from `first` up to `end`, and returns their number. */
static size_t list_columns(const hr_table *table, uint32_t first, uint32_t end,
                           const hr_column **list)
{
    size_t count = 0;
    for (uint32_t i = first; i < end; i = table->schema.fields[i].end) {
        list[count++] = &table->columns[i].shown;
    }
    return count;
}

static int show_columns(hr_table *table)
{
    const struct hr_schema *schema = &table->schema;
    table->listed = (const hr_column **)calloc(schema->count + 1, sizeof *table->listed);
    if (table->listed == NULL) {
        return hr_fail_no_memory();
    }
    table->count = list_columns(table, 0, schema->count, table->listed);
    const hr_column **next = table->listed + table->count;
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < schema->count; i++) {
        hr_column *shown = &table->columns[i].shown;
        shown->child_count = list_columns(table, i + 1, schema->fields[i].end, next);
        shown->children = shown->child_count > 0 ? next : NULL;
        next += shown->child_count;
        rc = hr_table_show_type(table, i);
    }
    return rc;
}

int hr_table_new(int device, const struct hr_schema *schema, hr_table **table)
{
    hr_table *made = calloc(1, sizeof *made + (schema->count * sizeof made->columns[0]));
    *table = NULL;
    if (made == NULL) {
        return hr_fail_no_memory();
    }
    made->references = 1;
    made->device = device;
    int rc = hr_schema_copy(&made->schema, schema);
    if (rc == 0) {
        rc = show_columns(made);
    }
    if (rc != 0) {
        hr_table_free(made);
        return rc;
    }
    *table = made;
    return 0;
}

/* On the host, a buffer with nothing in it is never NULL, which not every consumer allows. */
static const void *or_empty(const void *buffer, int device)
{
    static const _Alignas(HR_BLOCK_ALIGNMENT) uint64_t first_offset = 0;
    return buffer == NULL && device == HR_DEVICE_HOST ? &first_offset : buffer;
}

static void show_data(hr_column *shown, const struct hr_field_data *data, int device)
{
    shown->length = data->length;
    if (shown->kind == HR_COLUMN_NULL) {
        shown->null_count = data->length;
        return;
    }
    shown->null_count = shown->kind != HR_COLUMN_UNION ? data->null_count : 0;
    shown->validity = shown->null_count > 0 ? data->validity : NULL;
    shown->values = shown->kind != HR_COLUMN_STRUCT ? or_empty(data->values, device) : NULL;
    if (hr_kind_has_text(shown->kind)) {
        shown->text = or_empty(data->text, device);
        shown->text_size = data->text_size;
    }
}

int hr_table_assemble(int device, const struct hr_schema *schema, uint64_t rows,
                      const struct hr_field_data *data, struct hr_array *blocks, hr_table **table)
{
    int rc = hr_table_new(device, schema, table);
    if (rc != 0) {
        return rc;
    }
    for (uint32_t i = 0; i < schema->count; i++) {
        show_data(&(*table)->columns[i].shown, &data[i], device);
    }
    (*table)->rows = rows;
    (*table)->blocks = *blocks;
    *blocks = (struct hr_array){0};
    return 0;
}

int hr_table_annotate(hr_table *table, const char *notes, const char *warnings)
{
    int rc = keep_text(notes, &table->notes);
    return rc < 0 ? rc : keep_text(warnings, &table->warnings);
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
    for (uint32_t i = 0; i < table->schema.count; i++) {
        free((char *)table->columns[i].shown.type);
    }
    for (size_t i = 0; i < table->blocks.count; i++) {
        hr_block_free((struct hr_block *)table->blocks.items + i);
    }
    free(table->blocks.items);
    free((void *)table->listed);
    hr_schema_free(&table->schema);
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
    return index < table->count ? table->listed[index] : NULL;
}

const char *hr_table_notes(const hr_table *table)
{
    return table->notes != NULL ? table->notes : "";
}

const char *hr_table_warnings(const hr_table *table)
{
    return table->warnings != NULL ? table->warnings : "";
}
