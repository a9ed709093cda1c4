#include "formats/parquet/schema.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "formats/parquet/footer.h"

#define MAX_PATH_SIZE 200

/* What a field gets as metadata, unless Arrow's schema has said otherwise. */
struct tags {
    int32_t id;
    const char *extension;
};

struct build {
    struct hr_data_file *file;
    struct hr_parquet_footer *footer;
    struct hr_parquet_element *elements;
    uint32_t element_count;
    unsigned timestamp_scale;
    struct tags *tags;
};

/* Where the next field goes. */
struct spot {
    uint32_t parent;
    uint8_t definition;
    uint8_t entry_level;
    uint8_t depth;
};

static bool is_leaf(const struct hr_parquet_element *element)
{
    return element->child_count == 0 && element->type >= 0;
}

/* Sets `end` and `leaf_count` throughout its tree. A list takes two elements for one field. */
static int measure(struct build *build, uint32_t index, unsigned depth)
{
    struct hr_parquet_element *element = &build->elements[index];
    if (depth > 2 * HR_MAX_NESTING) {
        return hr_fail_format("its columns are nested more than %d deep", HR_MAX_NESTING);
    }
    if (element->child_count < 0 ||
        (index > 0 && (uint32_t)element->repetition > HR_PARQUET_REPEATED)) {
        return hr_fail_format("its schema is damaged: field %" PRIu32 " is invalid", index);
    }
    element->end = index + 1;
    element->leaf_count = index > 0 && is_leaf(element);
    for (int32_t i = 0; i < element->child_count; i++) {
        uint32_t child = element->end;
        int rc = child < build->element_count
                     ? measure(build, child, depth + 1)
                     : hr_fail_format("its schema is damaged: it ends within a group");
        if (rc < 0) {
            return rc;
        }
        element->end = build->elements[child].end;
        element->leaf_count += build->elements[child].leaf_count;
    }
    return 0;
}

/* Appends the names down to a field, but only whole characters within MAX_PATH_SIZE. */
static void write_path(const struct hr_schema *schema, uint32_t field, struct hr_text *path)
{
    if (schema->fields[field].parent != HR_NO_FIELD) {
        write_path(schema, schema->fields[field].parent, path);
        hr_text_add(path, ".");
    }
    const char *name = schema->fields[field].name;
    size_t size = strnlen(name, MAX_PATH_SIZE - hr_min(path->length, MAX_PATH_SIZE));
    while ((name[size] & 0xC0) == 0x80) {
        size--;
    }
    hr_text_append(path, name, size);
}

