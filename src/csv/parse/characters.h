/* A field as a string: checked, measured and copied. */
#ifndef HR_CSV_PARSE_CHARACTERS_H
#define HR_CSV_PARSE_CHARACTERS_H

#include "base/utf8.h"
#include "grid.h"

/* Finds the first byte that is a quote or is not ASCII, or else the end. */
HR_INLINE const uint8_t *hr_skip_plain_bytes(struct hr_cursor text, uint8_t quote)
{
    for (; text.at < text.end; text.at += 8) {
        uint64_t word = hr_load_word(text.at);
        uint64_t marks =
            (word | ((word ^ HR_EACH_BYTE(quote)) - HR_EACH_BYTE(1))) & HR_EACH_BYTE(0x80);
        if (marks != 0) {
            text.at += hr_bytes_before_mark(marks);
            break;
        }
    }
    return text.at < text.end ? text.at : text.end;
}

/* False if it is not UTF-8, or has a quote that should have been doubled. */
HR_INLINE bool hr_measure_string(struct hr_csv_field field, uint8_t quote, bool is_ascii,
                                 uint64_t *length)
{
    struct hr_cursor text = field.text;
    *length = (uint64_t)(text.end - text.at);
    if (field.quoting == HR_UNQUOTED && is_ascii) {
        return true;
    }
    while ((text.at = hr_skip_plain_bytes(text, quote)) < text.end) {
        uint32_t step = 1;
        if (*text.at >= 0x80) {
            step = hr_utf8_sequence(text.at, (uint64_t)(text.end - text.at));
        } else if (*text.at == quote && field.quoting == HR_QUOTED) {
            step = text.end - text.at >= 2 && text.at[1] == quote ? 2 : 0;
            --*length;
        }
        if (step == 0) {
            return false;
        }
        text.at += step;
    }
    return field.quoting != HR_MISQUOTED;
}

/* Whether the string is its field's bytes as they stand. */
HR_INLINE bool hr_string_is_verbatim(struct hr_csv_field field, uint64_t length)
{
    return length == (uint64_t)(field.text.end - field.text.at);
}

/* `length` is what hr_measure_string gave. */
HR_INLINE void hr_copy_string(struct hr_csv_field field, uint8_t quote, uint64_t length,
                              uint8_t *to)
{
    const uint8_t *from = field.text.at;
    for (const uint8_t *end = to + length; to < end; to++) {
        *to = *from;
        from += *from == quote && field.quoting == HR_QUOTED ? 2 : 1;
    }
}

#endif
