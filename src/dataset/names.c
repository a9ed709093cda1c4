#include "dataset/names.h"

#include <stdio.h>
#include <string.h>

static int compare_names(const void *one, const void *other)
{
    return strcmp(((const struct hr_named_field *)one)->name,
                  ((const struct hr_named_field *)other)->name);
}

static int compare_names_and_places(const void *a, const void *b)
{
    const struct hr_named_field *one = a;
    const struct hr_named_field *other = b;
    int order = compare_names(one, other);
    return order != 0 ? order : (one->field > other->field) - (one->field < other->field);
}

static uint32_t find_column(const struct hr_dataset_file *file, const char *name)
{
    const struct hr_named_field *found =
        bsearch(&(struct hr_named_field){.name = (char *)name}, file->columns, file->column_count,
                sizeof *found, compare_names);
    return found != NULL ? found->field : HR_NO_FIELD;
}

/* The index keeps the old name until all repeats have new ones. */
static int rename_repeat(struct hr_dataset_file *file, struct hr_named_field column, size_t *suffix)
{
    char *name = NULL;
    do {
        free(name);
        if (asprintf(&name, "%s_%zu", column.name, ++*suffix) < 0) {
            return hr_fail_no_memory();
        }
    } while (find_column(file, name) != HR_NO_FIELD);
    file->data.schema.fields[column.field].name = name;
    file->repeats_names = true;
    return 0;
}

static int rename_repeats(struct hr_dataset_file *file)
{
    struct hr_named_field *columns = file->columns;
    size_t suffix = 0;
    int rc = 0;
    for (size_t i = 1; rc == 0 && i < file->column_count; i++) {
        if (compare_names(&columns[i - 1], &columns[i]) == 0) {
            rc = rename_repeat(file, columns[i], &suffix);
        } else {
            suffix = 0;
        }
    }
    for (size_t i = 0; i < file->column_count; i++) {
        char *name = file->data.schema.fields[columns[i].field].name;
        if (name != columns[i].name) {
            free(columns[i].name);
            columns[i].name = name;
        }
    }
    return rc;
}

int hr_names_index(struct hr_dataset_file *file)
{
    const struct hr_schema *schema = &file->data.schema;
    file->columns = calloc((size_t)schema->count + 1, sizeof *file->columns);
    if (file->columns == NULL) {
        return hr_fail_no_memory();
    }
    file->column_count = 0;
    for (uint32_t i = 0; i < schema->count; i = schema->fields[i].end) {
        file->columns[file->column_count++] = (struct hr_named_field){schema->fields[i].name, i};
    }
    qsort(file->columns, file->column_count, sizeof *file->columns, compare_names_and_places);
    int rc = rename_repeats(file);
    if (file->repeats_names) {
        qsort(file->columns, file->column_count, sizeof *file->columns, compare_names);
    }
    return rc;
}

/* Among the siblings from `first` up to `end`, whose names may have dots of their own. */
static uint32_t find_member(const struct hr_schema *schema, uint32_t first, uint32_t end,
                            const char *path)
{
    uint32_t found = HR_NO_FIELD;
    for (uint32_t i = first; i < end; i = schema->fields[i].end) {
        const struct hr_field *field = &schema->fields[i];
        size_t length = strlen(field->name);
        if (strncmp(path, field->name, length) != 0) {
            continue;
        }
        if (path[length] == '\0') {
            return i;
        }
        if (found == HR_NO_FIELD && path[length] == '.' && field->type.kind == HR_COLUMN_STRUCT) {
            found = find_member(schema, i + 1, field->end, path + length + 1);
        }
    }
    return found;
}

uint32_t hr_names_find(const struct hr_dataset_file *file, const char *name, bool may_be_member)
{
    uint32_t field = find_column(file, name);
    return field == HR_NO_FIELD && may_be_member && strchr(name, '.') != NULL
               ? find_member(&file->data.schema, 0, file->data.schema.count, name)
               : field;
}
