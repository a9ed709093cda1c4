/* Lends tables through Arrow's C interfaces. A consumer may move a child out and keep only that. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "table/table.h"

/* It has copies of its text, so that a schema keeps no column's memory alive. */
struct schema_loan {
    struct hr_type_text format;
    char *name;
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
    free(loan->name);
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

/* This and the next two return false for lack of memory, and then leave nothing to release. */
static bool lend_schema(const hr_table *table, size_t index, struct ArrowSchema *schema)
{
    const struct hr_table_column *column = index < table->count ? &table->columns[index] : NULL;
    size_t count = column != NULL ? 0 : table->count;
    struct schema_loan *loan = calloc(1, sizeof *loan + (count * sizeof loan->children[0]));
    *schema = (struct ArrowSchema){0};
    if (loan == NULL) {
        return false;
    }
    loan->format = column != NULL ? hr_type_format(column->type) : (struct hr_type_text){"+s"};
    loan->name = strdup(column != NULL ? column->shown.name : "");
    loan->pointers = (struct ArrowSchema **)calloc(count + 1, sizeof *loan->pointers);
    *schema = (struct ArrowSchema){.format = loan->format.text,
                                   .name = loan->name,
                                   .flags = column != NULL ? ARROW_FLAG_NULLABLE : 0,
                                   .n_children = (int64_t)count,
                                   .children = loan->pointers,
                                   .release = release_schema,
                                   .private_data = loan};
    bool is_whole = loan->name != NULL && loan->pointers != NULL;
    for (size_t i = 0; is_whole && i < count; i++) {
        loan->pointers[i] = &loan->children[i];
        is_whole = lend_schema(table, i, &loan->children[i]);
    }
    if (!is_whole) {
        release_schema(schema);
    }
    return is_whole;
}

static bool lend_array(hr_table *table, size_t index, struct ArrowArray *array)
{
    const hr_column *column = hr_table_column(table, index);
    size_t count = column != NULL ? 0 : table->count;
    struct array_loan *loan = calloc(1, sizeof *loan + (count * sizeof loan->children[0]));
    *array = (struct ArrowArray){0};
    if (loan == NULL) {
        return false;
    }
    loan->table = hr_table_retain(table);
    loan->pointers = (struct ArrowArray **)calloc(count + 1, sizeof *loan->pointers);
    *array = (struct ArrowArray){.length = (int64_t)table->rows,
                                 .n_buffers = 1,
                                 .n_children = (int64_t)count,
                                 .buffers = loan->buffers,
                                 .children = loan->pointers,
                                 .release = release_array,
                                 .private_data = loan};
    if (column != NULL) {
        array->null_count = (int64_t)column->null_count;
        array->n_buffers =
            column->kind == HR_COLUMN_NULL ? 0 : 2 + (column->kind == HR_COLUMN_STRING);
        loan->buffers[0] = column->validity;
        loan->buffers[1] = column->values;
        loan->buffers[2] = column->text;
    }
    bool is_whole = loan->pointers != NULL;
    for (size_t i = 0; is_whole && i < count; i++) {
        loan->pointers[i] = &loan->children[i];
        is_whole = lend_array(table, i, &loan->children[i]);
    }
    if (!is_whole) {
        release_array(array);
    }
    return is_whole;
}

/* It has no event, since the data is complete. */
static bool lend_device_array(hr_table *table, size_t index, struct ArrowDeviceArray *array)
{
    memset(array, 0, sizeof *array);
    array->device_type = table->device >= 0 ? ARROW_DEVICE_CUDA : ARROW_DEVICE_CPU;
    array->device_id = table->device >= 0 ? table->device : -1;
    return lend_array(table, index, &array->array);
}

int hr_table_export(hr_table *table, size_t column, struct ArrowSchema *schema,
                    struct ArrowDeviceArray *array)
{
    if (table == NULL || (column != HR_ALL_COLUMNS && column >= table->count)) {
        return hr_fail_argument("there is no such table or column to export");
    }
    if (schema != NULL && !lend_schema(table, column, schema)) {
        return hr_fail_no_memory();
    }
    if (array != NULL && !lend_device_array(table, column, array)) {
        if (schema != NULL) {
            release_schema(schema);
        }
        return hr_fail_no_memory();
    }
    return 0;
}
