#include "table/type.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"

/* A type's first entry has the name that it is shown by. */
static const struct entry {
    const char *name;
    const char *format;
    hr_column_kind kind;
    uint8_t width;
    uint8_t scale;
} entries[] = {
    {"null", "n", HR_COLUMN_NULL, 0, 0},
    {"bool", "b", HR_COLUMN_BOOL, 0, 0},
    {"int8", "c", HR_COLUMN_INT, 1, 0},
    {"int16", "s", HR_COLUMN_INT, 2, 0},
    {"int32", "i", HR_COLUMN_INT, 4, 0},
    {"int64", "l", HR_COLUMN_INT, 8, 0},
    {"uint8", "C", HR_COLUMN_UINT, 1, 0},
    {"uint16", "S", HR_COLUMN_UINT, 2, 0},
    {"uint32", "I", HR_COLUMN_UINT, 4, 0},
    {"uint64", "L", HR_COLUMN_UINT, 8, 0},
    {"float32", "f", HR_COLUMN_FLOAT, 4, 0},
    {"float64", "g", HR_COLUMN_FLOAT, 8, 0},
    {"date32", "tdD", HR_COLUMN_DATE, 4, 0},
    {"timestamp[s]", "tss:", HR_COLUMN_TIMESTAMP, 8, 0},
    {"timestamp[ms]", "tsm:", HR_COLUMN_TIMESTAMP, 8, 3},
    {"timestamp[us]", "tsu:", HR_COLUMN_TIMESTAMP, 8, 6},
    {"timestamp[ns]", "tsn:", HR_COLUMN_TIMESTAMP, 8, 9},
    {"timestamp[s, tz=UTC]", "tss:UTC", HR_COLUMN_TIMESTAMP_UTC, 8, 0},
    {"timestamp[ms, tz=UTC]", "tsm:UTC", HR_COLUMN_TIMESTAMP_UTC, 8, 3},
    {"timestamp[us, tz=UTC]", "tsu:UTC", HR_COLUMN_TIMESTAMP_UTC, 8, 6},
    {"timestamp[ns, tz=UTC]", "tsn:UTC", HR_COLUMN_TIMESTAMP_UTC, 8, 9},
    {"string", "u", HR_COLUMN_STRING, 4, 0},
    {"large_string", "U", HR_COLUMN_STRING, 8, 0},
    {"float16", "e", HR_COLUMN_FLOAT, 2, 0},
    {"binary", "z", HR_COLUMN_BINARY, 4, 0},
    {"large_binary", "Z", HR_COLUMN_BINARY, 8, 0},
    {"time32[s]", "tts", HR_COLUMN_TIME, 4, 0},
    {"time32[ms]", "ttm", HR_COLUMN_TIME, 4, 3},
    {"time64[us]", "ttu", HR_COLUMN_TIME, 8, 6},
    {"time64[ns]", "ttn", HR_COLUMN_TIME, 8, 9},
    {"duration[s]", "tDs", HR_COLUMN_DURATION, 8, 0},
    {"duration[ms]", "tDm", HR_COLUMN_DURATION, 8, 3},
    {"duration[us]", "tDu", HR_COLUMN_DURATION, 8, 6},
    {"duration[ns]", "tDn", HR_COLUMN_DURATION, 8, 9},
    {"list", "+l", HR_COLUMN_LIST, 4, 0},
    {"large_list", "+L", HR_COLUMN_LIST, 8, 0},
    {"map", "+m", HR_COLUMN_MAP, 4, 0},
    {"large_list", "+L", HR_COLUMN_MAP, 8, 0},
    {"struct", "+s", HR_COLUMN_STRUCT, 0, 0},
    {"sparse_union", "+us:", HR_COLUMN_UNION, 1, 0},
    {"boolean", NULL, HR_COLUMN_BOOL, 0, 0},
    {"float", NULL, HR_COLUMN_FLOAT, 4, 0},
    {"double", NULL, HR_COLUMN_FLOAT, 8, 0},
    {"date32[day]", NULL, HR_COLUMN_DATE, 4, 0},
    {"utf8", NULL, HR_COLUMN_STRING, 4, 0},
    {"str", NULL, HR_COLUMN_STRING, 4, 0},
    {"large_utf8", NULL, HR_COLUMN_STRING, 8, 0},
};

