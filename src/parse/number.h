/* The spelling of numbers, and their exact values as integers and decimals. */
#ifndef HR_PARSE_NUMBER_H
#define HR_PARSE_NUMBER_H

#include "cursor.h"
#include "table/type.h"

/* As many as always fit in 64 bits. */
#define HR_KEPT_DIGITS 19

/* Far beyond what a row's digits could make up for, and far from overflow. */
#define HR_MAX_EXPONENT 200000000

/* As a decimal mark it matches nothing, since marks are looked for only after the digits. */
#define HR_NO_DECIMAL '0'

/* How a column's values are spelled. It has only the marks that they have shown. */
struct hr_notation {
    uint8_t decimal;
    uint8_t thousands; /* or 0 */
    uint8_t date_order;
    bool is_lax;     /* `thousands` was given, so 12,34,567 and 1,234e5 are numbers too */
    bool is_guess;   /* so it refuses what its type could hold only by losing something, as 007 */
    bool takes_plus; /* a guess takes +7 for a number, and not for a code */
};

/* Its value is 0.DIGITS times 10^(count + exponent), whose first digits are `leading`. */
struct hr_number {
    struct hr_cursor digits; /* with any separators among them */
    uint64_t leading;
    int32_t count;    /* in `leading` and after it; it may include zeros in front */
    int32_t exponent; /* of the last digit */
    bool is_negative;
    bool is_integer; /* by its spelling */
    bool has_plus;
    bool is_code; /* has a zero in front, as 007 has */
};

/* Eight digits of a byte each, joined in pairs, then fours, then all. */
HR_INLINE uint64_t hr_join_digits(uint64_t digits)
{
    digits = ((digits * ((10 << 8) + 1)) >> 8) & 0x00FF00FF00FF00FFU;
    digits = ((digits * ((100 << 16) + 1)) >> 16) & 0x0000FFFF0000FFFFU;
    return (digits * (((uint64_t)10000 << 32) + 1)) >> 32;
}

/* Adds them to the end of `*value`, a word at a time. */
HR_INLINE void hr_take_digits(struct hr_cursor *text, uint64_t *value)
{
    static const uint32_t powers[8] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000};
    uint64_t digits;
    uint64_t marks;
    for (;; text->at += 8) {
        digits = hr_load_word(text->at) ^ HR_EACH_BYTE('0');
        marks = hr_above_nine(digits);
        if (marks != 0 || text->end - text->at < 8) {
            break;
        }
        *value = (*value * 100000000) + hr_join_digits(digits);
    }
    uint32_t count = hr_bytes_before_mark(marks);
    count = (text->end - text->at < count ? (uint32_t)(text->end - text->at) : count) % 8;
    /* Fewer than eight are left. In two shifts, since one by 64 is undefined. */
    *value = (*value * powers[count]) + hr_join_digits(digits << 8 << (56 - (8 * count)));
    text->at += count;
}

/* Returns whether it is negative. */
HR_INLINE bool hr_take_sign(struct hr_cursor *text)
{
    uint8_t sign = hr_peek(*text);
    text->at += (sign == '-') | (sign == '+');
    return sign == '-';
}

/* Spreadsheets write a space between thousands as one that does not break, U+00A0 or U+202F. */
HR_INLINE bool hr_take_separator(struct hr_cursor *text, uint8_t mark)
{
    const uint8_t *at = text->at;
    if (mark != ' ' || text->end - at < 3) {
        return mark != 0 && hr_take(text, mark);
    }
    text->at += (at[0] == ' ') + (2 * (at[0] == 0xC2 && at[1] == 0xA0)) +
                (3 * (at[0] == 0xE2 && at[1] == 0x80 && at[2] == 0xAF));
    return text->at > at;
}

/* The groups after the first, from after its separator. The last has three digits; in India the
 * others have two. */
HR_INLINE bool hr_take_groups(struct hr_cursor *text, struct hr_notation notation,
                              struct hr_number *number)
{
    int32_t length = number->count;
    if (length == 0 || length > 3 || *number->digits.at == '0') {
        return false;
    }
    do {
        const uint8_t *group = text->at;
        hr_take_digits(text, &number->leading);
        length = (int32_t)(text->at - group);
        number->count += length;
        if (length != 3 && (length != 2 || !notation.is_lax)) {
            return false;
        }
    } while (hr_take_separator(text, notation.thousands));
    return length == 3;
}

HR_INLINE bool hr_take_exponent(struct hr_cursor *text, struct hr_number *number)
{
    bool is_negative = hr_take_sign(text);
    const uint8_t *first = text->at;
    int32_t exponent = 0;
    for (; hr_is_digit(hr_peek(*text)); text->at++) {
        exponent = (exponent * 10) + (*text->at - '0');
        exponent = exponent < HR_MAX_EXPONENT ? exponent : HR_MAX_EXPONENT;
    }
    number->exponent += is_negative ? -exponent : exponent;
    number->is_integer = false;
    return text->at > first;
}

/* The next digit, passing separators, and then zeros without end. */
HR_INLINE uint32_t hr_next_digit(struct hr_cursor *digits)
{
    while (digits->at < digits->end && !hr_is_digit(*digits->at)) {
        digits->at++;
    }
    return digits->at < digits->end ? (uint8_t)(*digits->at++ - '0') : 0;
}

