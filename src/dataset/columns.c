#include "dataset/columns.h"

#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "dataset/names.h"
#include "dataset/widening.h"
#include "headrace/remote.h"

/* What a message has room for. */
#define MAX_OFFER 400
#define MAX_SHOWN_PATH 250

static struct hr_dataset_column *at(const struct hr_array *list, size_t index)
{
    return (struct hr_dataset_column *)list->items + index;
}

static struct hr_dataset_column *find(const struct hr_array *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(at(list, i)->name, name) == 0) {
            return at(list, i);
        }
    }
    return NULL;
}

static int add(struct hr_array *list, const char *name, bool may_be_member)
{
    if (name == NULL) {
        return hr_fail_argument("a column's name is NULL");
    }
    char *copy = strdup(name);
    struct hr_dataset_column *column = copy != NULL ? hr_array_add(list, sizeof *column) : NULL;
    if (column == NULL) {
        free(copy);
        return hr_fail_no_memory();
    }
    *column = (struct hr_dataset_column){.name = copy, .may_be_member = may_be_member};
    return 0;
}

static int refuse_repeats(const char *const *names, size_t count)
{
    const char **sorted = (const char **)calloc(count + 1, sizeof *sorted);
    if (sorted == NULL) {
        return hr_fail_no_memory();
    }
    memcpy((void *)sorted, (const void *)names, count * sizeof *sorted);
    qsort((void *)sorted, count, sizeof *sorted, hr_compare_strings);
    int rc = 0;
    for (size_t i = 1; rc == 0 && i < count; i++) {
        if (strcmp(sorted[i - 1], sorted[i]) == 0) {
            rc = hr_fail_argument("column '%.100s' is asked for twice", sorted[i]);
        }
    }
    free((void *)sorted);
    return rc;
}

int hr_columns_begin(struct hr_columns *columns, const hr_columnar_options *options)
{
    columns->takes_all = options->columns == NULL;
    int rc = 0;
    for (size_t i = 0; rc == 0 && !columns->takes_all && i < options->column_count; i++) {
        rc = add(&columns->list, options->columns[i], true);
    }
    for (size_t i = 0; rc == 0 && i < options->filter_count; i++) {
        const char *name = options->filters[i].column;
        if (name == NULL || find(&columns->filtered, name) == NULL) {
            rc = add(&columns->filtered, name, true);
        }
    }
    return rc < 0 || columns->takes_all ? rc
                                        : refuse_repeats(options->columns, options->column_count);
}

static int fail_conflict(const struct hr_dataset_column *column, struct hr_tree other,
                         const char *where)
{
    char path[PATH_MAX];
    hr_redact(column->witness, path, sizeof path);
    const char *shown = path + strlen(path) - hr_min(strlen(path), MAX_SHOWN_PATH);
    char *ours = hr_field_type_name(&column->tree, 0);
    char *theirs = hr_field_type_name(other.schema, other.field);
    int rc = ours == NULL || theirs == NULL
                 ? hr_fail_no_memory()
                 : hr_fail_format("column '%.80s' is %.120s %s, but %.120s in '%s%s'", column->name,
                                  theirs, where, ours, shown > path ? "..." : "", shown);
    free(ours);
    free(theirs);
    return rc;
}

static int set_type(struct hr_dataset_column *column, struct hr_tree tree)
{
    hr_schema_free(&column->tree);
    int rc = hr_schema_add_tree(&column->tree, HR_NO_FIELD, tree.schema, tree.field);
    if (rc == 0) {
        column->tree.fields->is_nullable = hr_tree_is_nullable(tree);
    }
    return rc;
}

static int unite_field(struct hr_dataset_column *column, const struct hr_dataset_file *file,
                       uint32_t field)
{
    struct hr_tree tree = {&file->data.schema, field};
    if (hr_tree_root(tree)->type.kind == HR_COLUMN_NULL) {
        return column->tree.count == 0 ? set_type(column, tree) : 0;
    }
    if (column->file_count++ == 0) {
        column->witness = file->data.origin->name;
        return set_type(column, tree);
    }
    if (!hr_trees_agree((struct hr_tree){&column->tree, 0}, tree)) {
        return fail_conflict(column, tree, "here");
    }
    if (hr_tree_widen(&column->tree, tree)) {
        column->witness = file->data.origin->name;
    }
    return 0;
}

