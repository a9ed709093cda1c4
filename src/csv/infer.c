#include "csv/infer.h"

#include "base/arith.h"
#include "csv/parse/cell.h"
#include "csv/type.h"

static enum hr_csv_verdict try_field(const struct hr_csv_rules *rules,
                                     struct hr_csv_notation notation, struct hr_csv_type type,
                                     struct hr_csv_field field)
{
    struct hr_csv_reading reading = hr_csv_reading_of(rules, type, false);
    reading.notation = notation;
    hr_uint128 value;
    return hr_csv_convert(field, reading, &value);
}

struct hr_csv_type hr_csv_next_type(struct hr_csv_type type)
{
    static const struct hr_csv_type first_of_kind[] = {
        [HR_COLUMN_BOOL] = {HR_COLUMN_BOOL, 0, 0, 0, true},
        [HR_COLUMN_INT] = {HR_COLUMN_INT, 8, 0, 0, true},
        [HR_COLUMN_UINT] = {HR_COLUMN_UINT, 8, 0, 0, true},
        [HR_COLUMN_FLOAT] = {HR_COLUMN_FLOAT, 8, 0, 0, true},
        [HR_COLUMN_DECIMAL] = {HR_COLUMN_DECIMAL, 16, 0, HR_MAX_PRECISION, true},
        [HR_COLUMN_DATE] = {HR_COLUMN_DATE, 4, 0, 0, true},
        [HR_COLUMN_TIMESTAMP] = {HR_COLUMN_TIMESTAMP, 8, 6, 0, true},
        [HR_COLUMN_TIMESTAMP_UTC] = {HR_COLUMN_TIMESTAMP_UTC, 8, 6, 0, true},
        [HR_COLUMN_STRING] = {HR_COLUMN_STRING, 4, 0, 0, true},
    };
    if (type.kind == HR_COLUMN_DECIMAL && type.scale < HR_MAX_PRECISION) {
        type.scale++;
        return type;
    }
    if (hr_is_time_kind(type.kind) && type.scale == 6) {
        type.scale = HR_FRACTION_DIGITS;
        return type;
    }
    return first_of_kind[hr_min(type.kind + 1, HR_COLUMN_STRING)];
}

struct hr_csv_type hr_csv_climb(const struct hr_csv_rules *rules, struct hr_csv_notation notation,
                                struct hr_csv_type type, struct hr_csv_fields fields,
                                struct hr_csv_field *culprit)
{
    /* Round and round, so that the field that refused one type is the first to try the next. */
    size_t at = 0;
    for (size_t fitting = 0; fitting < fields.count && type.kind != HR_COLUMN_STRING;) {
        if (try_field(rules, notation, type, fields.items[at]) != HR_CELL_MISFIT) {
            fitting++;
            at = at + 1 < fields.count ? at + 1 : 0;
            continue;
        }
        if (culprit != NULL) {
            *culprit = fields.items[at];
        }
        fitting = 0;
        type = hr_csv_next_type(type);
    }
    return type;
}

enum hr_csv_look hr_csv_look_of(const struct hr_csv_rules *rules, struct hr_csv_field field)
{
    static const struct {
        struct hr_csv_type type;
        struct hr_csv_notation notation;
        enum hr_csv_look look;
    } trials[] = {
        {{.kind = HR_COLUMN_FLOAT, .width = 8}, {'.', ',', 0}, HR_LOOKS_NUMBER},
        {{.kind = HR_COLUMN_FLOAT, .width = 8}, {',', '.', 0}, HR_LOOKS_NUMBER},
        {{.kind = HR_COLUMN_BOOL, .is_guess = true}, {0}, HR_LOOKS_BOOL},
        {{.kind = HR_COLUMN_TIMESTAMP, .scale = 6}, {0, 0, HR_DAY_FIRST}, HR_LOOKS_TIME},
        {{.kind = HR_COLUMN_TIMESTAMP, .scale = 9}, {0, 0, HR_MONTH_FIRST}, HR_LOOKS_TIME},
        {{.kind = HR_COLUMN_TIMESTAMP_UTC, .scale = 6}, {0, 0, HR_DAY_FIRST}, HR_LOOKS_TIME},
        {{.kind = HR_COLUMN_TIMESTAMP_UTC, .scale = 9}, {0, 0, HR_MONTH_FIRST}, HR_LOOKS_TIME},
    };
    for (size_t i = 0; i < HR_COUNT_OF(trials); i++) {
        enum hr_csv_verdict verdict = try_field(rules, trials[i].notation, trials[i].type, field);
        if (verdict != HR_CELL_MISFIT) {
            return verdict == HR_CELL_NULL ? HR_LOOKS_NULL : trials[i].look;
        }
    }
    return HR_LOOKS_TEXT;
}

bool hr_csv_is_code(const struct hr_csv_rules *rules, struct hr_csv_field field)
{
    struct hr_number number;
    return hr_scan_number(hr_trim(field.text), rules->notation, &number) && number.is_code;
}
