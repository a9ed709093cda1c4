/* Counts lines as an editor does: LF, CRLF and CR each end one, also inside quotes. */
#ifndef HR_FORMATS_CSV_LINES_H
#define HR_FORMATS_CSV_LINES_H

#include <stddef.h>

#include "parse/cursor.h"

/* Zero at first. */
struct hr_lines {
    uint64_t ended;
    uint8_t last_byte;
};

void hr_lines_count(struct hr_lines *lines, struct hr_cursor text);

/* The number, from 1, of the line that has the byte at `offset`. */
uint64_t hr_line_at(const uint8_t *text, size_t offset);

bool hr_has_line_end(struct hr_cursor text);

/* Where the text's last `count` lines start, or its start if it has no more than those. */
const uint8_t *hr_last_lines(struct hr_cursor text, uint64_t count);

/* DOS ends a text file with this. */
#define HR_END_OF_FILE_MARK 0x1A

#endif
