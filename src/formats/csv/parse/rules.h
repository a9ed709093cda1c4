/*
 * All that the parsers know of a file's dialect and of a column's type.
 *
 * The headers in this folder are compiled both as C and as CUDA, so that the host and the GPU
 * cannot disagree. For the same reason they use only integer arithmetic.
 */
#ifndef HR_FORMATS_CSV_PARSE_RULES_H
#define HR_FORMATS_CSV_PARSE_RULES_H

#include "parse/calendar.h"
#include "parse/number.h"
#include "table/type.h"

/* Beyond these, any 19 digits round to zero or to infinity. */
#define HR_LEAST_POWER (-342)
#define HR_GREATEST_POWER 308

/* Text is read in blocks and words, so this much must be readable after its end. */
#define HR_CSV_BLOCK 64

#define HR_CSV_NULLS_SIZE 1024

/* The leading 128 bits of a power of ten, rounded down. */
struct hr_power {
    uint64_t high;
    uint64_t low;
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
    struct hr_notation styles[2];     /* of numbers: with a decimal point, and with a comma */
    uint8_t nulls[HR_CSV_NULLS_SIZE]; /* each after its length; a length of 0 ends them */
    struct hr_power powers[HR_GREATEST_POWER - HR_LEAST_POWER + 1];
};

#endif
