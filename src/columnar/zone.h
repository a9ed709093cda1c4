/* What statistics say about a stretch of one field's rows. Zeroed, they say nothing. */
#ifndef HR_COLUMNAR_ZONE_H
#define HR_COLUMNAR_ZONE_H

#include <stddef.h>

#include "table/type.h"

struct hr_scalar {
    __int128 integer;     /* of booleans, integers, decimals and times, in the type's scale */
    double real;          /* of floats; never NaN */
    const uint8_t *bytes; /* of strings and binaries; it lasts until the next `zones` of its file */
    size_t size;
};

/* The bounds need not occur in the data, and say nothing of nulls and NaN. */
struct hr_zone {
    uint64_t first_row; /* in its group; it ends where the next one starts */
    struct hr_type type;
    bool has_min;
    bool has_max;
    bool has_no_nulls;
    bool has_only_nulls;
    bool has_no_nan;
    struct hr_scalar min;
    struct hr_scalar max;
};

struct hr_row_range {
    uint64_t first;
    uint64_t count;
};

#endif
