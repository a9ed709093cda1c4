/* UTF-8, and text that grows. */
#ifndef HR_BASE_TEXT_H
#define HR_BASE_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The bytes in the character at `at`, or 0 if it is not valid. The text must end in a zero. */
size_t hr_utf8_length(const char *at);

/* Writes one character, with U+0000 as C0 80, and returns its end. */
char *hr_utf8_put(char *at, uint32_t code);

/* With `may_hold_nul`, C0 80 counts as valid. */
bool hr_utf8_is_valid(const char *text, bool may_hold_nul);

bool hr_starts_with(const char *text, const char *prefix);
bool hr_ends_with(const char *text, const char *suffix);

/* Whether `word` is one of the items that any of `separators` divide `list` into. */
bool hr_has_word(const char *list, const char *separators, const char *word);

/* For qsort, on an array of strings. */
int hr_compare_strings(const void *one, const void *other);

/* Zero at first; free `data`. It ends in a zero. Lack of memory shows only in hr_text_check. */
struct hr_text {
    char *data;
    size_t length;
    size_t capacity;
    bool has_failed;
};

void hr_text_append(struct hr_text *text, const void *bytes, size_t count);
void hr_text_add(struct hr_text *text, const char *string);
void hr_text_add_number(struct hr_text *text, uint64_t number);
void hr_text_format(struct hr_text *text, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Adds a regular file. Gives 0 or an errno: EINVAL for another kind, EFBIG past `most` bytes. */
int hr_text_read_file(struct hr_text *text, const char *path, size_t most);

/* Adds spaces until the length is `short_by` less than a multiple of `alignment`. */
void hr_text_pad(struct hr_text *text, size_t alignment, size_t short_by);

int hr_text_check(const struct hr_text *text);

#endif
