/*
 * Guesses types. They form a ladder, and a column's is the lowest that all of its values fit:
 *
 *   null, bool, int64, uint64, float64, decimal128(38, 0 to 38), date32,
 *   timestamp[us], timestamp[ns], those two in UTC, string
 *
 * A type is left only for a value that it cannot hold, so the result does not depend on the order
 * in which values are seen, nor on how they fall into batches.
 */
#ifndef HR_CSV_INFER_H
#define HR_CSV_INFER_H

#include "csv/parse/grid.h"

/* Some of a column's fields. */
struct hr_csv_fields {
    const struct hr_csv_field *items;
    size_t count;
};

#define HR_LOWEST_TYPE ((struct hr_csv_type){.kind = HR_COLUMN_NULL, .is_guess = true})

/* The one above, or a string again. */
struct hr_csv_type hr_csv_next_type(struct hr_csv_type type);

/*
 * The lowest type from `type` on that fits them all. Unless it is NULL, `*culprit` gets the field
 * that forced the last step.
 */
struct hr_csv_type hr_csv_climb(const struct hr_csv_rules *rules, struct hr_csv_notation notation,
                                struct hr_csv_type type, struct hr_csv_fields fields,
                                struct hr_csv_field *culprit);

/* What a field could be in any notation. Codes such as 007 look like numbers. */
enum hr_csv_look {
    HR_LOOKS_NULL,
    HR_LOOKS_BOOL,
    HR_LOOKS_NUMBER,
    HR_LOOKS_TIME,
    HR_LOOKS_TEXT
};

enum hr_csv_look hr_csv_look_of(const struct hr_csv_rules *rules, struct hr_csv_field field);

/* Whether it is a number with a zero in front. */
bool hr_csv_is_code(const struct hr_csv_rules *rules, struct hr_csv_field field);

#endif
