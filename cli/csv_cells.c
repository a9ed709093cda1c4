#include "csv_cells.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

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

static json_object *string_to_json(const hr_column *column, uint64_t row, enum status *status)
{
    uint64_t start = 0;
    uint64_t end = 0;
    fetch(&start, column->values, row * column->width, column->width, status);
    fetch(&end, column->values, (row + 1) * column->width, column->width, status);
    size_t size = *status == SUCCESS ? end - start : 0;
    char *text = calloc(1, size + 1);
    if (text == NULL) {
        complain("out of memory");
        *status = FAILURE;
        return NULL;
    }
    fetch(text, column->text, start, size, status);
    json_object *json = new_string_of_size(text, size);
    free(text);
    return json;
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

static json_object *decimal_to_json(__int128 value, unsigned scale)
{
    char text[48] = "";
    char *at = text + sizeof text - 1;
    unsigned __int128 size = value < 0 ? -(unsigned __int128)value : (unsigned __int128)value;
    for (unsigned place = 0; size > 0 || place <= scale; place++, size /= 10) {
        if (place == scale && scale > 0) {
            *--at = '.';
        }
        *--at = (char)('0' + (size % 10));
    }
    if (value < 0) {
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
    gmtime_r(&seconds, &time);
    char clock[40] = "";
    char decimals[24] = "";
    if (column->kind != HR_COLUMN_DATE) {
        strftime(clock, sizeof clock, "T%H:%M:%S", &time);
    }
    if (fraction != 0) {
        snprintf(decimals, sizeof decimals, ".%0*" PRId64, (int)column->scale, fraction);
    }
    char text[128];
    snprintf(text, sizeof text, "%04d-%02d-%02d%s%s%s", time.tm_year + 1900, time.tm_mon + 1,
             time.tm_mday, clock, decimals, column->kind == HR_COLUMN_TIMESTAMP_UTC ? "Z" : "");
    return new_string(text);
}

static json_object *fixed_to_json(const hr_column *column, uint64_t row, enum status *status)
{
    union {
        __int128 wide;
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
        return float_to_json(column->width == 4 ? value.single : value.twice, column->width == 4);
    case HR_COLUMN_DECIMAL:
        return decimal_to_json(value.wide, column->scale);
    default:
        return time_to_json(column, integer);
    }
}

json_object *cell_to_json(const hr_column *column, uint64_t row, enum status *status)
{
    if (column->validity != NULL ? !fetch_bit(column->validity, row, status)
                                 : column->kind == HR_COLUMN_NULL) {
        return NULL;
    }
    if (column->kind == HR_COLUMN_BOOL) {
        return new_boolean(fetch_bit(column->values, row, status));
    }
    return column->kind == HR_COLUMN_STRING ? string_to_json(column, row, status)
                                            : fixed_to_json(column, row, status);
}
