/* Turns one field into a value of a column's type. */
#ifndef HR_FORMATS_CSV_PARSE_CELL_H
#define HR_FORMATS_CSV_PARSE_CELL_H

#include "characters.h"
#include "parse/calendar.h"
#include "real.h"
#include "traits.h"

enum hr_csv_verdict {
    HR_CELL_VALUE,
    HR_CELL_NULL,
    HR_CELL_MISFIT
};

/* What every cell of a column is read by. It is passed by value, to stay in registers. */
struct hr_csv_reading {
    const struct hr_csv_rules *rules;
    struct hr_type type;
    struct hr_notation notation;
    uint8_t quote;
    uint8_t escape;
    bool has_given_nulls;
    bool is_ascii;
};

HR_INLINE struct hr_csv_reading hr_csv_reading_of(const struct hr_csv_rules *rules,
                                                  struct hr_type type, struct hr_notation notation,
                                                  bool is_ascii)
{
    struct hr_csv_reading reading = {
        rules, type, notation, rules->quote, rules->escape, rules->has_given_nulls, is_ascii};
    return reading;
}

HR_OUTLINE bool hr_spells_null(const struct hr_csv_rules *rules, struct hr_cursor text)
{
    for (const uint8_t *entry = rules->nulls; *entry != 0; entry += 1 + *entry) {
        uint8_t same = 0;
        while (*entry == text.end - text.at && same < *entry && entry[1 + same] == text.at[same]) {
            same++;
        }
        if (same == *entry) {
            return true;
        }
    }
    return false;
}

HR_INLINE bool hr_parse_bool(struct hr_cursor text, bool is_guess, uint64_t *value)
{
    *value = hr_is_word(text, "true");
    if (*value != 0 || hr_is_word(text, "false")) {
        return true;
    }
    uint8_t digit = text.end - text.at == 1 ? *text.at : 0;
    *value =
        digit == '1' || hr_is_word(text, "t") || hr_is_word(text, "y") || hr_is_word(text, "yes");
    return !is_guess && (*value != 0 || digit == '0' || hr_is_word(text, "f") ||
                         hr_is_word(text, "n") || hr_is_word(text, "no"));
}

/* Whether a guess would lose something by taking it for a number. */
HR_INLINE bool hr_is_code(const struct hr_number *number, struct hr_notation notation)
{
    return (number->is_code | number->has_plus) && notation.is_guess &&
           (number->is_code || (number->is_integer && !notation.takes_plus));
}

/* It has rounded to infinity, or to zero. */
HR_INLINE bool hr_is_beyond_range(const struct hr_number *number, uint64_t size,
                                  struct hr_real_format format)
{
    return size == format.infinity || (size == 0 && number->leading != 0);
}

HR_INLINE bool hr_parse_number(struct hr_cursor text, struct hr_csv_reading reading,
                               hr_uint128 *value, struct hr_csv_traits *seen)
{
    struct hr_type type = reading.type;
    struct hr_real_format format = hr_real_format_of(type.width);
    struct hr_number number;
    uint64_t word = 0;
    bool fits;
    if (!hr_scan_number(text, reading.notation, &number)) {
        fits = type.kind == HR_COLUMN_FLOAT && hr_parse_special_real(text, format, &word);
        seen->flags |= fits ? (uint32_t)HR_NOT_FINITE : 0;
        *value = word;
        return fits;
    }
    if (type.kind == HR_COLUMN_DECIMAL) {
        fits = hr_number_to_decimal(&number, type, value);
    } else if (type.kind == HR_COLUMN_FLOAT) {
        word = hr_round_size(&number, format, reading.rules->powers);
        fits = !reading.notation.is_guess ||
               !(hr_is_long_integer(&number) || hr_is_beyond_range(&number, word, format));
        *value = word | (number.is_negative ? format.sign : 0);
    } else {
        fits = hr_number_to_integer(&number, type.kind == HR_COLUMN_INT, type.width, &word);
        *value = word;
    }
    if (!fits || hr_is_code(&number, reading.notation)) {
        return false;
    }
    hr_note_length(seen, &number);
    if (type.kind == HR_COLUMN_INT) {
        hr_note_sign(seen, &number);
    } else {
        hr_note_scale(seen, &number);
    }
    return true;
}