static bool is_same_but_for_spaces(const char *one, const char *other)
{
    for (;; one++, other++) {
        one += strspn(one, " ");
        other += strspn(other, " ");
        if (*one != *other || *one == '\0') {
            return *one == *other;
        }
    }
}

/* decimal128(15, 2) or decimal(15,2) */
static bool parse_decimal(const char *name, struct hr_type *type)
{
    char digits[2][3];
    int length = 0;
    if (strncasecmp(name, "decimal", strlen("decimal")) != 0) {
        return false;
    }
    name += strlen(strncasecmp(name, "decimal128", strlen("decimal128")) == 0 ? "decimal128"
                                                                              : "decimal");
    if (sscanf(name, "(%2[0-9], %2[0-9])%n", digits[0], digits[1], &length) != 2 || length == 0) {
        return false;
    }
    *type = (struct hr_type){HR_COLUMN_DECIMAL, 16, .scale = (uint8_t)strtol(digits[1], NULL, 10),
                             .precision = (uint8_t)strtol(digits[0], NULL, 10)};
    return name[length] == '\0' && type->precision >= 1 && type->precision <= HR_MAX_PRECISION &&
           type->scale <= type->precision;
}

static bool suits_csv(const struct entry *entry)
{
    return entry->kind <= HR_COLUMN_STRING && (entry->kind != HR_COLUMN_FLOAT || entry->width > 2);
}

int hr_type_parse(const char *name, struct hr_type *type)
{
    for (const struct entry *entry = entries; entry < entries + HR_COUNT_OF(entries); entry++) {
        if (suits_csv(entry) && is_same_but_for_spaces(name, entry->name)) {
            *type = (struct hr_type){entry->kind, entry->width, entry->scale, 0};
            return 0;
        }
    }
    if (parse_decimal(name, type)) {
        return 0;
    }
    return hr_fail_argument(
        "there is no column type '%.64s'; there are bool, int8 to int64, uint8 to uint64, float32, "
        "float64, decimal128(P, S) up to 38 digits, date32, timestamp[s, ms, us or ns] with or "
        "without tz=UTC, string and large_string",
        name);
}

static struct hr_type_text describe(struct hr_type type, bool as_format)
{
    struct hr_type_text result = {""};
    if (type.kind == HR_COLUMN_DECIMAL && !as_format) {
        snprintf(result.text, sizeof result.text, "decimal%u(%u, %u)", 8 * type.width,
                 type.precision, type.scale);
    } else if (type.kind == HR_COLUMN_DECIMAL) {
        snprintf(result.text, sizeof result.text, "d:%u,%u%s", type.precision, type.scale,
                 type.width > 16 ? ",256" : "");
    } else if (type.kind == HR_COLUMN_FIXED_BINARY) {
        snprintf(result.text, sizeof result.text, as_format ? "w:%u" : "fixed_size_binary[%u]",
                 type.width);
    }
    for (size_t i = 0; result.text[0] == '\0' && i < HR_COUNT_OF(entries); i++) {
        const struct entry *entry = &entries[i];
        if (entry->kind == type.kind && entry->width == type.width && entry->scale == type.scale) {
            snprintf(result.text, sizeof result.text, "%s",
                     as_format ? entry->format : entry->name);
        }
    }
    return result;
}

struct hr_type_text hr_type_name(struct hr_type type)
{
    return describe(type, false);
}

struct hr_type_text hr_type_format(struct hr_type type)
{
    return describe(type, true);
}
