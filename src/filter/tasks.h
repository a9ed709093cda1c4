/* What the sieve's kernels are given. They include this too. */
#ifndef HR_FILTER_TASKS_H
#define HR_FILTER_TASKS_H

#include "base/portable.h"

/* The rows or items in one part of a task. */
#define HR_SIEVE_TILE 4096U

/* The rows or items that one segment chooses from, by indexes of 16 bits. */
#define HR_SIEVE_BLOCK 65536U

#define HR_NAN_KEY UINT64_MAX

HR_INLINE uint64_t hr_infinity_bits(uint32_t width)
{
    if (width == 2) {
        return 0x7C00U;
    }
    return width == 4 ? 0x7F800000U : 0x7FF0000000000000U;
}

/* Floats of one width in their order, with -0.0 just before 0.0 and every NaN last. */
HR_INLINE uint64_t hr_float_key(uint64_t bits, uint32_t width)
{
    uint64_t sign = (uint64_t)1 << ((8 * width) - 1);
    uint64_t size = bits & (sign - 1);
    uint64_t key = (size | (uint64_t)1 << 63) ^ (0 - (uint64_t)(bits >= sign));
    return size > hr_infinity_bits(width) ? HR_NAN_KEY : key;
}

enum hr_check_form {
    HR_CHECK_CONSTANT, /* it has no cuts */
    HR_CHECK_BITS,
    HR_CHECK_INTEGERS,
    HR_CHECK_FLOATS,
    HR_CHECK_BYTES,    /* between `offsets`, or else `width` each */
    HR_CHECK_VALIDITY, /* corrects the check before it for the rows that are null */
};

/* A condition is a check of its values, and then one for each bitmap that can make a row null. */
struct hr_check {
    uint64_t values;
    uint64_t values_size;
    uint64_t offsets;
    uint64_t keys; /* this and the next three are as in struct hr_predicate */
    uint64_t bounds;
    uint32_t cut_count;
    uint32_t keys_size;
    uint32_t width; /* of a value, or of an offset */
    uint8_t form;
    bool is_signed;
    bool is_inverted;
    bool takes_null;
    bool ends_condition;
    bool starts_alternative; /* but not the first */
};

/* Marks are a byte each, 1 for what is kept and otherwise 0. They have room for a whole word. */
struct hr_match_task {
    uint64_t checks;
    uint64_t check_count;
    uint64_t rows;
    uint64_t marks;
};

/* Gives each item the mark of its list. */
struct hr_spread_task {
    uint64_t offsets;
    uint64_t lists;
    uint64_t list_marks;
    uint64_t items;
    uint64_t item_marks;
    uint32_t width;
};

/* Lists the marked places of each block, which is one part. */
struct hr_index_task {
    uint64_t marks;
    uint64_t length;
    uint64_t indexes; /* uint16_t; a block's start where its marks do */
    uint64_t counts;  /* uint32_t for each block */
};

/* Narrows a segment to its block's indexes, and fills any definitions that it has. */
struct hr_narrow_task {
    uint64_t segment;
    uint64_t count; /* the address of the block's */
    uint64_t indexes;
    uint64_t validity;    /* from the block's start */
    uint64_t definitions; /* or 0 */
    uint32_t length;
};

#endif
