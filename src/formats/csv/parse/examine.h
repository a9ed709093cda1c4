/* Finds all of a field's traits, by reading it in every way that the options leave open. */
#ifndef HR_FORMATS_CSV_PARSE_EXAMINE_H
#define HR_FORMATS_CSV_PARSE_EXAMINE_H

#include "cell.h"

/* 12E3 */
HR_INLINE bool hr_has_bare_exponent(struct hr_cursor text, const struct hr_number *number)
{
    struct hr_cursor digits = number->digits;
    return digits.at == text.at && digits.end < text.end &&
           digits.end - digits.at == number->count && digits.end[0] == 'E' &&
           hr_is_digit(digits.end[1]);
}

/* 10.100.100.100 */
HR_INLINE bool hr_could_be_address(struct hr_cursor text, const struct hr_number *number)
{
    return number->is_integer && text.end - text.at == number->count + 3 && hr_is_digit(*text.at) &&
           text.end[-4] == '.';
}

HR_INLINE uint32_t hr_examine_size(const struct hr_number *number, const struct hr_csv_rules *rules)
{
    uint64_t word;
    if (number->is_integer) {
        return ((uint32_t)!hr_number_to_integer(number, true, 8, &word) * HR_NOT_INT64) |
               ((uint32_t)!hr_number_to_integer(number, false, 8, &word) * HR_NOT_UINT64);
    }
    struct hr_real_format format = hr_real_format_of(8);
    return (uint32_t)hr_is_beyond_range(number, hr_round_size(number, format, rules->powers),
                                        format) *
           HR_NOT_DOUBLE;
}

/* It has no flags if it is no number. */
HR_INLINE struct hr_csv_traits hr_examine_number(struct hr_cursor text,
                                                 const struct hr_csv_rules *rules)
{
    struct hr_csv_traits traits = {0, 0, 0};
    struct hr_number readings[2];
    bool fits[2] = {false, false};
    for (uint32_t style = 0; style < rules->style_count; style++) {
        fits[style] = hr_scan_number(text, rules->styles[style], &readings[style]);
        if (fits[0] && readings[0].is_integer &&
            readings[0].digits.end - readings[0].digits.at == readings[0].count) {
            readings[1] = readings[0]; /* it has no marks */
            fits[1] = true;
            break;
        }
    }
    if (!fits[0] && !fits[1]) {
        uint64_t bits;
        traits.flags = hr_parse_special_real(text, hr_real_format_of(8), &bits)
                           ? HR_NUMBER | HR_NOT_FINITE
                           : 0;
        return traits;
    }
    struct hr_number number = readings[!fits[0]];
    if (fits[0] != fits[1]) {
        traits.flags = fits[0] ? HR_POINT_STYLE : HR_COMMA_STYLE;
    } else if (readings[0].exponent != readings[1].exponent) {
        /* Whether it is a fraction depends on the style, so it is noted as the integer. */
        traits.flags = number.is_integer ? HR_DOUBTFUL_COMMA : HR_DOUBTFUL_POINT;
        number = readings[!number.is_integer];
    }
    hr_note_length(&traits, &number);
    hr_note_sign(&traits, &number);
    hr_note_scale(&traits, &number);
    if (!number.is_integer) {
        traits.flags |= hr_has_bare_exponent(text, &number) ? HR_BARE_EXPONENT : HR_FRACTION;
    }
    bool is_sure = !hr_could_be_address(text, &number) || rules->styles[0].is_lax;
    traits.flags |= HR_NUMBER | hr_examine_size(&number, rules) |
                    ((uint32_t)is_sure * HR_SURELY_NUMBER) |
                    ((uint32_t)number.is_code * HR_ZERO_IN_FRONT) |
                    ((uint32_t)(number.has_plus && number.is_integer) * HR_PLUS);
    return traits;
}

/* What follows a date. It has no flags if that is no time of day. */
HR_INLINE uint32_t hr_examine_clock(struct hr_cursor text)
{
    if (text.at == text.end) {
        return HR_NO_ZONE;
    }
    for (uint32_t trial = 0; trial < 4; trial++) {
        bool has_zone = trial % 2 != 0;
        bool has_nanoseconds = trial >= 2;
        uint64_t ticks;
        if (hr_parse_time_of(0, text, has_nanoseconds ? 9 : 6, has_zone, &ticks)) {
            return HR_CLOCK | (has_zone ? HR_ZONE : HR_NO_ZONE) |
                   ((uint32_t)has_nanoseconds * HR_NANOSECONDS);
        }
    }
    return 0;
}

/* It has no flags if it is no date or timestamp. */
HR_INLINE uint32_t hr_examine_time(struct hr_cursor text, uint8_t given_order)
{
    struct hr_csv_traits traits = {0, 0, 0};
    struct hr_cursor rest = text;
    int32_t days = 0;
    if (!hr_take_date(&rest, given_order, &days)) {
        for (uint32_t order = HR_DAY_FIRST;
             given_order == HR_ORDER_UNKNOWN && order <= HR_MONTH_FIRST; order++) {
            struct hr_cursor own = text;
            if (hr_take_date(&own, (uint8_t)order, &days)) {
                uint32_t shown = order == HR_DAY_FIRST ? HR_DAY_BEFORE_MONTH : HR_MONTH_BEFORE_DAY;
                traits.flags = traits.flags == 0 ? shown : (uint32_t)HR_DOUBTFUL_ORDER;
                rest = own;
            }
        }
        if (traits.flags == 0) {
            return 0;
        }
        traits.flags |= (uint32_t)(text.at[1] == '.' || text.at[2] == '.') * HR_DATE_POINTS;
    }
    hr_note_days(&traits, days);
    uint32_t clock = hr_examine_clock(rest);
    return clock != 0 ? HR_TIME | clock | traits.flags : 0;
}

HR_OUTLINE struct hr_csv_traits hr_csv_examine(struct hr_csv_field field,
                                               const struct hr_csv_rules *rules)
{
    struct hr_cursor text = hr_trim(field.text);
    struct hr_csv_traits traits = {0, 0, 0};
    if (hr_csv_is_empty(field) || (rules->has_given_nulls && hr_spells_null(rules, text))) {
        return traits;
    }
    uint64_t truth;
    traits = hr_examine_number(text, rules);
    if (traits.flags == 0) {
        traits.flags = hr_parse_bool(text, true, &truth) ? (uint32_t)HR_BOOL
                                                         : hr_examine_time(text, rules->date_order);
    }
    if (traits.flags == 0) {
        traits.flags = hr_spells_null(rules, text) ? HR_NULL_WORD : HR_TEXT;
    }
    return traits;
}

/* Whether the value is of another sort than those that its column is known to have. */
HR_INLINE bool hr_is_stranger(struct hr_csv_traits value, uint32_t known_sorts)
{
    return known_sorts != 0 && (value.flags & HR_SORTS & ~known_sorts) != 0;
}

#endif
