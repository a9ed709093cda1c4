/*
 * Keys: bytes that sort as a column's values do. A string is its own key. Any other is a big-endian
 * number of 8, 16 or 32 bytes: an integer with its sign bit flipped, or an hr_float_key.
 */
#ifndef HR_FILTER_KEY_H
#define HR_FILTER_KEY_H

#include "parse/number.h"

#include <stddef.h>

#define HR_MAX_KEY_SIZE 32

/* Of a number. What lies above all keys is the greatest with one more byte. */
struct hr_key {
    uint8_t bytes[HR_MAX_KEY_SIZE + 1];
    uint8_t size;
};

/* The keys that equal a value, from `low` up to `high`. If none does, both are the next above it.
 */
struct hr_key_range {
    struct hr_key low;
    struct hr_key high;
};

static inline bool hr_is_own_key(struct hr_type type)
{
    return hr_kind_has_text(type.kind) || type.kind == HR_COLUMN_FIXED_BINARY;
}

static inline bool hr_is_signed_key(struct hr_type type)
{
    return type.kind != HR_COLUMN_BOOL && type.kind != HR_COLUMN_UINT;
}

static inline uint32_t hr_key_size(struct hr_type type)
{
    return type.width > 8 ? type.width : 8;
}

/* As memcmp, with a prefix before what is longer. */
int hr_compare_keys(const uint8_t *one, size_t size, const uint8_t *other, size_t other_size);

/* The next three are for types that hold integers. This one brings a number to the type's scale. */
struct hr_key_range hr_keys_of_number(struct hr_type type, struct hr_number number);

/* For `value` times 10^power. */
struct hr_key_range hr_keys_of_integer(struct hr_type type, __int128 value, unsigned power);

/* For `value` over `divisor`. */
struct hr_key_range hr_keys_of_fraction(struct hr_type type, __int128 value, int64_t divisor);

/* For a type of floats. Zero has both signs. */
struct hr_key_range hr_keys_of_real(struct hr_type type, double value);

/* Likewise, but the single key that is nearest. */
struct hr_key_range hr_nearest_key(struct hr_type type, double value);

#endif
