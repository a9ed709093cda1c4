#include "formats/csv/text.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/arith.h"
#include "base/error.h"
#include "formats/csv/faults.h"
#include "formats/csv/feed.h"
#include "input/head.h"

/* Its first bytes, as far as it is known how to get them. */
static int peek(const struct hr_csv_text *text, struct hr_head *head)
{
    const size_t room = sizeof head->bytes - 1;
    *head = (struct hr_head){0};
    struct hr_csv_feed feed;
    int rc = text->codec != NULL
                 ? hr_csv_feed_open(&feed, text, HR_ON_THE_SIDE, 0, UINT64_MAX, 64 * HR_KIB)
                 : hr_csv_feed_open(&feed, text, HR_ON_THE_SIDE, 0, room, room);
    for (struct hr_cursor piece; rc == 0 && head->length < room && !feed.has_ended;) {
        rc = hr_csv_feed_next(&feed, NULL, &piece);
        if (rc == 0) {
            size_t size = hr_min((uint64_t)(piece.end - piece.at), room - head->length);
            memcpy(head->bytes + head->length, piece.at, size);
            head->length += size;
        }
    }
    hr_csv_feed_close(&feed);
    return rc;
}

/* A byte-order mark overrules the option, which may be meant for the other files of a list. */
static int choose_encoding(const struct hr_head *head, const char *given,
                           struct hr_encoding *encoding)
{
    static const struct {
        const char *mark;
        size_t size;
        const char *name;
    } marks[] = {{"\xEF\xBB\xBF", 3, ""},
                 {"\xFF\xFE", 2, "UTF-16LE"},
                 {"\xFE\xFF", 2, "UTF-16BE"},
                 {"\xFF\xFE\0\0", 4, "UTF-32LE"},
                 {"\0\0\xFE\xFF", 4, "UTF-32BE"}};
    static const char *const utf8[] = {"utf-8", "utf8", "utf_8", "utf-8-sig", "utf_8_sig"};
    const char *name = given != NULL ? given : "";
    /* After a slash come iconv's orders to drop or change characters. */
    if (given != NULL &&
        (*name == '\0' || strchr(name, '/') != NULL || strlen(name) >= sizeof encoding->name)) {
        return hr_fail_argument("there is no encoding '%.64s'", name);
    }
    for (size_t i = 0; i < HR_COUNT_OF(utf8); i++) {
        name = strcasecmp(name, utf8[i]) == 0 ? "" : name;
    }
    for (size_t i = 0; i < HR_COUNT_OF(marks); i++) {
        if (head->length >= marks[i].size &&
            memcmp(head->bytes, marks[i].mark, marks[i].size) == 0) {
            name = marks[i].name;
        }
    }
    snprintf(encoding->name, sizeof encoding->name, "%s", name);
    return 0;
}

/* Reads ever more of a plain text's end, until that has the footer's start. */
static int find_footer(struct hr_csv_text *text, uint32_t lines)
{
    int rc = 0;
    bool is_found = text->end == 0;
    for (uint64_t size = 16 * HR_KIB; rc == 0 && !is_found; size *= 16) {
        if (size > HR_CSV_MAX_ROW_BYTES) {
            return hr_csv_fail_footer();
        }
        uint64_t start = text->end - hr_min(size, text->end);
        struct hr_csv_feed feed;
        struct hr_cursor tail;
        rc = hr_csv_feed_open(&feed, text, HR_ON_THE_SIDE, start, text->end, size);
        if (rc == 0) {
            rc = hr_csv_feed_next(&feed, NULL, &tail);
        }
        if (rc == 0) {
            uint64_t kept = (uint64_t)(hr_last_lines(tail, lines) - tail.at);
            is_found = kept > 0 || start == 0;
            text->end = is_found ? start + kept : text->end;
        }
        hr_csv_feed_close(&feed);
    }
    return rc;
}

int hr_csv_text_open(struct hr_csv_text *text, const hr_csv_options *options)
{
    int rc = hr_origin_open(text->origin, text->access->call);
    if (rc < 0 || text->is_recognised) {
        return rc;
    }
    text->is_recognised = true;
    text->end = text->origin->pipe != NULL ? UINT64_MAX : text->origin->size;
    struct hr_head head;
    rc = peek(text, &head);
    text->codec = hr_codec_of((const uint8_t *)head.bytes);
    if (rc == 0 && text->codec != NULL) {
        rc = peek(text, &head);
    }
    if (rc == 0) {
        rc = choose_encoding(&head, options->encoding, &text->encoding);
    }
    text->is_empty = head.length == 0;
    if (rc == 0 && !text->is_empty && strncasecmp(text->encoding.name, "UTF", strlen("UTF")) != 0) {
        rc = hr_head_refuse_impostor_of_text(&head, "CSV");
    }
    if (rc == 0 && options->skip_footer > 0 && hr_csv_is_plain(text)) {
        return find_footer(text, options->skip_footer);
    }
    text->footer_lines = options->skip_footer;
    return rc;
}
