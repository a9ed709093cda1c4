#include "table/schema.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

static char *put_sized(char *at, const char *bytes, size_t size)
{
    int32_t length = (int32_t)size;
    memcpy(at, &length, sizeof length);
    if (size > 0) {
        memcpy(at + sizeof length, bytes, size);
    }
    return at + sizeof length + size;
}

int hr_metadata_add(struct hr_metadata *metadata, const char *key, size_t key_size,
                    const char *value, size_t value_size)
{
    if (key_size > INT32_MAX || value_size > INT32_MAX) {
        return hr_fail_format("an entry of its metadata is longer than 2 GiB");
    }
    int32_t count = 0;
    size_t used = metadata->size > 0 ? metadata->size : sizeof count;
    size_t size = used + (2 * sizeof count) + key_size + value_size;
    char *bytes = realloc(metadata->bytes, size);
    if (bytes == NULL) {
        return hr_fail_no_memory();
    }
    if (metadata->size > 0) {
        memcpy(&count, bytes, sizeof count);
    }
    count++;
    memcpy(bytes, &count, sizeof count);
    put_sized(put_sized(bytes + used, key, key_size), value, value_size);
    *metadata = (struct hr_metadata){bytes, size};
    return 0;
}

bool hr_metadata_has(const struct hr_metadata *metadata, const char *key, size_t key_size)
{
    bool is_key = true;
    for (size_t at = sizeof(uint32_t); at < metadata->size; is_key = !is_key) {
        uint32_t size;
        memcpy(&size, metadata->bytes + at, sizeof size);
        at += sizeof size;
        if (is_key && size == key_size && memcmp(metadata->bytes + at, key, size) == 0) {
            return true;
        }
        at += size;
    }
    return false;
}

int hr_metadata_copy(struct hr_metadata *copy, struct hr_metadata metadata)
{
    *copy = (struct hr_metadata){0};
    if (metadata.size == 0) {
        return 0;
    }
    copy->bytes = malloc(metadata.size);
    if (copy->bytes == NULL) {
        return hr_fail_no_memory();
    }
    memcpy(copy->bytes, metadata.bytes, metadata.size);
    copy->size = metadata.size;
    return 0;
}

static void free_field(struct hr_field *field)
{
    free(field->name);
    free(field->zone);
    free(field->metadata.bytes);
}

static int copy_field(struct hr_field *copy, const struct hr_field *field)
{
    *copy = *field;
    copy->name = strdup(field->name != NULL ? field->name : "");
    copy->zone = field->zone != NULL ? strdup(field->zone) : NULL;
    if (hr_metadata_copy(&copy->metadata, field->metadata) < 0 || copy->name == NULL ||
        (copy->zone == NULL && field->zone != NULL)) {
        free_field(copy);
        return hr_fail_no_memory();
    }
    return 0;
}

int hr_schema_add(struct hr_schema *schema, const struct hr_field *field)
{
    unsigned depth = 0;
    for (uint32_t i = field->parent; i < schema->count; i = schema->fields[i].parent) {
        depth++;
    }
    if (depth >= HR_MAX_NESTING) {
        return hr_fail_format("its columns are nested more than %d deep", HR_MAX_NESTING);
    }
    /* It is copied first, since it may lie in the array that is about to move. */
    struct hr_field copy;
    int rc = copy_field(&copy, field);
    if (rc < 0) {
        return rc;
    }
    struct hr_array fields = {schema->fields, schema->count, schema->capacity};
    struct hr_field *added = hr_array_add(&fields, sizeof *added);
    if (added == NULL) {
        free_field(&copy);
        return hr_fail_no_memory();
    }
    *added = copy;
    schema->fields = fields.items;
    schema->capacity = fields.capacity;
    for (uint32_t i = schema->count++; i != HR_NO_FIELD; i = schema->fields[i].parent) {
        schema->fields[i].end = schema->count;
    }
    return 0;
}

