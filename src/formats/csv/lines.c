#include "formats/csv/lines.h"

#include <string.h>

/* Those that follow a CR are left out, if `is_feed`. */
static uint64_t count_byte(struct hr_cursor text, uint8_t before, bool is_feed)
{
    uint64_t count = 0;
    const uint8_t *at = text.at;
    for (; (at = memchr(at, is_feed ? '\n' : '\r', (size_t)(text.end - at))) != NULL; at++) {
        count += !is_feed || (at > text.at ? at[-1] : before) != '\r';
    }
    return count;
}

void hr_lines_count(struct hr_lines *lines, struct hr_cursor text)
{
    if (text.at < text.end) {
        lines->ended += count_byte(text, lines->last_byte, false);
        lines->ended += count_byte(text, lines->last_byte, true);
        lines->last_byte = text.end[-1];
    }
}

uint64_t hr_line_at(const uint8_t *text, size_t offset)
{
    struct hr_lines lines = {0};
    hr_lines_count(&lines, (struct hr_cursor){text, text + offset});
    return lines.ended + 1;
}

bool hr_has_line_end(struct hr_cursor text)
{
    size_t size = (size_t)(text.end - text.at);
    return memchr(text.at, '\n', size) != NULL || memchr(text.at, '\r', size) != NULL;
}

const uint8_t *hr_last_lines(struct hr_cursor text, uint64_t count)
{
    const uint8_t *at = text.end - (text.at < text.end && text.end[-1] == HR_END_OF_FILE_MARK);
    for (; count > 0 && at > text.at; count--) {
        at -= at[-1] == '\n';
        at -= at > text.at && at[-1] == '\r';
        while (at > text.at && !hr_is_line_end(at[-1])) {
            at--;
        }
    }
    return at;
}
