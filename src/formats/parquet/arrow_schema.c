/* Arrow's writers keep their own schema in the footer, as an IPC message in base64. */
#include <string.h>

#include "base/base64.h"
#include "formats/parquet/flatbuffer.h"
#include "formats/parquet/schema.h"

#define MAX_ZONE_SIZE 128
#define MAX_SCHEMA_KEYS 256 /* each takes a search */

/* The members of the tables in Arrow's Message.fbs and Schema.fbs. */
enum {
    MESSAGE_KIND = 1,
    MESSAGE_HEADER = 2,
    SCHEMA_FIELDS = 1,
    SCHEMA_METADATA = 2,
    FIELD_NAME = 0,
    FIELD_KIND = 2,
    FIELD_TYPE = 3,
    FIELD_DICTIONARY = 4,
    FIELD_CHILDREN = 5,
    FIELD_METADATA = 6,
    TIMESTAMP_ZONE = 1,
};

#define KIND_OF_SCHEMA 1

enum arrow_kind {
    ARROW_NULL = 1,
    ARROW_INT = 2,
    ARROW_FLOAT = 3,
    ARROW_BINARY = 4,
    ARROW_STRING = 5,
    ARROW_BOOL = 6,
    ARROW_DECIMAL = 7,
    ARROW_DATE = 8,
    ARROW_TIME = 9,
    ARROW_TIMESTAMP = 10,
    ARROW_LIST = 12,
    ARROW_STRUCT = 13,
    ARROW_FIXED_BINARY = 15,
    ARROW_MAP = 17,
    ARROW_DURATION = 18,
    ARROW_LARGE_BINARY = 19,
    ARROW_LARGE_STRING = 20,
    ARROW_LARGE_LIST = 21,
};

/* It goes through the fields twice, and changes them only if the first pass met no damage. */
struct walk {
    struct hr_flatbuffer buffer;
    struct hr_schema *schema;
    bool keeps_lists_small;
    bool may_change;
    int64_t allowance; /* of metadata, since many fields could point to the same bytes */
};

static struct hr_type make_type(hr_column_kind kind, uint32_t width, uint32_t scale)
{
    return (struct hr_type){.kind = kind, .width = width, .scale = (uint8_t)scale};
}

/* One that no column has, such as a view, comes as a union, which Parquet lacks. */
static struct hr_type parse_type(struct hr_flatbuffer *buffer, unsigned kind, uint64_t table)
{
    switch (kind) {
    case ARROW_NULL:
        return make_type(HR_COLUMN_NULL, 0, 0);
    case ARROW_BOOL:
        return make_type(HR_COLUMN_BOOL, 0, 0);
    case ARROW_INT:
        return make_type(hr_flat_scalar(buffer, table, 1, 1, 0) ? HR_COLUMN_INT : HR_COLUMN_UINT,
                         hr_flat_scalar(buffer, table, 0, 4, 0) / 8, 0);
    case ARROW_FLOAT:
        return make_type(HR_COLUMN_FLOAT, 2U << (hr_flat_scalar(buffer, table, 0, 2, 0) & 3), 0);
    case ARROW_DECIMAL:
        return make_type(HR_COLUMN_DECIMAL, hr_flat_scalar(buffer, table, 2, 4, 128) / 8,
                         hr_flat_scalar(buffer, table, 1, 4, 0));
    case ARROW_DATE:
        return make_type(HR_COLUMN_DATE, hr_flat_scalar(buffer, table, 0, 2, 1) == 0 ? 4 : 8, 0);
    case ARROW_TIME:
        return make_type(HR_COLUMN_TIME, hr_flat_scalar(buffer, table, 1, 4, 32) / 8,
                         3 * hr_flat_scalar(buffer, table, 0, 2, 1));
    case ARROW_TIMESTAMP:
        return make_type(hr_flat_string(buffer, table, TIMESTAMP_ZONE).size > 0
                             ? HR_COLUMN_TIMESTAMP_UTC
                             : HR_COLUMN_TIMESTAMP,
                         8, 3 * hr_flat_scalar(buffer, table, 0, 2, 0));
    case ARROW_DURATION: {
        uint32_t unit = hr_flat_scalar(buffer, table, 0, 2, 1);
        buffer->is_damaged |= unit > 3;
        return make_type(HR_COLUMN_DURATION, 8, 3 * unit);
    }
    case ARROW_FIXED_BINARY:
        return make_type(HR_COLUMN_FIXED_BINARY, hr_flat_scalar(buffer, table, 0, 4, 0), 0);
    case ARROW_BINARY:
    case ARROW_LARGE_BINARY:
        return make_type(HR_COLUMN_BINARY, kind == ARROW_BINARY ? 4 : 8, 0);
    case ARROW_STRING:
    case ARROW_LARGE_STRING:
        return make_type(HR_COLUMN_STRING, kind == ARROW_STRING ? 4 : 8, 0);
    case ARROW_LIST:
    case ARROW_LARGE_LIST:
        return make_type(HR_COLUMN_LIST, kind == ARROW_LIST ? 4 : 8, 0);
    case ARROW_MAP:
        return make_type(HR_COLUMN_MAP, 4, 0);
    case ARROW_STRUCT:
        return make_type(HR_COLUMN_STRUCT, 0, 0);
    default:
        return make_type(HR_COLUMN_UNION, 0, 0);
    }
}

