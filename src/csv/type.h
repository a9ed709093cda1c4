/* Column types, and Arrow's names for them. */
#ifndef HR_CSV_TYPE_H
#define HR_CSV_TYPE_H

#include "csv/parse/rules.h"

#define HR_MAX_PRECISION 38

struct hr_type_text {
    char text[32];
};

int hr_csv_type_parse(const char *name, struct hr_csv_type *type);

/* Such as "timestamp[us]", and the C data interface's "tsu:". */
struct hr_type_text hr_csv_type_name(struct hr_csv_type type);
struct hr_type_text hr_csv_type_format(struct hr_csv_type type);

static inline bool hr_is_number_kind(unsigned kind)
{
    return kind >= HR_COLUMN_INT && kind <= HR_COLUMN_DECIMAL;
}

static inline bool hr_is_time_kind(unsigned kind)
{
    return kind >= HR_COLUMN_DATE && kind <= HR_COLUMN_TIMESTAMP_UTC;
}

#endif
