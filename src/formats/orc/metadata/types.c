/* Turns ORC's tree of types into the schema that pyarrow gives it. */
#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "formats/orc/encoding.h"
#include "formats/orc/metadata/footer.h"

#define MAX_UNION_CHILDREN 128
#define MAX_PATH_SIZE 160

/* Hive 0.11 gave each decimal its own scale, and the column none. */
#define OLD_DECIMAL_SCALE 6

enum {
    FOOTER_TYPES = 4
};
enum {
    TYPE_KIND = 1,
    TYPE_CHILDREN = 2,
    TYPE_NAMES = 3,
    TYPE_PRECISION = 5,
    TYPE_SCALE = 6,
    TYPE_ATTRIBUTES = 7,
};
enum {
    PAIR_KEY = 1,
    PAIR_VALUE = 2
};

static const struct {
    uint8_t kind;
    uint8_t width;
    uint8_t layout;
} kinds[HR_ORC_KIND_COUNT] = {
    [HR_ORC_BOOLEAN] = {HR_COLUMN_BOOL, 0, HR_ORC_AS_BOOLEAN},
    [HR_ORC_BYTE] = {HR_COLUMN_INT, 1, HR_ORC_AS_INT8},
    [HR_ORC_SHORT] = {HR_COLUMN_INT, 2, HR_ORC_AS_INT16},
    [HR_ORC_INT] = {HR_COLUMN_INT, 4, HR_ORC_AS_INT32},
    [HR_ORC_LONG] = {HR_COLUMN_INT, 8, HR_ORC_AS_INT64},
    [HR_ORC_FLOAT] = {HR_COLUMN_FLOAT, 4, HR_ORC_AS_FLOAT},
    [HR_ORC_DOUBLE] = {HR_COLUMN_FLOAT, 8, HR_ORC_AS_DOUBLE},
    [HR_ORC_STRING] = {HR_COLUMN_STRING, 4, HR_ORC_AS_TEXT},
    [HR_ORC_BINARY] = {HR_COLUMN_BINARY, 4, HR_ORC_AS_TEXT},
    [HR_ORC_TIMESTAMP] = {HR_COLUMN_TIMESTAMP, 8, HR_ORC_AS_TIMESTAMP},
    [HR_ORC_LIST] = {HR_COLUMN_LIST, 4, HR_ORC_AS_LIST},
    [HR_ORC_MAP] = {HR_COLUMN_MAP, 4, HR_ORC_AS_LIST},
    [HR_ORC_STRUCT] = {HR_COLUMN_STRUCT, 0, HR_ORC_AS_STRUCT},
    [HR_ORC_UNION] = {HR_COLUMN_UNION, 1, HR_ORC_AS_UNION},
    [HR_ORC_DECIMAL] = {HR_COLUMN_DECIMAL, 16, HR_ORC_AS_DECIMAL},
    [HR_ORC_DATE] = {HR_COLUMN_DATE, 4, HR_ORC_AS_INT32},
    [HR_ORC_VARCHAR] = {HR_COLUMN_STRING, 4, HR_ORC_AS_TEXT},
    [HR_ORC_CHAR] = {HR_COLUMN_STRING, 4, HR_ORC_AS_TEXT},
    [HR_ORC_INSTANT] = {HR_COLUMN_TIMESTAMP_UTC, 8, HR_ORC_AS_TIMESTAMP},
    [HR_ORC_GEOMETRY] = {HR_COLUMN_BINARY, 4, HR_ORC_AS_TEXT},
    [HR_ORC_GEOGRAPHY] = {HR_COLUMN_BINARY, 4, HR_ORC_AS_TEXT},
};

struct walk {
    struct hr_data_file *file;
    struct hr_orc_footer *footer;
    struct hr_proto types; /* the footer, from the next type on */
    unsigned timestamp_scale;
};

/* Where a column belongs. */
struct place {
    const char *name;
    uint32_t parent;
    uint32_t parent_field;
    uint8_t tag;
    bool is_key;
};

int hr_orc_parse_pairs(struct hr_proto message, unsigned number, struct hr_metadata *metadata)
{
    int rc = 0;
    for (struct hr_proto item; rc == 0 && hr_proto_next(&message, number, &item);) {
        struct hr_proto_record pair;
        if (!hr_proto_parse(item, &pair)) {
            return hr_fail_format("its footer is damaged: a key or its value is cut short");
        }
        struct hr_proto key = pair.bytes[PAIR_KEY];
        struct hr_proto value = pair.bytes[PAIR_VALUE];
        rc = hr_metadata_add(metadata, (const char *)key.at, key.size, (const char *)value.at,
                             value.size);
    }
    return rc;
}