static bool is(struct hr_flat_string string, const char *text)
{
    return string.size == strlen(text) && memcmp(string.text, text, string.size) == 0;
}

static int adopt_zone(struct hr_field *field, struct hr_flat_string zone)
{
    bool is_fit = field->type.kind == HR_COLUMN_TIMESTAMP_UTC && zone.size > 0 &&
                  zone.size <= MAX_ZONE_SIZE && !is(zone, "UTC");
    for (uint32_t i = 0; is_fit && i < zone.size; i++) {
        is_fit = zone.text[i] >= ' ' && zone.text[i] <= '~';
    }
    field->zone = is_fit ? strndup(zone.text, zone.size) : NULL;
    return is_fit && field->zone == NULL ? hr_fail_no_memory() : 0;
}

static void adopt_type(struct hr_type *type, struct hr_type original, bool is_dictionary)
{
    if (original.kind == HR_COLUMN_DURATION && type->kind == HR_COLUMN_INT && type->width == 8) {
        *type = original;
    } else if (original.kind == type->kind && hr_kind_has_offsets(type->kind) && !is_dictionary) {
        type->width = original.width;
    } else if (original.kind == type->kind && type->kind == HR_COLUMN_DECIMAL) {
        type->width = original.width == 32 ? 32 : type->width;
    }
}

enum keys {
    ALL_KEYS,
    NO_EXTENSION, /* consumers refuse an extension type on any storage but its own */
    NEW_KEYS,
};

static bool is_wanted(const struct hr_metadata *metadata, struct hr_flat_string key, enum keys keys)
{
    if (keys == NEW_KEYS) {
        return !hr_metadata_has(metadata, key.text, key.size);
    }
    return keys == ALL_KEYS || !(is(key, HR_EXTENSION_NAME) || is(key, HR_EXTENSION_METADATA));
}

static int adopt_metadata(struct walk *walk, struct hr_metadata *metadata, uint64_t pairs,
                          enum keys keys)
{
    struct hr_flatbuffer *buffer = &walk->buffer;
    uint32_t count =
        hr_min(hr_flat_count(buffer, pairs, 4), keys == NEW_KEYS ? MAX_SCHEMA_KEYS : UINT32_MAX);
    int rc = 0;
    for (uint32_t i = 0; rc == 0 && i < count && !buffer->is_damaged; i++) {
        uint64_t pair = hr_flat_item(buffer, pairs, i);
        struct hr_flat_string key = hr_flat_string(buffer, pair, 0);
        struct hr_flat_string value = hr_flat_string(buffer, pair, 1);
        if (!walk->may_change) {
            walk->allowance -= 8 + (int64_t)key.size + value.size;
            buffer->is_damaged |= walk->allowance < 0;
        } else if (is_wanted(metadata, key, keys)) {
            rc = hr_metadata_add(metadata, key.text, key.size, value.text, value.size);
        }
    }
    return rc;
}

static int walk_children(struct walk *walk, uint32_t parent, uint64_t originals, bool *are_exact);