/* Adds to `seen` what a wider type would need to know of the value. */
HR_INLINE bool hr_parse_value(struct hr_cursor text, struct hr_csv_reading reading,
                              hr_uint128 *value, struct hr_csv_traits *seen)
{
    struct hr_type type = reading.type;
    uint64_t word = 0;
    int32_t days = 0;
    bool fits = false;
    switch (type.kind) {
    case HR_COLUMN_BOOL:
        fits = hr_parse_bool(text, reading.notation.is_guess, &word);
        break;
    case HR_COLUMN_INT:
    case HR_COLUMN_UINT:
    case HR_COLUMN_FLOAT:
    case HR_COLUMN_DECIMAL:
        return hr_parse_number(text, reading, value, seen);
    case HR_COLUMN_DATE:
        fits = hr_take_date(&text, reading.notation.date_order, &days) && text.at == text.end;
        word = (uint32_t)days;
        break;
    case HR_COLUMN_TIMESTAMP:
    case HR_COLUMN_TIMESTAMP_UTC:
        fits =
            hr_take_date(&text, reading.notation.date_order, &days) &&
            hr_parse_time_of(days, text, type.scale, type.kind == HR_COLUMN_TIMESTAMP_UTC, &word);
        break;
    default:
        break;
    }
    hr_note_days(seen, days);
    *value = word;
    return fits;
}

/* NA may be Namibia, so here only the user's own spellings are null. */
HR_INLINE enum hr_csv_verdict hr_convert_string(struct hr_csv_field field,
                                                struct hr_csv_reading reading, hr_uint128 *value,
                                                struct hr_csv_traits *seen)
{
    *value = 0;
    /* Where a backslash escapes, it cannot be part of a value, so databases write \N for null. */
    bool heeds_nulls =
        reading.has_given_nulls || (reading.escape == '\\' && hr_peek(field.text) == '\\');
    if (field.quoting == HR_UNQUOTED &&
        (field.text.at == field.text.end ||
         (heeds_nulls && hr_spells_null(reading.rules, hr_trim(field.text))))) {
        return HR_CELL_NULL;
    }
    uint64_t length = hr_measure_string(field, reading.quote, reading.escape, reading.is_ascii);
    if (length > (uint64_t)(field.text.end - field.text.at)) {
        if (length == HR_NO_STRING) {
            return HR_CELL_MISFIT;
        }
        seen->flags |= HR_STRAY_QUOTE;
    }
    *value = length;
    return HR_CELL_VALUE;
}

/* `*value` is what to store, whatever the verdict. For a string it is the length. */
HR_INLINE enum hr_csv_verdict hr_csv_convert(struct hr_csv_field field,
                                             struct hr_csv_reading reading, hr_uint128 *value,
                                             struct hr_csv_traits *seen)
{
    if (reading.type.kind == HR_COLUMN_STRING) {
        return hr_convert_string(field, reading, value, seen);
    }
    /* The usual spellings are no values, so they need looking for only after a failure. */
    struct hr_cursor text = hr_trim(field.text);
    bool is_null = reading.has_given_nulls && hr_spells_null(reading.rules, text);
    if (!is_null && hr_parse_value(text, reading, value, seen)) {
        return HR_CELL_VALUE;
    }
    *value = reading.type.kind == HR_COLUMN_FLOAT
                 ? hr_not_a_number(hr_real_format_of(reading.type.width))
                 : 0;
    /* NA is null only beside values that show the column to be no text. */
    bool has_values = reading.type.kind != HR_COLUMN_NULL || !reading.notation.is_guess;
    return is_null || hr_csv_is_empty(field) || (has_values && hr_spells_null(reading.rules, text))
               ? HR_CELL_NULL
               : HR_CELL_MISFIT;
}

#endif