static int fail_type(uint32_t column, const char *fault)
{
    return hr_fail_format("its footer is damaged: type %u %s", column, fault);
}

static char *make_path(const struct hr_orc_footer *footer, struct place place)
{
    char path[MAX_PATH_SIZE];
    bool is_nested = place.parent_field != HR_NO_FIELD;
    int length =
        snprintf(path, sizeof path, "%s%s%s", is_nested ? footer->columns[place.parent].path : "",
                 is_nested ? "." : "", place.name);
    if (length >= MAX_PATH_SIZE) {
        size_t end = MAX_PATH_SIZE - 2;
        while (end > 0 && (path[end] & 0xC0) == 0x80) {
            end--;
        }
        path[end] = '\0';
    }
    return strdup(path);
}

static int choose_type(struct walk *walk, const struct hr_proto_record *record,
                       struct hr_orc_column *column, struct hr_type *type)
{
    *type = (struct hr_type){.kind = kinds[column->kind].kind, .width = kinds[column->kind].width};
    if (column->layout == HR_ORC_AS_TIMESTAMP) {
        type->scale = walk->timestamp_scale;
        walk->file->has_free_timestamps = true;
    }
    if (column->kind != HR_ORC_DECIMAL) {
        return 0;
    }
    uint64_t precision = record->values[TYPE_PRECISION];
    uint64_t scale = record->values[TYPE_SCALE];
    if (precision > HR_MAX_PRECISION || scale > HR_MAX_PRECISION) {
        return hr_fail_format("its column '%s' is a decimal of more than %d digits", column->path,
                              HR_MAX_PRECISION);
    }
    type->precision = precision > 0 ? precision : HR_MAX_PRECISION;
    type->scale = precision > 0 ? scale : OLD_DECIMAL_SCALE;
    if (hr_orc_is_version_2(walk->footer) && type->precision <= HR_ORC_SHORT_PRECISION) {
        column->layout = HR_ORC_AS_INT64;
    }
    return 0;
}

static int add_field(struct walk *walk, const struct hr_field *field, uint32_t column)
{
    walk->footer->field_columns[walk->file->schema.count] = column;
    return hr_schema_add(&walk->file->schema, field);
}

/* The caller frees `*name`, which is NULL if the child has no place in a column of this kind. */
static int name_child(unsigned kind, uint32_t index, struct hr_proto *names, char **name)
{
    char text[32];
    struct hr_proto given = {(const uint8_t *)text, 0};
    if (kind == HR_ORC_UNION && index < MAX_UNION_CHILDREN) {
        given.size = snprintf(text, sizeof text, "_union_%u", index);
    } else if (kind == HR_ORC_LIST && index < 1) {
        given.size = snprintf(text, sizeof text, "item");
    } else if (kind == HR_ORC_MAP && index < 2) {
        given.size = snprintf(text, sizeof text, index == 0 ? "key" : "value");
    } else if (kind != HR_ORC_STRUCT || !hr_proto_next(names, TYPE_NAMES, &given)) {
        return 0;
    }
    *name = strndup((const char *)given.at, given.size);
    if (*name == NULL) {
        return hr_fail_no_memory();
    }
    bool is_text = strlen(*name) == given.size && hr_utf8_is_valid(*name, false);
    return is_text ? 0 : hr_fail_format("the name of one of its columns is not valid text");
}

static int add_column(struct walk *walk, struct place place);

