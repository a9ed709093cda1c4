/* It is a checksum, the schema's metadata, and then a head and three stretches for each field. */
#include "dataset/layout.h"

#include <string.h>

#include "base/hash.h"

struct head {
    uint32_t kind;
    uint32_t width;
    uint32_t scale;
    uint32_t precision;
    uint32_t is_nullable;
    uint32_t parent;
};

static uint64_t checksum(const char *bytes, size_t size)
{
    uint64_t hash = hr_hash_text(HR_HASH_START, HR_VERSION);
    for (size_t i = sizeof hash; i < size; i++) {
        hash = hr_hash_byte(hash, (unsigned char)bytes[i]);
    }
    return hash;
}

static void put_stretch(struct hr_text *bytes, const char *start, uint64_t size)
{
    hr_text_append(bytes, &size, sizeof size);
    hr_text_append(bytes, size > 0 ? start : "", size);
}

static void put_string(struct hr_text *bytes, const char *string)
{
    put_stretch(bytes, string, string != NULL ? strlen(string) + 1 : 0);
}

int hr_schema_to_layout(const struct hr_schema *schema, struct hr_text *bytes)
{
    uint64_t sum = 0;
    hr_text_append(bytes, &sum, sizeof sum);
    put_stretch(bytes, schema->metadata.bytes, schema->metadata.size);
    for (uint32_t i = 0; i < schema->count; i++) {
        const struct hr_field *field = &schema->fields[i];
        struct hr_type type = field->type;
        struct head head = {type.kind,      type.width,         type.scale,
                            type.precision, field->is_nullable, field->parent};
        hr_text_append(bytes, &head, sizeof head);
        put_string(bytes, field->name);
        put_string(bytes, field->zone);
        put_stretch(bytes, field->metadata.bytes, field->metadata.size);
    }
    int rc = hr_text_check(bytes);
    if (rc == 0) {
        sum = checksum(bytes->data, bytes->length);
        memcpy(bytes->data, &sum, sizeof sum);
    }
    return rc;
}

static void take(const char **at, void *value, size_t size)
{
    memcpy(value, *at, size);
    *at += size;
}

static struct hr_metadata take_stretch(const char **at)
{
    uint64_t size;
    take(at, &size, sizeof size);
    struct hr_metadata stretch = {size > 0 ? (char *)*at : NULL, size};
    *at += size;
    return stretch;
}

/* The checksum vouches for all that follows it. */
int hr_schema_from_layout(const void *bytes, size_t size, struct hr_schema *schema)
{
    const char *at = bytes;
    uint64_t sum = 0;
    if (size >= 2 * sizeof sum) {
        take(&at, &sum, sizeof sum);
    }
    if (at == bytes || sum != checksum(bytes, size)) {
        return hr_fail_argument("the layout is not from hr_scan_layout of version %s", HR_VERSION);
    }
    int rc = hr_metadata_copy(&schema->metadata, take_stretch(&at));
    while (rc == 0 && at < (const char *)bytes + size) {
        struct head head;
        take(&at, &head, sizeof head);
        struct hr_field field = {
            .type = {(uint8_t)head.kind, head.width, (uint8_t)head.scale, (uint8_t)head.precision},
            .is_nullable = head.is_nullable,
            .parent = head.parent};
        field.name = take_stretch(&at).bytes;
        field.zone = take_stretch(&at).bytes;
        field.metadata = take_stretch(&at);
        rc = hr_schema_add(schema, &field);
    }
    return rc;
}
