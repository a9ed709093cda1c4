/*
 * Finds rows and fields. Counting quotes would not do, since one inside a field, as in 5" nail,
 * opens nothing. CR and LF each end a line, and the empty line between them is dropped.
 */
#ifndef HR_CSV_PARSE_MACHINE_H
#define HR_CSV_PARSE_MACHINE_H

#include "base/portable.h"

enum hr_csv_state {
    HR_AT_LINE,
    HR_AFTER_RETURN, /* the same, but an LF is no blank line; only where those are rows */
    HR_IN_INDENT,
    HR_IN_COMMENT,
    HR_AT_FIELD, /* from here on, a row has begun */
    HR_IN_FIELD,
    HR_IN_QUOTES,
    HR_AFTER_QUOTE,
    HR_STATE_COUNT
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
    uint32_t settled; /* where the last line that it finished ends, or 0 */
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
    bool is_between_rows = next <= HR_AFTER_RETURN;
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