/* Each child must be the next type that is not taken yet, which also rules out cycles. */
static int add_children(struct walk *walk, struct hr_proto type, uint32_t column, uint32_t field)
{
    unsigned kind = walk->footer->columns[column].kind;
    struct hr_proto_numbers children = {.message = type, .number = TYPE_CHILDREN};
    uint32_t count = 0;
    int rc = 0;
    for (uint64_t child = 0; rc == 0 && hr_proto_next_number(&children, &child); count++) {
        char *name = NULL;
        rc = name_child(kind, count, &type, &name);
        if (rc == 0 && name == NULL) {
            rc = fail_type(column, "has too many children");
        } else if (rc == 0 && child != walk->footer->column_count) {
            rc = fail_type(column, "has a child that is out of order, or is its own ancestor");
        } else if (rc == 0) {
            rc = add_column(walk, (struct place){name, column, field,
                                                 .tag = kind == HR_ORC_UNION ? count : 0,
                                                 .is_key = kind == HR_ORC_MAP && count == 0});
        }
        free(name);
    }
    uint32_t least = kind == HR_ORC_MAP ? 2 : kind == HR_ORC_LIST || kind == HR_ORC_UNION;
    bool has_spare_names = kind == HR_ORC_STRUCT && hr_proto_count(type, TYPE_NAMES) > 0;
    bool lacks_some = count < least || children.packed.size > 0 || has_spare_names;
    return rc == 0 && lacks_some ? fail_type(column, "has too few children") : rc;
}

/* Gives the column its field, and a map also the struct of its entries. */
static int add_fields(struct walk *walk, struct place place, struct hr_proto type,
                      const struct hr_proto_record *record, uint32_t index)
{
    struct hr_orc_column *column = &walk->footer->columns[index];
    struct hr_field field = {
        .name = (char *)place.name, .is_nullable = !place.is_key, .parent = place.parent_field};
    column->field = walk->file->schema.count;
    int rc = choose_type(walk, record, column, &field.type);
    rc = rc < 0 ? rc : hr_orc_parse_pairs(type, TYPE_ATTRIBUTES, &field.metadata);
    rc = rc < 0 ? rc : add_field(walk, &field, index);
    free(field.metadata.bytes);
    if (rc == 0 && column->kind == HR_ORC_MAP) {
        struct hr_field entries = {
            .name = (char *)"entries", .type.kind = HR_COLUMN_STRUCT, .parent = column->field};
        rc = add_field(walk, &entries, HR_NO_FIELD);
    }
    return rc;
}

/* hr_schema_add limits the depth of this recursion. */
static int add_column(struct walk *walk, struct place place)
{
    struct hr_orc_footer *footer = walk->footer;
    uint32_t index = footer->column_count;
    struct hr_proto type;
    struct hr_proto_record record;
    if (!hr_proto_next(&walk->types, FOOTER_TYPES, &type) || !hr_proto_parse(type, &record)) {
        return fail_type(index, "is missing or cut short");
    }
    uint64_t kind = record.values[TYPE_KIND];
    if (kind >= HR_ORC_KIND_COUNT) {
        return hr_fail_format("one of its columns has an unknown type, number %" PRIu64, kind);
    }
    struct hr_orc_column *column = &footer->columns[footer->column_count++];
    *column = (struct hr_orc_column){.path = make_path(footer, place),
                                     .parent = place.parent,
                                     .field = HR_NO_FIELD,
                                     .kind = kind,
                                     .layout = kinds[kind].layout,
                                     .tag = place.tag};
    if (column->path == NULL) {
        return hr_fail_no_memory();
    }
    if (index == 0 && kind == HR_ORC_STRUCT) {
        column->path[0] = '\0';
        return add_children(walk, type, index, HR_NO_FIELD);
    }
    int rc = add_fields(walk, place, type, &record, index);
    return rc < 0 ? rc : add_children(walk, type, index, walk->file->schema.count - 1);
}

int hr_orc_parse_types(struct hr_data_file *file, struct hr_proto message, unsigned timestamp_scale)
{
    struct hr_orc_footer *footer = file->footer;
    size_t count = hr_proto_count(message, FOOTER_TYPES);
    if (count > HR_ORC_MAX_COLUMNS) {
        return hr_fail_format("it has more than the limit of %u columns", HR_ORC_MAX_COLUMNS);
    }
    footer->columns = calloc(count + 1, sizeof *footer->columns);
    footer->field_columns = calloc((2 * count) + 1, sizeof *footer->field_columns);
    if (footer->columns == NULL || footer->field_columns == NULL) {
        return hr_fail_no_memory();
    }
    /* A root that is no struct is the only column, under the name that Hive gives its first. */
    struct walk walk = {file, footer, message, timestamp_scale};
    int rc = add_column(
        &walk, (struct place){.name = "_col0", .parent = HR_NO_FIELD, .parent_field = HR_NO_FIELD});
    return rc == 0 && footer->column_count < count
               ? fail_type(footer->column_count, "belongs to no column")
               : rc;
}