/* Leaves `digits` at the first that is not zero. */
HR_INLINE void hr_drop_zeros(struct hr_number *number)
{
    for (; number->digits.at < number->digits.end; number->digits.at++) {
        if (hr_is_digit(*number->digits.at) && *number->digits.at != '0') {
            break;
        }
        number->count -= *number->digits.at == '0';
    }
}

/* For one with so many digits that `leading` has overflowed. */
HR_INLINE void hr_keep_first_digits(struct hr_number *number)
{
    hr_drop_zeros(number);
    struct hr_cursor digits = number->digits;
    number->leading = 0;
    for (int32_t i = 0; i < number->count && i < HR_KEPT_DIGITS; i++) {
        number->leading = (number->leading * 10) + hr_next_digit(&digits);
    }
}

/* Up to eight digits, or seven and a decimal mark, with no loop whose end could be mispredicted. */
HR_INLINE bool hr_scan_short_number(uint8_t decimal, struct hr_number *number)
{
    struct hr_cursor text = number->digits;
    uint64_t length = (uint64_t)(text.end - text.at);
    if (length - 1 >= 8) {
        return false;
    }
    uint64_t word = hr_load_word(text.at) ^ HR_EACH_BYTE('0');
    uint64_t digits = word << (64 - (8 * length));
    uint64_t marks = hr_above_nine(digits);
    number->count = (int32_t)length;
    if (marks != 0) {
        int32_t after = hr_leading_zeros(marks) / 8;
        if ((marks & (marks - 1)) != 0 || text.end[-1 - after] != decimal || length == 1) {
            return false;
        }
        uint64_t before = (marks >> 7) - 1;
        digits = ((digits & before) << 8) | (digits & ~(marks | (marks - 1)));
        number->count--;
        number->exponent = -after;
        number->is_integer = false;
    }
    number->leading = hr_join_digits(digits);
    number->is_code = ((uint8_t)word == 0) & (number->count + number->exponent > 1);
    return true;
}

HR_INLINE bool hr_scan_number(struct hr_cursor text, struct hr_notation notation,
                              struct hr_number *number)
{
    number->has_plus = hr_peek(text) == '+';
    number->is_negative = hr_take_sign(&text);
    number->digits = text;
    number->leading = 0;
    number->exponent = 0;
    number->is_integer = true;
    if (hr_scan_short_number(notation.decimal, number)) {
        return true;
    }
    hr_take_digits(&text, &number->leading);
    number->count = (int32_t)(text.at - number->digits.at);
    number->is_code = number->count > 1 && *number->digits.at == '0';
    if (text.at < text.end) {
        bool has_groups = hr_take_separator(&text, notation.thousands);
        if (has_groups && !hr_take_groups(&text, notation, number)) {
            return false;
        }
        if (hr_take(&text, notation.decimal)) {
            const uint8_t *fraction = text.at;
            hr_take_digits(&text, &number->leading);
            number->exponent = (int32_t)(fraction - text.at);
            number->count -= number->exponent;
            number->is_integer = false;
        }
        number->digits.end = text.at;
        if ((!has_groups || notation.is_lax) && hr_take_word(&text, "e") &&
            !hr_take_exponent(&text, number)) {
            return false;
        }
    }
    if (number->count == 0 || text.at < text.end) {
        return false;
    }
    if (number->count > HR_KEPT_DIGITS) {
        hr_keep_first_digits(number);
    }
    return true;
}

/* Its size times 10^scale, if that is whole and has at most `precision` digits, up to 38. */
HR_OUTLINE bool hr_scale_exactly(struct hr_number number, int32_t scale, int32_t precision,
                                 hr_uint128 *size)
{
    hr_drop_zeros(&number);
    int32_t whole_digits = number.count > 0 ? number.count + number.exponent + scale : 0;
    *size = 0;
    if (whole_digits > precision) {
        return false;
    }
    for (int32_t i = 0; i < whole_digits; i++) {
        *size = (*size * 10) + hr_next_digit(&number.digits);
    }
    hr_drop_zeros(&number);
    return number.digits.at == number.digits.end;
}

HR_INLINE bool hr_number_to_integer(const struct hr_number *number, bool is_signed, unsigned width,
                                    uint64_t *value)
{
    uint64_t size = number->leading;
    if (!number->is_integer) {
        return false;
    }
    if (number->count > HR_KEPT_DIGITS) {
        hr_uint128 wide;
        if (!hr_scale_exactly(*number, 0, HR_KEPT_DIGITS + 1, &wide) || wide > UINT64_MAX) {
            return false;
        }
        size = (uint64_t)wide;
    }
    uint64_t greatest = UINT64_MAX >> (64 - (8 * width) + is_signed);
    *value = number->is_negative ? 0 - size : size;
    return number->is_negative ? size <= (is_signed ? greatest + 1 : 0) : size <= greatest;
}

HR_INLINE bool hr_number_to_decimal(const struct hr_number *number, struct hr_type type,
                                    hr_uint128 *value)
{
    hr_uint128 size = number->leading;
    bool is_as_written = number->exponent == -type.scale && number->count <= type.precision &&
                         number->count <= HR_KEPT_DIGITS;
    if (!is_as_written) {
        hr_uint128 scaled;
        if (!hr_scale_exactly(*number, type.scale, type.precision, &scaled)) {
            return false;
        }
        size = scaled;
    }
    *value = number->is_negative ? 0 - size : size;
    return true;
}

#endif
