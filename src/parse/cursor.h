/* Reads text byte by byte. */
#ifndef HR_PARSE_CURSOR_H
#define HR_PARSE_CURSOR_H

#include "base/portable.h"

/* Text that is yet to be read. */
struct hr_cursor {
    const uint8_t *at;
    const uint8_t *end;
};

HR_INLINE bool hr_is_blank(uint8_t byte)
{
    return byte == ' ' || byte == '\t';
}

HR_INLINE bool hr_is_line_end(uint8_t byte)
{
    return byte == '\n' || byte == '\r';
}

HR_INLINE bool hr_is_digit(uint8_t byte)
{
    return (uint8_t)(byte - '0') < 10;
}

/* Text is read in words, so this much must be readable after its end. */
#define HR_CURSOR_SLACK 16

#define HR_EACH_BYTE(byte) (0x0101010101010101U * (byte))

/* The eight bytes from `at`, with the first lowest. */
HR_INLINE uint64_t hr_load_word(const uint8_t *at)
{
#ifdef HR_NEEDS_ALIGNED_LOADS
    unsigned skew = (uintptr_t)at % 8;
    const uint64_t *words = (const uint64_t *)(at - skew);
    return skew == 0 ? words[0] : (words[0] >> (8 * skew)) | (words[1] << (64 - (8 * skew)));
#else
    uint64_t word;
    __builtin_memcpy(&word, at, sizeof word);
    return word;
#endif
}

/* The top bit of each byte that is not from 0 to 9. */
HR_INLINE uint64_t hr_above_nine(uint64_t word)
{
    return (((word & HR_EACH_BYTE(0x7F)) + HR_EACH_BYTE(0x76)) | word) & HR_EACH_BYTE(0x80);
}

/* Where the first of some bytes' top bits is, or 8 if none is set. */
HR_INLINE uint32_t hr_bytes_before_mark(uint64_t marks)
{
    return marks != 0 ? (uint32_t)hr_trailing_zeros(marks) / 8 : 8;
}

/* 0 at the end. */
HR_INLINE uint8_t hr_peek(struct hr_cursor text)
{
    return text.at < text.end ? *text.at : 0;
}

/* `byte` is not 0. */
HR_INLINE bool hr_take(struct hr_cursor *text, uint8_t byte)
{
    bool is_there = hr_peek(*text) == byte;
    text->at += is_there;
    return is_there;
}

/* Takes a word of lower-case letters, in any case. */
HR_INLINE bool hr_take_word(struct hr_cursor *text, const char *word)
{
    const uint8_t *at = text->at;
    for (; *word != '\0'; word++, at++) {
        if (at == text->end || (*at | 0x20) != *word) {
            return false;
        }
    }
    text->at = at;
    return true;
}

HR_INLINE bool hr_is_word(struct hr_cursor text, const char *word)
{
    return hr_take_word(&text, word) && text.at == text.end;
}

HR_INLINE struct hr_cursor hr_trim(struct hr_cursor text)
{
    while (text.at < text.end && hr_is_blank(*text.at)) {
        text.at++;
    }
    while (text.at < text.end && hr_is_blank(text.end[-1])) {
        text.end--;
    }
    return text;
}

#endif
