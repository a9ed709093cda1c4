/* Counts lines as an editor does: LF, CRLF and CR each end one, also inside quotes. */
#ifndef HR_CSV_LINES_H
#define HR_CSV_LINES_H

#include <stddef.h>

#include "csv/parse/cursor.h"

/* Zero at first. */
struct hr_lines {
    uint64_t ended;
    uint8_t last_byte;
};

void hr_lines_count(struct hr_lines *lines, struct hr_cursor text);

/* The number, from 1, of the line that has the byte at `offset`. */
uint64_t hr_line_at(const uint8_t *text, size_t offset);

static inline bool hr_is_line_end(uint8_t byte)
{
    return byte == '\n' || byte == '\r';
}

#endif
