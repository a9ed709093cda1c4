/* Lends tables through Arrow's C interfaces. A consumer may move a child out and keep only that. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "table/table.h"

/* It has copies of its text, so that a schema keeps no column's memory alive. */
struct schema_loan {
    char *format;
    char *name;
    struct hr_metadata metadata;
    struct ArrowSchema **pointers;
    struct ArrowSchema children[];
};

struct array_loan {
    hr_table *table;
    const void *buffers[3];
    struct ArrowArray **pointers;
    struct ArrowArray children[];
};

static void release_schema(struct ArrowSchema *schema)
{
    struct schema_loan *loan = schema->private_data;
    for (int64_t i = 0; i < schema->n_children; i++) {
        if (loan->children[i].release != NULL) {
            loan->children[i].release(&loan->children[i]);
        }
    }
    free(loan->format);
    free(loan->name);
    free(loan->metadata.bytes);
    free((void *)loan->pointers);
    free(loan);
    schema->release = NULL;
}

static void release_array(struct ArrowArray *array)
{
    struct array_loan *loan = array->private_data;
    for (int64_t i = 0; i < array->n_children; i++) {
        if (loan->children[i].release != NULL) {
            loan->children[i].release(&loan->children[i]);
        }
    }
    hr_table_free(loan->table);
    free((void *)loan->pointers);
    free(loan);
    array->release = NULL;
}

/* The table as one struct column. It alone has no name. */
static hr_column whole_of(const hr_table *table)
{
    return (hr_column){.kind = HR_COLUMN_STRUCT,
                       .length = table->rows,
                       .child_count = table->count,
                       .children = table->listed};
}

/* Arrow wants neither a map's entries nor its keys to be nullable. */
static bool is_nullable(const struct hr_schema *schema, uint32_t index)
{
    for (uint32_t back = 1; back <= 2 && back <= index; back++) {
        if (schema->fields[index - back].type.kind == HR_COLUMN_MAP) {
            return false;
        }
    }
    return schema->fields[index].is_nullable || schema->fields[index].type.kind == HR_COLUMN_NULL;
}

/* Returns false for lack of memory, as do the functions that lend. */
static bool describe(const hr_table *table, const hr_column *column, struct ArrowSchema *schema)
{
    struct schema_loan *loan = schema->private_data;
    struct hr_metadata metadata = table->schema.metadata;
    if (column->name != NULL) {
        uint32_t index = hr_table_field_of(table, column);
        metadata = table->schema.fields[index].metadata;
        schema->flags = is_nullable(&table->schema, index) ? ARROW_FLAG_NULLABLE : 0;
        loan->format = hr_field_format(&table->schema, index);
    } else {
        loan->format = strdup("+s");
    }
    loan->name = strdup(column->name != NULL ? column->name : "");
    int rc = hr_metadata_copy(&loan->metadata, metadata);
    schema->format = loan->format;
    schema->name = loan->name;
    schema->metadata = loan->metadata.bytes;
    return rc == 0 && loan->format != NULL && loan->name != NULL;
}

/* After a failure, the functions that lend leave nothing to release. */
static bool lend_schema(const hr_table *table, const hr_column *column, struct ArrowSchema *schema)
{
    size_t count = column->child_count;
    struct schema_loan *loan = calloc(1, sizeof *loan + (count * sizeof loan->children[0]));
    *schema = (struct ArrowSchema){0};
    if (loan == NULL) {
        return false;
    }
    loan->pointers = (struct ArrowSchema **)calloc(count + 1, sizeof *loan->pointers);
    *schema = (struct ArrowSchema){.n_children = (int64_t)count,
                                   .children = loan->pointers,
                                   .release = release_schema,
                                   .private_data = loan};
    bool is_whole = loan->pointers != NULL && describe(table, column, schema);
    for (size_t i = 0; is_whole && i < count; i++) {
        loan->pointers[i] = &loan->children[i];
        is_whole = lend_schema(table, column->children[i], &loan->children[i]);
    }
    if (!is_whole) {
        release_schema(schema);
    }
    return is_whole;
}

static int64_t list_buffers(const hr_column *column, const void **buffers)
{
    buffers[0] = column->kind == HR_COLUMN_UNION ? column->values : column->validity;
    buffers[1] = column->values;
    buffers[2] = column->text;
    switch (column->kind) {
    case HR_COLUMN_NULL:
        return 0;
    case HR_COLUMN_STRUCT:
    case HR_COLUMN_UNION:
        return 1;
    default:
        return 2 + hr_kind_has_text(column->kind);
    }
}

static bool lend_array(hr_table *table, const hr_column *column, struct ArrowArray *array)
{
    size_t count = column->child_count;
    struct array_loan *loan = calloc(1, sizeof *loan + (count * sizeof loan->children[0]));
    *array = (struct ArrowArray){0};
    if (loan == NULL) {
        return false;
    }
    loan->table = hr_table_retain(table);
    loan->pointers = (struct ArrowArray **)calloc(count + 1, sizeof *loan->pointers);
    *array = (struct ArrowArray){.length = (int64_t)column->length,
                                 .null_count = (int64_t)column->null_count,
                                 .n_buffers = list_buffers(column, loan->buffers),
                                 .n_children = (int64_t)count,
                                 .buffers = loan->buffers,
                                 .children = loan->pointers,
                                 .release = release_array,
                                 .private_data = loan};
    bool is_whole = loan->pointers != NULL;
    for (size_t i = 0; is_whole && i < count; i++) {
        loan->pointers[i] = &loan->children[i];
        is_whole = lend_array(table, column->children[i], &loan->children[i]);
    }
    if (!is_whole) {
        release_array(array);
    }
    return is_whole;
}

/* It has no event, since the data is complete. */
static bool lend_device_array(hr_table *table, const hr_column *column,
                              struct ArrowDeviceArray *array)
{
    memset(array, 0, sizeof *array);
    array->device_type = table->device >= 0 ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU;
    array->device_id = table->device >= 0 ? table->device : -1;
    return lend_array(table, column, &array->array);
}

int hr_table_export(hr_table *table, size_t column, struct ArrowSchema *schema,
                    struct ArrowDeviceArray *array)
{
    if (table == NULL || (column != HR_ALL_COLUMNS && column >= table->count)) {
        return hr_fail_argument("there is no such table or column to export");
    }
    hr_column whole = whole_of(table);
    const hr_column *lent = column == HR_ALL_COLUMNS ? &whole : table->listed[column];
    if (schema != NULL && !lend_schema(table, lent, schema)) {
        return hr_fail_no_memory();
    }
    if (array != NULL && !lend_device_array(table, lent, array)) {
        if (schema != NULL) {
            release_schema(schema);
        }
        return hr_fail_no_memory();
    }
    return 0;
}
