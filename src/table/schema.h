/* The names and types of columns that may be nested. Nothing here locks. */
#ifndef HR_TABLE_SCHEMA_H
#define HR_TABLE_SCHEMA_H

#include "base/array.h"
#include "table/block.h"
#include "table/type.h"

#define HR_NO_FIELD UINT32_MAX
#define HR_MAX_NESTING 64

/* Keys and values, encoded as in ArrowSchema. Zeroed, it is empty. */
struct hr_metadata {
    char *bytes;
    size_t size;
};

struct hr_field {
    char *name;
    struct hr_type type;
    char *zone; /* of HR_COLUMN_TIMESTAMP_UTC; NULL for UTC */
    struct hr_metadata metadata;
    bool is_nullable;
    uint32_t parent; /* HR_NO_FIELD at the top */
    uint32_t end;    /* after its last descendant, and so the index of its next sibling */
};

/* Zeroed, it is empty. Each field is followed by its descendants. */
struct hr_schema {
    struct hr_field *fields;
    uint32_t count;
    size_t capacity;
    struct hr_metadata metadata;
};

int hr_metadata_add(struct hr_metadata *metadata, const char *key, size_t key_size,
                    const char *value, size_t value_size);

bool hr_metadata_has(const struct hr_metadata *metadata, const char *key, size_t key_size);

/* The caller frees the copy's bytes. */
int hr_metadata_copy(struct hr_metadata *copy, struct hr_metadata metadata);

/*
 * Appends a copy of `field` as the last child of its `parent`, which must be the latest field or
 * one of that one's ancestors. It keeps every `end` right. Errors: -ENOMEM, and -EBADMSG past
 * HR_MAX_NESTING.
 */
int hr_schema_add(struct hr_schema *schema, const struct hr_field *field);

/* Likewise appends a field of another schema, with its descendants. */
int hr_schema_add_tree(struct hr_schema *schema, uint32_t parent, const struct hr_schema *other,
                       uint32_t field);

/* With its metadata. After a failure the copy is empty. */
int hr_schema_copy(struct hr_schema *copy, const struct hr_schema *schema);

/* As pyarrow spells it, such as "list<item: int64>". The caller frees it. NULL without memory. */
char *hr_field_type_name(const struct hr_schema *schema, uint32_t field);

/* Likewise, as Arrow's C data interface spells it, such as "+l". */
char *hr_field_format(const struct hr_schema *schema, uint32_t index);

/* Whether it is a map's struct of a key and a value. */
static inline bool hr_is_map_entries(const struct hr_schema *schema, uint32_t field)
{
    uint32_t parent = schema->fields[field].parent;
    return parent != HR_NO_FIELD && schema->fields[parent].type.kind == HR_COLUMN_MAP;
}

/* Whether its children's names count. Writers name the parts of lists and maps as they please. */
static inline bool hr_has_named_members(const struct hr_schema *schema, uint32_t field)
{
    return schema->fields[field].type.kind == HR_COLUMN_STRUCT && !hr_is_map_entries(schema, field);
}

void hr_schema_free(struct hr_schema *schema);

/* One field's data, as in hr_column. A buffer with nothing in it may be NULL. */
struct hr_field_data {
    uint64_t length;
    uint64_t null_count;
    const void *validity;
    const void *values;
    const char *text;
    uint64_t text_size;
};

/*
 * Makes a table of buffers that are complete. It copies the schema. Unless it fails, it takes over
 * `blocks`, of struct hr_block, and leaves that array empty.
 */
int hr_table_assemble(int device, const struct hr_schema *schema, uint64_t rows,
                      const struct hr_field_data *data, struct hr_array *blocks, hr_table **table);

#endif
