/* A field as a string: checked, measured and copied. */
#ifndef HR_CSV_PARSE_CHARACTERS_H
#define HR_CSV_PARSE_CHARACTERS_H

#include "base/utf8.h"
#include "grid.h"

/* Passes whole words that have only ASCII and no quote. On a GPU they would be misaligned. */
HR_INLINE const uint8_t *hr_skip_plain_words(struct hr_cursor text, uint8_t quote)
{
#ifndef __CUDACC__
    const uint64_t ones = 0x0101010101010101U;
    for (uint64_t word; text.end - text.at >= (long)sizeof word; text.at += sizeof word) {
        __builtin_memcpy(&word, text.at, sizeof word);
        if (((word | ((word ^ (ones * quote)) - ones)) & (ones * 0x80)) != 0) {
            break;
        }
    }
#endif
    return text.at;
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
    for (text.at = hr_skip_plain_words(text, quote); text.at < text.end;) {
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
