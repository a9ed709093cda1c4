/* A field as a string: checked, measured and copied. */
#ifndef HR_FORMATS_CSV_PARSE_CHARACTERS_H
#define HR_FORMATS_CSV_PARSE_CHARACTERS_H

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

/* A quoted field together with its quotes. */
HR_INLINE struct hr_cursor hr_as_written(struct hr_csv_field field)
{
    struct hr_cursor text = {field.text.at - (field.quoting == HR_QUOTED),
                             field.text.end + (field.quoting == HR_QUOTED)};
    return text;
}

#define HR_NO_STRING UINT64_MAX

/*
 * A field that goes on after its closing quote, as "Big" sale does, is kept as it was written. If
 * it has a line end it is no string, since its quotes may have swallowed rows.
 */
HR_OUTLINE uint64_t hr_measure_misquoted(struct hr_cursor text)
{
    uint64_t length = (uint64_t)(text.end - text.at);
    for (uint32_t step = 1; text.at < text.end; text.at += step) {
        step = *text.at >= 0x80 ? hr_utf8_sequence(text.at, (uint64_t)(text.end - text.at)) : 1;
        if (step == 0 || hr_is_line_end(*text.at)) {
            return HR_NO_STRING;
        }
    }
    return length;
}

/* Its length as a string, or HR_NO_STRING if it is not UTF-8 or is badly quoted. */
HR_INLINE uint64_t hr_measure_string(struct hr_csv_field field, uint8_t quote, uint8_t escape,
                                     bool is_ascii)
{
    struct hr_cursor text = field.text;
    uint64_t length = (uint64_t)(text.end - text.at);
    if (field.quoting == HR_UNQUOTED && is_ascii && escape == 0) {
        return length;
    }
    bool is_misquoted = field.quoting == HR_MISQUOTED;
    while (!is_misquoted &&
           (text.at = escape == 0 ? hr_skip_plain_bytes(text, quote) : text.at) < text.end) {
        uint32_t step = 1;
        if (*text.at >= 0x80) {
            step = hr_utf8_sequence(text.at, (uint64_t)(text.end - text.at));
        } else if (*text.at == quote && field.quoting == HR_QUOTED) {
            is_misquoted = text.end - text.at < 2 || text.at[1] != quote;
            step = 2;
            length--;
        } else if (*text.at == escape && escape != 0) {
            step = text.at[1] < 0x80 ? 2 : 1;
            length--;
        }
        if (step == 0) {
            return HR_NO_STRING;
        }
        text.at += step;
    }
    return is_misquoted ? hr_measure_misquoted(hr_as_written(field)) : length;
}

/* Whether the string is some of the field's bytes as they stand. */
HR_INLINE bool hr_string_is_verbatim(struct hr_csv_field field, uint64_t length)
{
    return length >= (uint64_t)(field.text.end - field.text.at);
}

/* One that is longer than the text inside its quotes has kept those. */
HR_INLINE const uint8_t *hr_string_start(struct hr_csv_field field, uint64_t length)
{
    return field.text.at - (length > (uint64_t)(field.text.end - field.text.at));
}

/* `length` is what hr_measure_string gave. */
HR_INLINE void hr_copy_string(struct hr_csv_field field, uint8_t quote, uint8_t escape,
                              uint64_t length, uint8_t *to)
{
    bool is_verbatim = hr_string_is_verbatim(field, length);
    const uint8_t *from = hr_string_start(field, length);
    for (const uint8_t *end = to + length; to < end; to++, from++) {
        from += !is_verbatim && ((*from == quote && field.quoting == HR_QUOTED) ||
                                 (*from == escape && escape != 0));
        *to = *from;
    }
}

#endif
