#include "formats/csv/excerpt.h"

#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

#define ENDING "...'"

struct hr_excerpt hr_excerpt(struct hr_cursor text)
{
    struct hr_excerpt excerpt = {"'"};
    size_t used = 1;
    while (text.at < text.end && used + HR_UTF8_MAX + sizeof ENDING <= sizeof excerpt.text) {
        size_t length =
            *text.at < 0x80 ? 1 : hr_utf8_sequence(text.at, (uint64_t)(text.end - text.at));
        if (length == 0 || *text.at < ' ' || *text.at == 0x7F ||
            (*text.at == 0xC2 && text.at[1] < 0xA0)) {
            used += (size_t)snprintf(excerpt.text + used, sizeof "\\xFF", "\\x%02X", *text.at++);
        } else {
            memcpy(excerpt.text + used, text.at, length);
            used += length;
            text.at += length;
        }
    }
    snprintf(excerpt.text + used, sizeof ENDING, "%s", text.at < text.end ? ENDING : "'");
    return excerpt;
}

struct hr_excerpt hr_excerpt_of(const char *text)
{
    const uint8_t *bytes = (const uint8_t *)text;
    return hr_excerpt((struct hr_cursor){bytes, bytes + strlen(text)});
}
