/* Finds a literal's place among the values of a column. */
#ifndef HR_FILTER_LITERAL_H
#define HR_FILTER_LITERAL_H

#include "filter/key.h"
#include "headrace/columnar.h"
#include "table/schema.h"

/* As struct hr_key_range, for keys of any size. */
struct hr_place {
    const uint8_t *low;
    size_t low_size;
    const uint8_t *high;
    size_t high_size;
    bool is_nan;
    struct hr_key_range keys;
    uint8_t text[];
};

/*
 * For a literal that is not null, and a field that is neither nested nor of the null type. The
 * members of a set are rounded to floats and days, as in pyarrow. The caller frees the result.
 */
int hr_literal_place(const hr_literal *literal, const struct hr_schema *schema, uint32_t field,
                     bool is_member, struct hr_place **place);

/* Fails with "the column 'NAME', of type TYPE, cannot be compared with WHAT". */
int hr_fail_comparison(const struct hr_schema *schema, uint32_t field, const char *what);

#endif
