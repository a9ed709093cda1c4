/*
 * All that the parsers know of a file's dialect and of a column's type.
 *
 * The headers in this folder are compiled both as C and as CUDA, so that the host and the GPU
 * cannot disagree. For the same reason they use only integer arithmetic.
 */
#ifndef HR_CSV_PARSE_RULES_H
#define HR_CSV_PARSE_RULES_H

#include "cursor.h"
#include "headrace/table.h"

/* Beyond these, any 19 digits round to zero or to infinity. */
#define HR_LEAST_POWER (-342)
#define HR_GREATEST_POWER 308

#define HR_CSV_NULLS_SIZE 1024

enum hr_date_order {
    HR_ORDER_UNKNOWN,
    HR_DAY_FIRST,
    HR_MONTH_FIRST
};

/* The leading 128 bits of a power of ten, rounded down. */
struct hr_power {
    uint64_t high;
    uint64_t low;
};

struct hr_csv_notation {
    uint8_t decimal;
    uint8_t thousands; /* or 0 */
    uint8_t date_order;
};

/* One block with no pointers, so that one copy takes it to the GPU. */
struct hr_csv_rules {
    uint32_t moves[256];   /* see machine.h */
    uint32_t width;        /* fields in a row */
    uint32_t spare_fields; /* empty ones that may follow them */
    uint8_t delimiter;
    uint8_t quote;   /* or 0 */
    uint8_t comment; /* or 0 */
    bool skips_spaces;
    bool keeps_blank_lines; /* if there is one column */
    bool pads_short_rows;
    bool has_given_nulls;
    struct hr_csv_notation notation;
    uint8_t nulls[HR_CSV_NULLS_SIZE]; /* each after its length; a length of 0 ends them */
    struct hr_power powers[HR_GREATEST_POWER - HR_LEAST_POWER + 1];
};

struct hr_csv_type {
    uint8_t kind; /* an hr_column_kind */
    uint8_t width;
    uint8_t scale;
    uint8_t precision;
    bool is_guess; /* so it refuses what it could hold only by losing something, such as 007 */
};

#endif