/* `is_known` is by field, or NULL. */
static int unite_list(const struct hr_array *list, const struct hr_dataset_file *file,
                      bool *is_known)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < list->count; i++) {
        uint32_t field = hr_names_find(file, at(list, i)->name, at(list, i)->may_be_member);
        rc = field != HR_NO_FIELD ? unite_field(at(list, i), file, field) : 0;
        if (field != HR_NO_FIELD && is_known != NULL) {
            is_known[field] = true;
        }
    }
    return rc;
}

static int unite_all(struct hr_array *list, const struct hr_dataset_file *file)
{
    const struct hr_schema *schema = &file->data.schema;
    bool *is_known = calloc((size_t)schema->count + 1, sizeof *is_known);
    if (is_known == NULL) {
        return hr_fail_no_memory();
    }
    int rc = unite_list(list, file, is_known);
    for (uint32_t i = 0; rc == 0 && i < schema->count; i = schema->fields[i].end) {
        if (!is_known[i]) {
            rc = add(list, schema->fields[i].name, false);
            rc = rc < 0 ? rc : unite_field(at(list, list->count - 1), file, i);
        }
    }
    free(is_known);
    return rc;
}

static void offer_names(struct hr_text *offer, const struct hr_schema *schema)
{
    for (uint32_t i = 0; i < schema->count && offer->length <= MAX_OFFER;
         i = schema->fields[i].end) {
        hr_text_format(offer, "%s'%.100s'", offer->length > 0 ? ", " : "", schema->fields[i].name);
        hr_text_add(offer, offer->length > MAX_OFFER ? " and so on" : "");
    }
}

int hr_columns_unite(struct hr_columns *columns, const struct hr_dataset_file *file)
{
    int rc = 0;
    if (columns->file_count++ == 0) {
        offer_names(&columns->offer, &file->data.schema);
        rc = hr_metadata_copy(&columns->all.metadata, file->data.schema.metadata);
    }
    rc = rc < 0 ? rc : unite_list(&columns->filtered, file, NULL);
    if (rc < 0) {
        return rc;
    }
    return columns->takes_all ? unite_all(&columns->list, file)
                              : unite_list(&columns->list, file, NULL);
}

static bool lacks_any(const struct hr_array *list, const struct hr_partitions *partitions)
{
    for (size_t i = 0; i < list->count; i++) {
        if (at(list, i)->tree.count == 0 &&
            hr_partitions_find(partitions, at(list, i)->name) == HR_NO_FIELD) {
            return true;
        }
    }
    return false;
}

bool hr_columns_need_all_files(const struct hr_columns *columns,
                               const struct hr_partitions *partitions)
{
    for (size_t i = 0; i < columns->filtered.count; i++) {
        const struct hr_dataset_column *column = at(&columns->filtered, i);
        if (column->file_count > 0 && hr_partitions_find(partitions, column->name) != HR_NO_FIELD) {
            return true;
        }
    }
    return lacks_any(&columns->list, partitions) || lacks_any(&columns->filtered, partitions);
}

static int adopt_list(const struct hr_array *list, const struct hr_schema *layout)
{
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < layout->count; i = layout->fields[i].end) {
        struct hr_dataset_column *column = find(list, layout->fields[i].name);
        rc = column != NULL ? set_type(column, (struct hr_tree){layout, i}) : 0;
    }
    return rc;
}

int hr_columns_adopt(struct hr_columns *columns, const struct hr_schema *layout)
{
    if (columns->takes_all) {
        return hr_fail_argument("a layout needs a list of columns");
    }
    offer_names(&columns->offer, layout);
    int rc = hr_metadata_copy(&columns->all.metadata, layout->metadata);
    rc = rc < 0 ? rc : adopt_list(&columns->list, layout);
    return rc < 0 ? rc : adopt_list(&columns->filtered, layout);
}

/* Where a file lacks the column, its folders' value must fit the type that the others have. */
static int unite_key(struct hr_dataset_column *column, struct hr_tree key)
{
    struct hr_tree own = {&column->tree, 0};
    unsigned kind = hr_tree_root(key)->type.kind;
    unsigned own_kind = hr_tree_root(own)->type.kind;
    if (kind == HR_COLUMN_NULL || (kind == HR_COLUMN_INT && hr_kind_has_text(own_kind))) {
        return 0;
    }
    if (!hr_trees_agree(own, key)) {
        return fail_conflict(column, key, "in the folders' names");
    }
    hr_tree_widen(&column->tree, key);
    return 0;
}

