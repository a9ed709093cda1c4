/*
 * A stretch of one field, decoded as far as its format is special. Kernels include this too.
 *
 * It has positions from `first` up to `end`, each with Parquet's two levels. A position is an entry
 * of the field if its definition is at least `entry_level` and its repetition at most `depth`. An
 * entry is null unless its definition is at least `value_level`. So bytes of 0 and 1 say which
 * entries are present, given the levels 0 and 1.
 *
 * The entries that are not null take the source's values in turn, counting from position 0. Whoever
 * fills a segment must have checked that so many exist, and that all indexes and bounds are sound.
 * A kernel that finds otherwise must set `end` to `first`.
 */
#ifndef HR_COLUMNAR_SEGMENT_H
#define HR_COLUMNAR_SEGMENT_H

#include <stdint.h>

#define HR_MAX_POSITIONS (1U << 31)

/* The positions that one team places. */
#define HR_TILE 2048U

/* For INT96. */
#define HR_JULIAN_DAY_OF_1970 2440588
#define HR_NANOSECONDS_A_DAY 86400000000000LL

/* What the source holds. Numbers are made as wide as the field, and brought to its unit. */
enum hr_form {
    HR_FORM_NONE,       /* nothing, as for a struct */
    HR_FORM_BYTES,      /* values of `width` bytes, as the field has them */
    HR_FORM_SIGNED,     /* little-endian, of 1, 2, 4, 8 or 16 bytes */
    HR_FORM_UNSIGNED,   /* the same up to 8; also for booleans that have a byte each */
    HR_FORM_BIG_ENDIAN, /* signed, of `width` bytes, or else between `bounds` */
    HR_FORM_FLOAT,
    HR_FORM_INT96,
    HR_FORM_BITS,  /* the lowest first */
    HR_FORM_SPANS, /* strings between `bounds`, or for a list the items between them */
    HR_FORM_ITEMS, /* nothing; a list's items are its child's entries in the same levels */
};

enum hr_segment_flags {
    HR_SEGMENT_SPARSE = 1,      /* every position has a value, which a null just passes over */
    HR_SEGMENT_WIDE_BOUNDS = 2, /* they have 64 bits */
    HR_SEGMENT_CONSTANT = 4,    /* every entry takes the first value */
    HR_SEGMENT_LAST = 8,        /* for segments.c: it also writes the offset after its entries */
};

struct hr_segment {
    uint64_t definitions; /* a byte for each position, or 0 if all are `definition` */
    uint64_t repetitions; /* likewise, or 0 if all are 0 */
    uint64_t values;      /* at any alignment */
    uint64_t bounds;      /* uint32_t: value k is from bounds[k] + gap up to bounds[k + 1] */
    uint64_t indexes;     /* if not 0, each entry takes the value that its index names */
    uint32_t first;
    uint32_t end;
    uint32_t width;
    uint8_t form;
    uint8_t flags;
    uint8_t gap;
    uint8_t index_width; /* 1, 2 or 4 */
    uint8_t definition;
    uint8_t entry_level;
    uint8_t value_level;
    uint8_t depth; /* with HR_FORM_ITEMS, an item has one more of this and of `value_level` */

    /* From measuring. */
    uint32_t entries;
    uint32_t nulls;
    uint32_t is_out_of_range; /* a value does not fit the field */
    uint64_t items;           /* the bytes of its strings, or the items of its lists */

    /* The rest is for segments.c. */
    uint64_t tiles;
    uint32_t factor; /* that brings a time to its unit; INT96 is divided by it */
    uint32_t target_width;
    uint64_t target_validity;
    uint64_t target_values;
    uint64_t target_text;
    uint64_t first_entry;
    uint64_t first_item;
    uint32_t spread; /* the teams that share a tile's text */
    uint32_t target_kind;
};

/* What comes before a tile, in its segment. One more of these follows the last. */
struct hr_tile {
    uint32_t entries;
    uint32_t values;
    uint64_t items;
};

#endif
