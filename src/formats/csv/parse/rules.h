/*
 * All that the parsers know of a file's dialect and of a column's type.
 *
 * The headers in this folder are compiled both as C and as CUDA, so that the host and the GPU
 * cannot disagree. For the same reason they use only integer arithmetic.
 */
#ifndef HR_FORMATS_CSV_PARSE_RULES_H
#define HR_FORMATS_CSV_PARSE_RULES_H

#include "cursor.h"
#include "table/type.h"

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

/* As a decimal mark it matches nothing, since marks are looked for only after the digits. */
#define HR_NO_DECIMAL '0'

/* How a column's values are spelled. It has only the marks that they have shown. */
struct hr_csv_notation {
    uint8_t decimal;
    uint8_t thousands; /* or 0 */
    uint8_t date_order;
    bool is_lax;     /* `thousands` was given, so 12,34,567 and 1,234e5 are numbers too */
    bool is_guess;   /* so it refuses what its type could hold only by losing something, as 007 */
    bool takes_plus; /* a guess takes +7 for a number, and not for a code */
};

/* What may differ between the files of one table. */
struct hr_csv_dialect {
    uint32_t width;        /* fields in a row */
    uint32_t spare_fields; /* empty ones that may follow them */
    uint8_t delimiter;
    uint8_t comment; /* or 0 */
    bool skips_spaces;
    bool keeps_blank_lines; /* as rows; only in a file of one column */
    bool stops_at_blanks;   /* such a row is not sound, so that the reader gets to see it */
};

/* One block with no pointers, so that one copy takes it to the GPU. */
struct hr_csv_rules {
    uint32_t moves[256]; /* see machine.h */
    struct hr_csv_dialect dialect;
    uint8_t quote;  /* or 0 */
    uint8_t escape; /* or 0 */
    bool pads_short_rows;
    bool has_given_nulls;
    uint8_t date_order;               /* if it is given */
    uint8_t style_count;              /* 1 if the options settle the decimal mark */
    struct hr_csv_notation styles[2]; /* of numbers: with a decimal point, and with a comma */
    uint8_t nulls[HR_CSV_NULLS_SIZE]; /* each after its length; a length of 0 ends them */
    struct hr_power powers[HR_GREATEST_POWER - HR_LEAST_POWER + 1];
};

#endif
