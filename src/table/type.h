/* Column types, and Arrow's names for them. Kernels include this too. */
#ifndef HR_TABLE_TYPE_H
#define HR_TABLE_TYPE_H

#include "base/portable.h"
#include "headrace/table.h"

#define HR_MAX_PRECISION 38

struct hr_type {
    uint8_t kind;   /* an hr_column_kind */
    uint32_t width; /* of a value, or of an offset */
    uint8_t scale;
    uint8_t precision;
};

struct hr_type_text {
    char text[32];
};

/* Takes only the types that CSV can be read as. */
int hr_type_parse(const char *name, struct hr_type *type);

/* Such as "timestamp[us]", or "list" without its child. */
struct hr_type_text hr_type_name(struct hr_type type);

/* The C data interface's spelling, such as "tsu:". */
struct hr_type_text hr_type_format(struct hr_type type);

static inline bool hr_is_same_type(struct hr_type one, struct hr_type other)
{
    return one.kind == other.kind && one.width == other.width && one.scale == other.scale &&
           one.precision == other.precision;
}

static inline bool hr_is_number_kind(unsigned kind)
{
    return kind >= HR_COLUMN_INT && kind <= HR_COLUMN_DECIMAL;
}

HR_INLINE bool hr_kind_has_text(unsigned kind)
{
    return kind == HR_COLUMN_STRING || kind == HR_COLUMN_BINARY;
}

HR_INLINE bool hr_kind_has_items(unsigned kind)
{
    return kind == HR_COLUMN_LIST || kind == HR_COLUMN_MAP;
}

HR_INLINE bool hr_kind_has_offsets(unsigned kind)
{
    return hr_kind_has_text(kind) || hr_kind_has_items(kind);
}

static inline bool hr_kind_has_children(unsigned kind)
{
    return kind >= HR_COLUMN_LIST && kind <= HR_COLUMN_UNION;
}

/* Arrow has no map with offsets of 64 bits, so such a one is shown as a large_list. */
static inline bool hr_is_arrow_map(struct hr_type type)
{
    return type.kind == HR_COLUMN_MAP && type.width == sizeof(int32_t);
}

static inline bool hr_is_time_kind(unsigned kind)
{
    return kind >= HR_COLUMN_DATE && kind <= HR_COLUMN_TIMESTAMP_UTC;
}

#endif
