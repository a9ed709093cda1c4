#include "dataset/partitions.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/location.h"
#include "base/text.h"

#define HIVE_NULL "__HIVE_DEFAULT_PARTITION__"

/* Leaves a % that starts no escape as it is, and %00 too, since names end at a zero. */
static void unescape(char *text)
{
    char *to = text;
    for (const char *at = text; *at != '\0'; at++) {
        bool is_escape = at[0] == '%' && isxdigit((unsigned char)at[1]) &&
                         isxdigit((unsigned char)at[2]) && (at[1] != '0' || at[2] != '0');
        *to++ = is_escape ? (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at;
        at += is_escape ? 2 : 0;
    }
    *to = '\0';
}

char *hr_partition_folders(const struct hr_origin *origin)
{
    struct hr_location url = hr_locate(origin->name);
    bool is_url = url.scheme != HR_SCHEME_NONE;
    const char *start = origin->was_found ? origin->name + origin->root_length : url.path;
    const char *end = is_url ? url.path_end : strchr(start, '\0');
    const char *slash = memrchr(start, '/', (size_t)(end - start));
    char *folders = strndup(start, slash != NULL ? (size_t)(slash - start) : 0);
    if (folders != NULL && is_url && !url.is_bucket) {
        unescape(folders);
    }
    return folders;
}

uint32_t hr_partitions_find(const struct hr_partitions *partitions, const char *name)
{
    for (uint32_t key = 0; key < partitions->keys.count; key++) {
        if (strcmp(partitions->keys.fields[key].name, name) == 0) {
            return key;
        }
    }
    return HR_NO_FIELD;
}

/* Only text that the number gives back is an integer: 007 and +7 are not. */
static struct hr_type narrowest_type(struct hr_partition_value *value)
{
    char again[24];
    value->integer = strtoll(value->text, NULL, 10);
    snprintf(again, sizeof again, "%" PRId64, value->integer);
    if (strcmp(again, value->text) == 0) {
        return (struct hr_type){.kind = HR_COLUMN_INT,
                                .width = value->integer == (int32_t)value->integer ? 4 : 8};
    }
    bool is_text = hr_utf8_is_valid(value->text, false);
    return (struct hr_type){.kind = is_text ? HR_COLUMN_STRING : HR_COLUMN_BINARY, .width = 4};
}

static int take_value(struct hr_partition_value *value, const char *text, struct hr_type *type)
{
    if (strcmp(text, HIVE_NULL) == 0) {
        return 0;
    }
    value->text = strdup(text);
    if (value->text == NULL) {
        return hr_fail_no_memory();
    }
    value->size = strlen(text);
    /* These kinds are numbered so that each holds what those before it do. */
    struct hr_type own = narrowest_type(value);
    if (own.kind > type->kind || (own.kind == type->kind && own.width > type->width)) {
        *type = own;
    }
    return 0;
}

static int add_folder(struct hr_partitions *partitions, struct hr_partition *partition, char *name)
{
    char *text = strchr(name, '=');
    if (text == NULL || text == name) {
        return 0;
    }
    *text++ = '\0';
    unescape(name);
    unescape(text);
    if (!hr_utf8_is_valid(name, false)) {
        return hr_fail_format("the key in one of its folders' names is not UTF-8");
    }
    uint32_t key = hr_partitions_find(partitions, name);
    if (key == HR_NO_FIELD) {
        key = partitions->keys.count;
        struct hr_field field = {.name = name, .is_nullable = true, .parent = HR_NO_FIELD};
        if (hr_schema_add(&partitions->keys, &field) < 0) {
            return hr_fail_no_memory();
        }
    }
    struct hr_partition_value *value = hr_array_add(&partition->values, sizeof *value);
    if (value == NULL) {
        return hr_fail_no_memory();
    }
    *value = (struct hr_partition_value){.key = key};
    return take_value(value, text, &partitions->keys.fields[key].type);
}

int hr_partitions_add(struct hr_partitions *partitions, char *folders)
{
    char *names = folders != NULL ? strdup(folders) : NULL;
    struct hr_partition *partition =
        names != NULL ? hr_array_add(&partitions->files, sizeof *partition) : NULL;
    if (partition == NULL) {
        free(names);
        free(folders);
        return hr_fail_no_memory();
    }
    *partition = (struct hr_partition){.folders = folders};
    int rc = 0;
    for (char *rest = names; rc == 0 && rest != NULL;) {
        rc = add_folder(partitions, partition, strsep(&rest, "/"));
    }
    free(names);
    return rc;
}

/* If a key comes twice, the inner folder counts. */
const struct hr_partition_value *hr_partition_value(const struct hr_partition *partition,
                                                    uint32_t key)
{
    const struct hr_partition_value *values = partition->values.items;
    for (size_t i = partition->values.count; i-- > 0;) {
        if (values[i].key == key) {
            return values[i].text != NULL ? &values[i] : NULL;
        }
    }
    return NULL;
}

int hr_partition_add_zone(const struct hr_partition_value *value, struct hr_type type,
                          struct hr_array *zones)
{
    struct hr_zone *zone = hr_array_add(zones, sizeof *zone);
    if (zone == NULL) {
        return hr_fail_no_memory();
    }
    *zone = (struct hr_zone){.type = type, .has_only_nulls = value == NULL, .has_no_nan = true};
    if (value != NULL) {
        zone->has_min = zone->has_max = zone->has_no_nulls = true;
        zone->min = zone->max = (struct hr_scalar){
            .integer = value->integer, .bytes = (const uint8_t *)value->text, .size = value->size};
    }
    return 0;
}

void hr_partitions_free(struct hr_partitions *partitions)
{
    for (size_t i = 0; i < partitions->files.count; i++) {
        const struct hr_partition *partition = hr_partition_of(partitions, i);
        for (size_t k = 0; k < partition->values.count; k++) {
            free(((struct hr_partition_value *)partition->values.items)[k].text);
        }
        free(partition->values.items);
        free(partition->folders);
    }
    free(partitions->files.items);
    hr_schema_free(&partitions->keys);
}
