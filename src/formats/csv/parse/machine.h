/*
 * Finds rows and fields. Counting quotes would not do, since one inside a field, as in 5" nail,
 * opens nothing. CR and LF each end a line, and the empty line between them is dropped.
 */
#ifndef HR_FORMATS_CSV_PARSE_MACHINE_H
#define HR_FORMATS_CSV_PARSE_MACHINE_H

#include "base/portable.h"

/* A GPU follows all eight at once, so two that never occur in one file share a number. */
enum hr_csv_state {
    HR_AT_LINE = 0,
    HR_AFTER_RETURN = 1, /* an LF is then no blank line; only in one column, where those are rows */
    HR_IN_INDENT = 1,    /* only in several columns */
    HR_IN_COMMENT = 2,
    HR_AT_FIELD = 3, /* also just after a closing quote. From here on, a row has begun. */
    HR_IN_FIELD = 4,
    HR_IN_QUOTES = 5,
    HR_AFTER_ESCAPE = 6,
    HR_AFTER_QUOTED_ESCAPE = 7,
    HR_STATE_COUNT = 8
};

/* A byte's moves have four bits for each state: the next state, and whether a field ends. */
#define HR_MOVE_BITS 4
#define HR_NEXT_STATE 7U
#define HR_ENDS_FIELD 8U

struct hr_csv_row {
    uint32_t start; /* after any indent */
    uint32_t first_field;
};

struct hr_csv_index {
    uint32_t *ends;          /* of every field */
    struct hr_csv_row *rows; /* and one more, so that the last has an end */
};

struct hr_csv_walk {
    uint32_t state;
    uint32_t fields;
    uint32_t rows;
    uint32_t settled;          /* where the last line that it finished ends, or 0 */
    uint32_t has_quoted_lines; /* it has passed a line end inside quotes */
};

HR_INLINE bool hr_csv_starts_row(uint32_t state, uint32_t moves)
{
    uint32_t move = moves >> (HR_MOVE_BITS * state);
    return state < HR_AT_FIELD &&
           ((move & HR_NEXT_STATE) >= HR_AT_FIELD || (move & HR_ENDS_FIELD) != 0);
}

/* Passes the byte at `at`. Without `records`, it only counts. */
HR_INLINE void hr_csv_step(struct hr_csv_walk *walk, uint32_t moves, uint32_t at, bool records,
                           struct hr_csv_index index)
{
    uint32_t move = moves >> (HR_MOVE_BITS * walk->state);
    uint32_t next = move & HR_NEXT_STATE;
    bool is_line_end = ((moves >> (HR_MOVE_BITS * HR_IN_COMMENT)) & HR_NEXT_STATE) != HR_IN_COMMENT;
    bool is_between_rows = is_line_end & (next <= HR_AFTER_RETURN);
    walk->has_quoted_lines |= is_line_end & (walk->state == HR_IN_QUOTES);
    if (records && hr_csv_starts_row(walk->state, moves)) {
        index.rows[walk->rows].start = at;
    }
    if ((move & HR_ENDS_FIELD) != 0) {
        if (records) {
            index.ends[walk->fields] = at;
        }
        walk->fields++;
        walk->rows += is_between_rows;
        if (records && is_between_rows) {
            index.rows[walk->rows].first_field = walk->fields;
        }
    }
    walk->settled = is_between_rows ? at + 1 : walk->settled;
    walk->state = next;
}

#endif
