#include "csv_cells.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

static enum status fetch(void *to, const void *array, uint64_t offset, size_t size)
{
    return hr_copy(to, (const char *)array + offset, size) < 0 ? library_failure(NULL) : SUCCESS;
}

static enum status fetch_bit(const void *bitmap, uint64_t row, bool *bit)
{
    uint8_t byte = 0;
    enum status status = fetch(&byte, bitmap, row / 8, 1);
    *bit = (byte >> (row % 8) & 1) != 0;
    return status;
}

static enum status print_string(const hr_column *column, uint64_t row)
{
    uint64_t start = 0;
    uint64_t end = 0;
    if (fetch(&start, column->values, row * column->width, column->width) != SUCCESS ||
        fetch(&end, column->values, (row + 1) * column->width, column->width) != SUCCESS) {
        return FAILURE;
    }
    char *text = calloc(1, end - start + 1);
    if (text == NULL) {
        complain("out of memory");
        return FAILURE;
    }
    enum status status = fetch(text, column->text, start, end - start);
    print_json_bytes(text, end - start);
    free(text);
    return status;
}

/* With the fewest digits, from those that most values need, that read back as the same. */
static void print_float(double value, bool is_single)
{
    char text[32];
    for (int digits = is_single ? 6 : 15; digits <= 17; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, value);
        if ((is_single ? strtof(text, NULL) : strtod(text, NULL)) == value) {
            break;
        }
    }
    printf(isfinite(value) ? "%s" : "\"%s\"", text);
}

static void print_decimal(__int128 value, unsigned scale)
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
    printf("\"%s%s\"", value < 0 ? "-" : "", at);
}

static void print_time(const hr_column *column, int64_t value)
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
    printf("\"%04d-%02d-%02d", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
    if (column->kind != HR_COLUMN_DATE) {
        printf("T%02d:%02d:%02d", time.tm_hour, time.tm_min, time.tm_sec);
    }
    if (fraction != 0) {
        printf(".%0*" PRId64, (int)column->scale, fraction);
    }
    fputs(column->kind == HR_COLUMN_TIMESTAMP_UTC ? "Z\"" : "\"", stdout);
}

static enum status print_fixed(const hr_column *column, uint64_t row)
{
    union {
        __int128 wide;
        uint64_t bits;
        float single;
        double twice;
    } value = {0};
    enum status status = fetch(&value, column->values, row * column->width, column->width);
    unsigned unused_bits = column->width < 8 ? 64 - (8 * column->width) : 0;
    int64_t integer = (int64_t)(value.bits << unused_bits) >> unused_bits;
    switch (column->kind) {
    case HR_COLUMN_INT:
        printf("%" PRId64, integer);
        break;
    case HR_COLUMN_UINT:
        printf("%" PRIu64, value.bits);
        break;
    case HR_COLUMN_FLOAT:
        print_float(column->width == 4 ? value.single : value.twice, column->width == 4);
        break;
    case HR_COLUMN_DECIMAL:
        print_decimal(value.wide, column->scale);
        break;
    default:
        print_time(column, integer);
    }
    return status;
}

static enum status print_cell(const hr_column *column, uint64_t row)
{
    bool bit = column->kind != HR_COLUMN_NULL;
    enum status status =
        column->validity != NULL ? fetch_bit(column->validity, row, &bit) : SUCCESS;
    if (!bit) {
        fputs("null", stdout);
        return status;
    }
    if (column->kind == HR_COLUMN_BOOL) {
        status = fetch_bit(column->values, row, &bit);
        fputs(bit ? "true" : "false", stdout);
        return status;
    }
    return column->kind == HR_COLUMN_STRING ? print_string(column, row) : print_fixed(column, row);
}

enum status print_json_row(const hr_table *table, uint64_t row)
{
    enum status status = SUCCESS;
    putchar('[');
    for (size_t i = 0; status == SUCCESS && i < hr_table_column_count(table); i++) {
        fputs(i > 0 ? ", " : "", stdout);
        status = print_cell(hr_table_column(table, i), row);
    }
    putchar(']');
    return status;
}