/* Adds a field with the element's name, and moves the spot inside it. */
static int enter(struct build *build, const struct hr_parquet_element *element, struct hr_type type,
                 bool is_optional, struct spot *spot)
{
    struct hr_schema *schema = &build->file->schema;
    char *name = strndup((const char *)element->name.bytes, element->name.size);
    if (name == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_field field = {
        .name = name, .type = type, .is_nullable = is_optional, .parent = spot->parent};
    int rc = strlen(name) == element->name.size && hr_utf8_is_valid(name, false)
                 ? hr_schema_add(schema, &field)
                 : hr_fail_format("the name of field %td of its schema is not UTF-8, or has a NUL",
                                  element - build->elements);
    free(name);
    if (rc == 0) {
        spot->parent = schema->count - 1;
        spot->definition += is_optional;
        build->tags[spot->parent] = (struct tags){.id = element->id};
        build->footer->places[spot->parent] = (struct hr_parquet_place){
            build->footer->column_count, spot->entry_level, spot->definition, spot->depth};
    }
    return rc;
}

static int enter_list(struct build *build, const struct hr_parquet_element *element,
                      hr_column_kind kind, bool is_optional, struct spot *spot)
{
    int rc = enter(build, element, (struct hr_type){.kind = kind, .width = 4}, is_optional, spot);
    spot->entry_level = ++spot->definition;
    spot->depth++;
    return rc;
}

static int add_leaf(struct build *build, const struct hr_parquet_element *element, bool is_optional,
                    struct spot spot)
{
    int rc = enter(build, element, (struct hr_type){0}, is_optional, &spot);
    if (rc < 0) {
        return rc;
    }
    struct hr_text path = {0};
    write_path(&build->file->schema, spot.parent, &path);
    struct hr_parquet_column *column = &build->footer->columns[build->footer->column_count++];
    column->leaf.path = path.data != NULL ? path.data : strdup("");
    if (path.has_failed || column->leaf.path == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_leaf_type found;
    if (hr_parquet_element_type(element, build->timestamp_scale, &found) < 0) {
        return hr_fail_within("column", column->leaf.path);
    }
    struct hr_field *field = &build->file->schema.fields[spot.parent];
    field->type = found.type;
    field->is_nullable |= found.type.kind == HR_COLUMN_NULL;
    build->tags[spot.parent].extension = found.extension;
    build->file->has_free_timestamps |= found.form == HR_FORM_INT96;
    column->field = spot.parent;
    column->has_order = found.has_order;
    column->leaf.type = (enum hr_parquet_type)element->type;
    column->leaf.width = found.width;
    column->leaf.form = (uint8_t)found.form;
    column->leaf.max_definition = spot.definition;
    column->leaf.max_repetition = spot.depth;
    return 0;
}

static int add_value(struct build *build, const struct hr_parquet_element *element,
                     bool is_optional, struct spot spot);

/* One that repeats outside a list or a map is a list of itself. */
static int add_field(struct build *build, const struct hr_parquet_element *element,
                     struct spot spot)
{
    if (element->repetition != HR_PARQUET_REPEATED) {
        return add_value(build, element, element->repetition == HR_PARQUET_OPTIONAL, spot);
    }
    int rc = enter_list(build, element, HR_COLUMN_LIST, false, &spot);
    rc = rc < 0 ? rc : add_value(build, element, false, spot);
    if (rc == 0) {
        build->tags[spot.parent + 1].id = -1;
    }
    return rc;
}

static int refuse_equal_names(const struct hr_schema *schema, uint32_t parent)
{
    struct hr_array names = {0};
    int rc = 0;
    for (uint32_t i = parent + 1; rc == 0 && i < schema->count; i = schema->fields[i].end) {
        rc = hr_array_add_pointer(&names, schema->fields[i].name) ? 0 : hr_fail_no_memory();
    }
    hr_array_sort(&names, 0, sizeof(char *), hr_compare_strings);
    char **sorted = names.items;
    for (size_t i = 1; rc == 0 && i < names.count; i++) {
        if (strcmp(sorted[i - 1], sorted[i]) == 0) {
            rc = hr_fail_format("two fields of a struct are named '%s'", sorted[i]);
        }
    }
    free(names.items);
    return rc;
}

/* Groups with no leaves have no data, not even nulls, and are left out. */
static int add_children(struct build *build, const struct hr_parquet_element *group,
                        struct spot spot)
{
    int rc = 0;
    const struct hr_parquet_element *end = &build->elements[group->end];
    for (const struct hr_parquet_element *child = group + 1; rc == 0 && child < end;
         child = &build->elements[child->end]) {
        rc = child->leaf_count > 0 ? add_field(build, child, spot) : 0;
    }
    return rc;
}

static int add_struct(struct build *build, const struct hr_parquet_element *group, bool is_optional,
                      struct spot spot)
{
    int rc = enter(build, group, (struct hr_type){.kind = HR_COLUMN_STRUCT}, is_optional, &spot);
    rc = rc < 0 ? rc : add_children(build, group, spot);
    return rc < 0 ? rc : refuse_equal_names(&build->file->schema, spot.parent);
}

static bool is_named(struct hr_thrift_binary name, struct hr_thrift_binary stem, const char *ending)
{
    return name.size == stem.size + strlen(ending) &&
           memcmp(name.bytes, stem.bytes, stem.size) == 0 &&
           memcmp(name.bytes + stem.size, ending, strlen(ending)) == 0;
}

/* In the old form of two levels, what repeats is the item and not a wrapper of it. */
static bool has_two_levels(const struct hr_parquet_element *list)
{
    const struct hr_parquet_element *repeated = list + 1;
    return repeated->child_count != 1 || repeated[1].repetition == HR_PARQUET_REPEATED ||
           is_named(repeated->name, (struct hr_thrift_binary){list->name.bytes, 0}, "array") ||
           is_named(repeated->name, list->name, "_tuple");
}

static int add_list(struct build *build, const struct hr_parquet_element *list, bool is_optional,
                    struct spot spot)
{
    int rc = enter_list(build, list, HR_COLUMN_LIST, is_optional, &spot);
    if (rc < 0) {
        return rc;
    }
    return has_two_levels(list) ? add_value(build, list + 1, false, spot)
                                : add_field(build, list + 2, spot);
}

static bool has_key_and_value(const struct build *build, const struct hr_parquet_element *entry)
{
    return entry->child_count == 2 && entry[1].leaf_count > 0 &&
           build->elements[entry[1].end].leaf_count > 0;
}

static int add_map(struct build *build, const struct hr_parquet_element *map, bool is_optional,
                   struct spot spot)
{
    const struct hr_parquet_element *key = map + 2;
    int rc = enter_list(build, map, HR_COLUMN_MAP, is_optional, &spot);
    rc = rc < 0 ? rc : enter(build, map, (struct hr_type){.kind = HR_COLUMN_STRUCT}, false, &spot);
    rc = rc < 0 ? rc : add_field(build, key, spot);
    if (rc < 0) {
        return rc;
    }
    build->tags[spot.parent].id = map[1].id;
    /* Some writers declare optional keys, which Arrow does not allow. */
    build->file->schema.fields[spot.parent + 1].is_nullable = false;
    return add_field(build, &build->elements[key->end], spot);
}

/* A group without the shape that its annotation needs is read as the struct that it is. */
static int add_value(struct build *build, const struct hr_parquet_element *element,
                     bool is_optional, struct spot spot)
{
    if (is_leaf(element)) {
        return add_leaf(build, element, is_optional, spot);
    }
    enum hr_annotation_kind kind = element->annotation.kind;
    if ((kind != HR_ANNOTATION_LIST && kind != HR_ANNOTATION_MAP) || element->child_count != 1 ||
        element[1].repetition != HR_PARQUET_REPEATED) {
        return add_struct(build, element, is_optional, spot);
    }
    return kind == HR_ANNOTATION_MAP && has_key_and_value(build, element + 1)
               ? add_map(build, element, is_optional, spot)
               : add_list(build, element, is_optional, spot);
}

static int add_default(struct hr_metadata *metadata, const char *key, const char *value)
{
    return hr_metadata_has(metadata, key, strlen(key))
               ? 0
               : hr_metadata_add(metadata, key, strlen(key), value, strlen(value));
}

static int add_tags(struct hr_metadata *metadata, struct tags tags)
{
    int rc = 0;
    if (tags.id >= 0) {
        char number[16];
        snprintf(number, sizeof number, "%" PRId32, tags.id);
        rc = add_default(metadata, "PARQUET:field_id", number);
    }
    if (rc == 0 && tags.extension != NULL) {
        rc = add_default(metadata, HR_EXTENSION_NAME, tags.extension);
        rc = rc < 0 ? rc : add_default(metadata, HR_EXTENSION_METADATA, "");
    }
    return rc;
}

int hr_parquet_schema_build(struct hr_data_file *file, struct hr_parquet_element *elements,
                            uint32_t count, struct hr_thrift_binary arrow_schema,
                            unsigned timestamp_scale)
{
    struct hr_parquet_footer *footer = hr_footer_of(file);
    struct build build = {file, footer, elements, count, timestamp_scale, NULL};
    int rc = measure(&build, 0, 0);
    if (rc < 0 || elements->end < count) {
        return rc < 0 ? rc : hr_fail_format("its schema is damaged: some fields are in no group");
    }
    size_t most_fields = 2 * (size_t)count;
    footer->columns = calloc(elements->leaf_count + 1, sizeof *footer->columns);
    footer->places = calloc(most_fields, sizeof *footer->places);
    build.tags = calloc(most_fields, sizeof *build.tags);
    rc = footer->columns == NULL || footer->places == NULL || build.tags == NULL
             ? hr_fail_no_memory()
             : add_children(&build, elements, (struct spot){.parent = HR_NO_FIELD});
    rc = rc < 0 ? rc
                : hr_arrow_schema_apply(&file->schema, arrow_schema,
                                        hr_footer_of(file)->faults.calls_all_lists_large);
    for (uint32_t i = 0; rc == 0 && i < file->schema.count; i++) {
        struct hr_field *field = &file->schema.fields[i];
        if (!hr_kind_has_children(field->type.kind)) {
            footer->columns[footer->places[i].column].leaf.scale = field->type.scale;
        }
        rc = add_tags(&field->metadata, build.tags[i]);
    }
    free(build.tags);
    return rc;
}