int hr_schema_add_tree(struct hr_schema *schema, uint32_t parent, const struct hr_schema *other,
                       uint32_t field)
{
    uint32_t first = schema->count;
    int rc = 0;
    for (uint32_t i = field, end = other->fields[field].end; rc == 0 && i < end; i++) {
        struct hr_field next = other->fields[i];
        next.parent = i == field ? parent : first + (next.parent - field);
        rc = hr_schema_add(schema, &next);
    }
    return rc;
}

int hr_schema_copy(struct hr_schema *copy, const struct hr_schema *schema)
{
    *copy = (struct hr_schema){0};
    int rc = hr_metadata_copy(&copy->metadata, schema->metadata);
    for (uint32_t i = 0; rc == 0 && i < schema->count; i++) {
        rc = hr_schema_add(copy, &schema->fields[i]);
    }
    if (rc < 0) {
        hr_schema_free(copy);
    }
    return rc;
}

void hr_schema_free(struct hr_schema *schema)
{
    for (uint32_t i = 0; i < schema->count; i++) {
        free_field(&schema->fields[i]);
    }
    free(schema->fields);
    free(schema->metadata.bytes);
    *schema = (struct hr_schema){0};
}

static void add_type_name(struct hr_text *text, const struct hr_schema *schema, uint32_t index);

/* A map shows only the types of its key and value, and a union also the number of each child. */
static void add_children(struct hr_text *text, const struct hr_schema *schema, uint32_t index)
{
    const struct hr_field *fields = schema->fields;
    bool is_map = hr_is_arrow_map(fields[index].type);
    uint32_t number = 0;
    hr_text_add(text, "<");
    for (uint32_t i = index + 1 + is_map; i < fields[index].end; i = fields[i].end, number++) {
        hr_text_format(text, "%s%s%s", number > 0 ? ", " : "", is_map ? "" : fields[i].name,
                       is_map ? "" : ": ");
        add_type_name(text, schema, i);
        hr_text_add(text, is_map || fields[i].is_nullable ? "" : " not null");
        if (fields[index].type.kind == HR_COLUMN_UNION) {
            hr_text_format(text, "=%u", number);
        }
    }
    hr_text_add(text, ">");
}

static void add_type_name(struct hr_text *text, const struct hr_schema *schema, uint32_t index)
{
    const struct hr_field *field = &schema->fields[index];
    struct hr_type_text name = hr_type_name(field->type);
    if (field->type.kind == HR_COLUMN_TIMESTAMP_UTC && field->zone != NULL) {
        hr_text_format(text, "%.*s=%s]", (int)strcspn(name.text, "="), name.text, field->zone);
    } else {
        hr_text_add(text, name.text);
    }
    if (hr_kind_has_children(field->type.kind)) {
        add_children(text, schema, index);
    }
}

static char *finish(struct hr_text *text)
{
    if (text->has_failed) {
        free(text->data);
        return NULL;
    }
    return text->data;
}

char *hr_field_type_name(const struct hr_schema *schema, uint32_t field)
{
    struct hr_text text = {0};
    add_type_name(&text, schema, field);
    return finish(&text);
}

char *hr_field_format(const struct hr_schema *schema, uint32_t index)
{
    const struct hr_field *field = &schema->fields[index];
    struct hr_type_text format = hr_type_format(field->type);
    struct hr_text text = {0};
    if (field->type.kind == HR_COLUMN_TIMESTAMP_UTC && field->zone != NULL) {
        hr_text_format(&text, "%.*s:%s", (int)strcspn(format.text, ":"), format.text, field->zone);
    } else {
        hr_text_add(&text, format.text);
    }
    if (field->type.kind == HR_COLUMN_UNION) {
        uint32_t number = 0;
        for (uint32_t i = index + 1; i < field->end; i = schema->fields[i].end, number++) {
            hr_text_format(&text, "%s%u", number > 0 ? "," : "", number);
        }
    }
    return finish(&text);
}
