#include "base/text.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/utf8.h"

size_t hr_utf8_length(const char *at)
{
    /* The zero at the end stops a character that is cut short. */
    return (uint8_t)*at < 0x80 ? 1 : hr_utf8_sequence((const uint8_t *)at, HR_UTF8_MAX);
}

char *hr_utf8_put(char *at, uint32_t code)
{
    if (code > 0 && code < 0x80) {
        *at = (char)code;
        return at + 1;
    }
    size_t length = 2 + (code >= 0x800) + (code >= 0x10000);
    for (size_t i = length - 1; i > 0; i--, code >>= 6) {
        at[i] = (char)(0x80 | (code & 0x3F));
    }
    at[0] = (char)((0xFF00 >> length) | code);
    return at + length;
}

bool hr_utf8_is_valid(const char *text, bool may_hold_nul)
{
    size_t length = 1;
    for (; length > 0 && *text != '\0'; text += length) {
        length = may_hold_nul && text[0] == '\xC0' && text[1] == '\x80' ? 2 : hr_utf8_length(text);
    }
    return length > 0;
}

bool hr_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool hr_ends_with(const char *text, const char *suffix)
{
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

bool hr_has_word(const char *list, const char *separators, const char *word)
{
    while (*list != '\0') {
        size_t length = strcspn(list, separators);
        if (length == strlen(word) && strncmp(list, word, length) == 0) {
            return true;
        }
        list += length + (list[length] != '\0');
    }
    return false;
}

int hr_compare_strings(const void *one, const void *other)
{
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

/* Returns where the bytes go, or NULL. */
static char *extend(struct hr_text *text, size_t count)
{
    if (!text->has_failed && count >= text->capacity - text->length) {
        size_t capacity = (2 * (text->length + count)) + 64;
        char *grown = realloc(text->data, capacity);
        text->has_failed = grown == NULL;
        if (grown != NULL) {
            text->data = grown;
            text->capacity = capacity;
        }
    }
    if (text->has_failed) {
        return NULL;
    }
    text->length += count;
    text->data[text->length] = '\0';
    return text->data + text->length - count;
}

void hr_text_append(struct hr_text *text, const void *bytes, size_t count)
{
    char *place = extend(text, count);
    if (place != NULL) {
        memcpy(place, bytes, count);
    }
}

void hr_text_add(struct hr_text *text, const char *string)
{
    hr_text_append(text, string, strlen(string));
}

void hr_text_add_number(struct hr_text *text, uint64_t number)
{
    char digits[20];
    size_t first = sizeof digits;
    do {
        digits[--first] = (char)('0' + (number % 10));
        number /= 10;
    } while (number > 0);
    hr_text_append(text, digits + first, sizeof digits - first);
}

void hr_text_format(struct hr_text *text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *added;
    int length = vasprintf(&added, format, arguments);
    va_end(arguments);
    if (length < 0) {
        text->has_failed = true;
        return;
    }
    hr_text_append(text, added, (size_t)length);
    free(added);
}

int hr_text_read_file(struct hr_text *text, const char *path, size_t most)
{
    /* Opening a FIFO would wait, and a device may never end. */
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
        return EINVAL;
    }
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int errnum = fd < 0 ? errno : 0;
    char bytes[4096];
    for (ssize_t count = 1; errnum == 0 && count > 0;) {
        count = TEMP_FAILURE_RETRY(read(fd, bytes, sizeof bytes));
        errnum = count < 0 ? errno : (text->length + (size_t)count > most ? EFBIG : 0);
        hr_text_append(text, bytes, errnum == 0 ? (size_t)count : 0);
        errnum = text->has_failed ? ENOMEM : errnum;
    }
    if (fd >= 0) {
        close(fd);
    }
    return errnum;
}

void hr_text_pad(struct hr_text *text, size_t alignment, size_t short_by)
{
    size_t count = hr_align_up(text->length + short_by, alignment) - short_by - text->length;
    char *place = extend(text, count);
    if (place != NULL) {
        memset(place, ' ', count);
    }
}

int hr_text_check(const struct hr_text *text)
{
    return text->has_failed ? hr_fail_no_memory() : 0;
}