static int settle_type(struct hr_columns *columns, struct hr_dataset_column *column,
                       const struct hr_partitions *partitions)
{
    column->key = hr_partitions_find(partitions, column->name);
    struct hr_tree key = {&partitions->keys, column->key};
    if (column->tree.count == 0 && column->key == HR_NO_FIELD) {
        offer_names(&columns->offer, &partitions->keys);
        return hr_fail_argument("there is no column '%.100s'; there are %s", column->name,
                                columns->offer.length > 0 ? columns->offer.data : "none");
    }
    if (column->tree.count == 0) {
        return set_type(column, key);
    }
    if (column->file_count == columns->file_count) {
        return 0;
    }
    column->tree.fields->is_nullable = true;
    return column->key != HR_NO_FIELD ? unite_key(column, key) : 0;
}

static int add_field(struct hr_columns *columns, struct hr_dataset_column *column)
{
    struct hr_field *root = column->tree.fields;
    char *own_name = root->name;
    root->name = column->name;
    column->field = columns->all.count;
    int rc = hr_schema_add_tree(&columns->all, HR_NO_FIELD, &column->tree, 0);
    root->name = own_name;
    hr_schema_free(&column->tree);
    return rc;
}

static int add_fields(struct hr_columns *columns, size_t first,
                      const struct hr_partitions *partitions)
{
    int rc = 0;
    for (size_t i = first; rc == 0 && i < columns->list.count; i++) {
        rc = settle_type(columns, at(&columns->list, i), partitions);
        rc = rc < 0 ? rc : add_field(columns, at(&columns->list, i));
    }
    return rc;
}

static int take_filtered(struct hr_columns *columns)
{
    for (size_t i = 0; i < columns->filtered.count; i++) {
        struct hr_dataset_column *column = at(&columns->filtered, i);
        if (find(&columns->list, column->name) == NULL) {
            struct hr_dataset_column *added = hr_array_add(&columns->list, sizeof *added);
            if (added == NULL) {
                return hr_fail_no_memory();
            }
            *added = *column;
            *column = (struct hr_dataset_column){0};
        }
    }
    return 0;
}

int hr_columns_finish(struct hr_columns *columns, const struct hr_partitions *partitions)
{
    int rc = 0;
    for (uint32_t key = 0; rc == 0 && columns->takes_all && key < partitions->keys.count; key++) {
        const char *name = partitions->keys.fields[key].name;
        rc = find(&columns->list, name) == NULL ? add(&columns->list, name, false) : 0;
    }
    columns->result_count = columns->list.count;
    rc = rc < 0 ? rc : add_fields(columns, 0, partitions);
    rc = rc < 0 ? rc : hr_schema_copy(&columns->result, &columns->all);
    rc = rc < 0 ? rc : take_filtered(columns);
    return rc < 0 ? rc : add_fields(columns, columns->result_count, partitions);
}

const struct hr_dataset_column *hr_columns_find(const struct hr_columns *columns, const char *name)
{
    return find(&columns->list, name);
}

int hr_columns_match(const struct hr_columns *columns, struct hr_dataset_file *file)
{
    file->sources = calloc(columns->list.count + 1, sizeof *file->sources);
    if (file->sources == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < columns->list.count; i++) {
        const struct hr_dataset_column *column = at(&columns->list, i);
        struct hr_tree ours = {&columns->all, column->field};
        struct hr_tree theirs = {&file->data.schema,
                                 hr_names_find(file, column->name, column->may_be_member)};
        bool is_stored =
            theirs.field != HR_NO_FIELD && hr_tree_root(theirs)->type.kind != HR_COLUMN_NULL;
        if (is_stored ? !hr_tree_holds(ours, theirs)
                      : theirs.field == HR_NO_FIELD && !hr_tree_is_nullable(ours)) {
            return hr_fail(HR_ERROR_SYSTEM, ESTALE,
                           "its column '%.100s' has changed since the types were settled",
                           column->name);
        }
        file->sources[i] = is_stored ? theirs.field : HR_NO_FIELD;
    }
    return 0;
}

static void free_list(const struct hr_array *list)
{
    for (size_t i = 0; i < list->count; i++) {
        free(at(list, i)->name);
        hr_schema_free(&at(list, i)->tree);
    }
    free(list->items);
}

void hr_columns_free(struct hr_columns *columns)
{
    free_list(&columns->list);
    free_list(&columns->filtered);
    hr_schema_free(&columns->result);
    hr_schema_free(&columns->all);
    free(columns->offer.data);
    *columns = (struct hr_columns){0};
}
