#include "cells.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#define MAX_DECIMAL_BYTES 32
#define MAX_REMARK_SIZE 40

static void fetch(void *to, const void *array, uint64_t offset, size_t size, enum status *status)
{
    if (*status == SUCCESS && hr_copy(to, (const char *)array + offset, size) < 0) {
        *status = library_failure(NULL);
    }
}

static bool fetch_bit(const void *bitmap, uint64_t row, enum status *status)
{
    uint8_t byte = 0;
    fetch(&byte, bitmap, row / 8, 1, status);
    return (byte >> (row % 8) & 1) != 0;
}

struct extent {
    uint64_t start;
    uint64_t size;
};

/* Where a row lies in its column's text, or in its child. */
static struct extent fetch_extent(const hr_column *column, uint64_t row, enum status *status)
{
    uint64_t start = 0;
    uint64_t end = 0;
    fetch(&start, column->values, row * column->width, column->width, status);
    fetch(&end, column->values, (row + 1) * column->width, column->width, status);
    return (struct extent){start, *status == SUCCESS ? end - start : 0};
}

/* From the end, so that no byte is overwritten before its turn. Returns the new size. */
static size_t spell_in_hexadecimal(char *bytes, size_t size)
{
    for (size_t i = 2 * size; i-- > 0;) {
        bytes[i] = "0123456789abcdef"[(uint8_t)bytes[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15];
    }
    return 2 * size;
}

static json_object *bytes_to_json(const void *array, struct extent extent, bool is_text,
                                  uint64_t most, enum status *status)
{
    size_t size = smaller(extent.size, most);
    bool is_cut = size < extent.size;
    char *text = calloc(1, (2 * size) + MAX_REMARK_SIZE);
    if (text == NULL) {
        complain("out of memory");
        *status = FAILURE;
        return NULL;
    }
    fetch(text, array, extent.start, size + is_cut, status);
    while (is_text && size > 0 && (text[size] & 0xC0) == 0x80) {
        size--; /* to the start of the character that was cut */
    }
    size = is_text ? size : spell_in_hexadecimal(text, size);
    if (is_cut) {
        size +=
            (size_t)snprintf(text + size, MAX_REMARK_SIZE, "... (%" PRIu64 " bytes)", extent.size);
    }
    json_object *json = new_string_of_size(text, size);
    free(text);
    return json;
}

static double half_to_double(uint64_t bits)
{
    unsigned exponent = bits >> 10 & 31;
    uint64_t fraction = bits & 1023;
    double size = (double)(exponent > 0 ? (fraction + 1024) << (exponent - 1) : fraction) / 0x1p24;
    if (exponent == 31) {
        size = fraction == 0 ? INFINITY : NAN;
    }
    return bits >> 15 != 0 ? -size : size;
}

/* With the fewest digits, from those that most values need, that read back as the same. */
static json_object *float_to_json(double value, bool is_single)
{
    char text[32];
    for (int digits = is_single ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((is_single ? strtof(text, NULL) : strtod(text, NULL)) == value) {
            break;
        }
    }
    return isfinite(value) ? new_number("%s", text) : new_string(text);
}

/* Divides a little-endian number by ten, and returns the remainder. */
static unsigned take_digit(uint8_t *bytes, size_t size, bool *has_more)
{
    unsigned rest = 0;
    *has_more = false;
    for (size_t i = size; i-- > 0;) {
        rest = rest << 8 | bytes[i];
        bytes[i] = (uint8_t)(rest / 10);
        rest %= 10;
        *has_more |= bytes[i] != 0;
    }
    return rest;
}

/* It uses up the bytes. */
static json_object *decimal_to_json(uint8_t *bytes, size_t size, uint8_t scale)
{
    bool is_negative = bytes[size - 1] >= 0x80;
    for (unsigned i = 0, carry = 1; is_negative && i < size; i++, carry >>= 8) {
        carry += (uint8_t)~bytes[i];
        bytes[i] = (uint8_t)carry;
    }
    char text[UINT8_MAX + sizeof "-0."] = "";
    char *at = text + sizeof text - 1;
    bool has_more = true;
    for (unsigned place = 0; has_more || place <= scale; place++) {
        if (place == scale && scale > 0) {
            *--at = '.';
        }
        *--at = (char)('0' + take_digit(bytes, size, &has_more));
    }
    if (is_negative) {
        *--at = '-';
    }
    return new_string(at);
}

static json_object *time_to_json(const hr_column *column, int64_t value)
{
    int64_t per_second = 1;
    for (unsigned place = 0; place < column->scale; place++) {
        per_second *= 10;
    }
    int64_t fraction = ((value % per_second) + per_second) % per_second;
    time_t seconds = column->kind == HR_COLUMN_DATE
                         ? value * 86400
                         : (value / per_second) - (value % per_second < 0);
    struct tm time;
    if (gmtime_r(&seconds, &time) == NULL ||
        (column->kind == HR_COLUMN_TIME && (seconds < 0 || seconds >= 86400))) {
        return new_number("%" PRId64, value);
    }
    char clock[40] = "";
    char decimals[24] = "";
    if (column->kind != HR_COLUMN_DATE) {
        strftime(clock, sizeof clock, "%H:%M:%S", &time);
    }
    if (fraction != 0) {
        snprintf(decimals, sizeof decimals, ".%0*" PRId64, (int)column->scale, fraction);
    }
    char day[48] = "";
    if (column->kind != HR_COLUMN_TIME) {
        snprintf(day, sizeof day, "%04ld-%02d-%02d%s", time.tm_year + 1900L, time.tm_mon + 1,
                 time.tm_mday, column->kind != HR_COLUMN_DATE ? "T" : "");
    }
    char text[128];
    snprintf(text, sizeof text, "%s%s%s%s", day, clock, decimals,
             column->kind == HR_COLUMN_TIMESTAMP_UTC ? "Z" : "");
    return new_string(text);
}

static json_object *fixed_to_json(const hr_column *column, uint64_t row, enum status *status)
{
    union {
        uint8_t bytes[MAX_DECIMAL_BYTES];
        uint64_t bits;
        float single;
        double twice;
    } value = {0};
    fetch(&value, column->values, row * column->width, column->width, status);
    unsigned unused_bits = column->width < 8 ? 64 - (8 * column->width) : 0;
    int64_t integer = (int64_t)(value.bits << unused_bits) >> unused_bits;
    switch (column->kind) {
    case HR_COLUMN_INT:
        return new_number("%" PRId64, integer);
    case HR_COLUMN_UINT:
        return new_count(value.bits);
    case HR_COLUMN_FLOAT:
        if (column->width == 2) {
            return float_to_json(half_to_double(value.bits), true);
        }
        return float_to_json(column->width == 4 ? value.single : value.twice, column->width == 4);
    case HR_COLUMN_DECIMAL:
    case HR_COLUMN_DURATION:
        return decimal_to_json(value.bytes, column->width, (uint8_t)column->scale);
    default:
        return time_to_json(column, integer);
    }
}

static json_object *list_to_json(const hr_column *column, uint64_t row, struct cell_limits limits,
                                 enum status *status)
{
    struct extent extent = fetch_extent(column, row, status);
    json_object *json = new_array();
    for (uint64_t i = 0; *status == SUCCESS && i < smaller(extent.size, limits.items); i++) {
        append(json, cell_to_json(column->children[0], extent.start + i, limits, status));
    }
    if (extent.size > limits.items) {
        char remark[MAX_REMARK_SIZE];
        snprintf(remark, sizeof remark, "... (%" PRIu64 " items)", extent.size);
        append(json, new_string(remark));
    }
    return json;
}

static json_object *struct_to_json(const hr_column *column, uint64_t row, struct cell_limits limits,
                                   enum status *status)
{
    json_object *json = new_object();
    for (size_t i = 0; i < column->child_count; i++) {
        put(json, column->children[i]->name,
            cell_to_json(column->children[i], row, limits, status));
    }
    return json;
}

static json_object *union_to_json(const hr_column *column, uint64_t row, struct cell_limits limits,
                                  enum status *status)
{
    uint8_t child = 0;
    fetch(&child, column->values, row, 1, status);
    return child < column->child_count ? cell_to_json(column->children[child], row, limits, status)
                                       : NULL;
}

json_object *cell_to_json(const hr_column *column, uint64_t row, struct cell_limits limits,
                          enum status *status)
{
    if (column->validity != NULL ? !fetch_bit(column->validity, row, status)
                                 : column->kind == HR_COLUMN_NULL) {
        return NULL;
    }
    switch (column->kind) {
    case HR_COLUMN_BOOL:
        return new_boolean(fetch_bit(column->values, row, status));
    case HR_COLUMN_STRING:
    case HR_COLUMN_BINARY:
        return bytes_to_json(column->text, fetch_extent(column, row, status),
                             column->kind == HR_COLUMN_STRING, limits.bytes, status);
    case HR_COLUMN_FIXED_BINARY:
        return bytes_to_json(column->values, (struct extent){row * column->width, column->width},
                             false, limits.bytes, status);
    case HR_COLUMN_LIST:
    case HR_COLUMN_MAP:
        return list_to_json(column, row, limits, status);
    case HR_COLUMN_STRUCT:
        return struct_to_json(column, row, limits, status);
    case HR_COLUMN_UNION:
        return union_to_json(column, row, limits, status);
    default:
        return fixed_to_json(column, row, status);
    }
}
