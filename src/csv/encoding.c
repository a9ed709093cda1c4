#include "csv/encoding.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "base/utf8.h"

/* Western words have a few accented letters; other scripts have little else. */
#define LONG_RUN 4

int hr_encoding_from_name(const char *name, struct hr_encoding *encoding)
{
    static const char *const plain[] = {"utf-8", "utf8", "utf_8", "utf-8-sig", "utf_8_sig"};
    *encoding = (struct hr_encoding){.is_given = true};
    /* After a slash come iconv's orders to drop or change characters. */
    if (*name == '\0' || strchr(name, '/') != NULL || strlen(name) >= sizeof encoding->name) {
        return hr_fail_argument("there is no encoding '%.64s'", name);
    }
    for (size_t i = 0; i < HR_COUNT_OF(plain); i++) {
        name = strcasecmp(name, plain[i]) == 0 ? "" : name;
    }
    snprintf(encoding->name, sizeof encoding->name, "%s", name);
    return 0;
}

static bool is_printable(uint8_t byte)
{
    return byte >= '\t' && byte < 0x7F;
}

struct hr_encoding hr_encoding_from_head(const uint8_t *head, size_t size)
{
    static const struct {
        const char *mark;
        size_t size;
        struct hr_encoding encoding;
    } marks[] = {{"\xFF\xFE\0\0", 4, {.name = "UTF-32LE"}},
                 {"\0\0\xFE\xFF", 4, {.name = "UTF-32BE"}},
                 {"\xFF\xFE", 2, {.name = "UTF-16LE"}},
                 {"\xFE\xFF", 2, {.name = "UTF-16BE"}}};
    for (size_t i = 0; i < HR_COUNT_OF(marks); i++) {
        if (size >= marks[i].size && memcmp(head, marks[i].mark, marks[i].size) == 0) {
            return marks[i].encoding;
        }
    }
    /* With no mark, two ASCII characters show the order. */
    for (size_t low = 0; size >= 4 && low < 2; low++) {
        if (is_printable(head[low]) && is_printable(head[2 + low]) && head[1 - low] == 0 &&
            head[3 - low] == 0) {
            return marks[2 + low].encoding;
        }
    }
    return (struct hr_encoding){0};
}

struct hr_high_bytes hr_count_high_bytes(struct hr_cursor text)
{
    struct hr_high_bytes bytes = {0};
    size_t run = 0;
    while (text.at < text.end) {
        if (text.end - text.at >= 8 && (hr_load_word(text.at) & HR_EACH_BYTE(0x80)) == 0) {
            text.at += 8;
            run = 0;
            continue;
        }
        size_t length =
            *text.at < 0x80 ? 1 : hr_utf8_sequence(text.at, (uint64_t)(text.end - text.at));
        run = length == 0 ? run + 1 : 0;
        if (length == 0) {
            bool is_rare = strchr("\x81\x82\x83\x86\x87\x88\x89\x8D\x8F\x90\x98\x9D", *text.at);
            bytes.invalid++;
            bytes.unlike_western += run == LONG_RUN ? LONG_RUN : run > LONG_RUN || is_rare;
        }
        bytes.in_utf8 += length > 1 ? length : 0;
        text.at += hr_max(length, 1);
    }
    return bytes;
}