/* Clears `*is_exact` unless the field ends up with the very type that it was written from. */
static int walk_field(struct walk *walk, uint32_t index, uint64_t original, bool *is_exact)
{
    struct hr_flatbuffer *buffer = &walk->buffer;
    struct hr_field *field = &walk->schema->fields[index];
    uint64_t table = hr_flat_child(buffer, original, FIELD_TYPE);
    struct hr_type type =
        parse_type(buffer, hr_flat_scalar(buffer, original, FIELD_KIND, 1, 0), table);
    bool is_dictionary = hr_flat_member(buffer, original, FIELD_DICTIONARY) > 0;
    int rc = 0;
    if (walk->may_change && !(walk->keeps_lists_small && type.kind == HR_COLUMN_LIST)) {
        adopt_type(&field->type, type, is_dictionary);
        if (type.kind == HR_COLUMN_TIMESTAMP_UTC) {
            rc = adopt_zone(field, hr_flat_string(buffer, table, TIMESTAMP_ZONE));
        }
    }
    bool is_same = !is_dictionary && field->type.kind == type.kind &&
                   field->type.width == type.width && field->type.scale == type.scale;
    if (rc == 0) {
        rc = walk_children(walk, index, hr_flat_child(buffer, original, FIELD_CHILDREN), &is_same);
    }
    *is_exact &= is_same;
    uint64_t pairs = hr_flat_child(buffer, original, FIELD_METADATA);
    return rc < 0
               ? rc
               : adopt_metadata(walk, &field->metadata, pairs, is_same ? ALL_KEYS : NO_EXTENSION);
}

static int walk_children(struct walk *walk, uint32_t parent, uint64_t originals, bool *are_exact)
{
    struct hr_flatbuffer *buffer = &walk->buffer;
    const struct hr_field *fields = walk->schema->fields;
    uint32_t end = parent == HR_NO_FIELD ? walk->schema->count : fields[parent].end;
    uint32_t count = hr_flat_count(buffer, originals, 4);
    bool has_names = parent == HR_NO_FIELD || hr_has_named_members(walk->schema, parent);
    uint32_t child = parent + 1;
    uint32_t matched = 0;
    for (; child < end && matched < count; child = fields[child].end, matched++) {
        uint64_t original = hr_flat_item(buffer, originals, matched);
        if (has_names && !is(hr_flat_string(buffer, original, FIELD_NAME), fields[child].name)) {
            break;
        }
    }
    if (child < end || matched < count) {
        *are_exact = false;
        return 0;
    }
    int rc = 0;
    child = parent + 1;
    for (uint32_t i = 0; rc == 0 && i < count; i++, child = fields[child].end) {
        rc = walk_field(walk, child, hr_flat_item(buffer, originals, i), are_exact);
    }
    return rc;
}

/* Arrow's writer in Rust keeps the schema's metadata only here, and others also in the footer. */
static int walk_schema(struct walk *walk, uint64_t original)
{
    uint64_t fields = hr_flat_child(&walk->buffer, original, SCHEMA_FIELDS);
    uint64_t pairs = hr_flat_child(&walk->buffer, original, SCHEMA_METADATA);
    bool is_exact = true;
    int rc = walk_children(walk, HR_NO_FIELD, fields, &is_exact);
    return rc < 0 ? rc : adopt_metadata(walk, &walk->schema->metadata, pairs, NEW_KEYS);
}

int hr_arrow_schema_apply(struct hr_schema *schema, struct hr_thrift_binary base64,
                          bool keeps_lists_small)
{
    if (base64.size == 0) {
        return 0;
    }
    uint8_t *bytes = malloc(base64.size);
    if (bytes == NULL) {
        return hr_fail_no_memory();
    }
    struct walk walk = {
        .buffer = {.bytes = bytes,
                   .size = hr_base64_decode((const char *)base64.bytes, base64.size, bytes)},
        .schema = schema,
        .keeps_lists_small = keeps_lists_small,
        .allowance = 16 * (int64_t)base64.size};
    struct hr_flatbuffer *buffer = &walk.buffer;
    /* Its size comes first, and since Arrow 0.15 a marker before that. */
    uint64_t message = hr_flat_follow(buffer, hr_flat_number(buffer, 0, 4) == UINT32_MAX ? 8 : 4);
    uint64_t original = hr_flat_child(buffer, message, MESSAGE_HEADER);
    buffer->is_damaged |= hr_flat_scalar(buffer, message, MESSAGE_KIND, 1, 0) != KIND_OF_SCHEMA;
    int rc = walk_schema(&walk, original);
    if (rc == 0 && !buffer->is_damaged) {
        walk.may_change = true;
        rc = walk_schema(&walk, original);
    }
    free(bytes);
    return rc;
}
