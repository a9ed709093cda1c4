/* One batch's conversion, which both engines cut into tiles of one column each. */
#ifndef HR_FORMATS_CSV_PARSE_BATCH_H
#define HR_FORMATS_CSV_PARSE_BATCH_H

#include "grid.h"
#include "traits.h"

#define HR_CSV_TILE_ROWS 256
#define HR_CSV_WORD_BITS 32
#define HR_CSV_NO_ROW UINT32_MAX

/* The first rows of a batch that need the reader's attention, or HR_CSV_NO_ROW. */
struct hr_csv_findings {
    uint32_t unsound;
    uint32_t merged;
};

/* Where a column's cells go, and how they came out. */
struct hr_csv_output {
    uint32_t *validity;
    void *values;
    uint8_t *text;
    uint64_t text_size; /* before this batch */
    struct hr_type type;
    struct hr_notation notation;
    uint32_t position;    /* of its field in a row; past the last if the file lacks it */
    bool is_examined;     /* by the step of that name */
    uint32_t known_sorts; /* those among its traits before that step */

    struct hr_csv_traits traits; /* of its earlier values, and then of the batch's too */
    uint32_t first_stranger; /* the first row with a value of no known sort, if it is examined */
    uint32_t first_misfit;   /* a row of the batch, or HR_CSV_NO_ROW */
    uint32_t nulls;
    uint32_t text_added;
};

struct hr_csv_batch {
    struct hr_csv_grid grid;
    struct hr_csv_output *outputs;
    uint64_t *tile_text; /* by column and tile: the bytes of its strings, and then where they go */
    uint64_t first_row;  /* in the outputs */
    uint32_t output_count;
    uint32_t tiles; /* in a column */
    uint32_t skew;  /* tiles start on a word of the bitmaps, so this many rows before the batch */
};

HR_INLINE void hr_csv_store(void *values, unsigned width, uint64_t row, hr_uint128 value)
{
    switch (width) {
    case 1:
        ((uint8_t *)values)[row] = (uint8_t)value;
        break;
    case 2:
        ((uint16_t *)values)[row] = (uint16_t)value;
        break;
    case 4:
        ((uint32_t *)values)[row] = (uint32_t)value;
        break;
    case 8:
        ((uint64_t *)values)[row] = (uint64_t)value;
        break;
    case 16:
        ((hr_uint128 *)values)[row] = value;
        break;
    default:
        break;
    }
}

/* Until the strings are copied, each one's length stands where its end will. */
HR_INLINE uint64_t hr_csv_string_length(const void *offsets, unsigned width, uint64_t row)
{
    return width == 4 ? ((const uint32_t *)offsets)[row + 1] : ((const uint64_t *)offsets)[row + 1];
}

/* Stores the word of a bitmap that has `row`, but keeps its bits for rows of earlier batches. */
HR_INLINE void hr_csv_store_bits(uint32_t *bitmap, uint64_t row, uint64_t first_row, uint32_t bits)
{
    uint32_t *word = &bitmap[row / HR_CSV_WORD_BITS];
    if (row / HR_CSV_WORD_BITS == first_row / HR_CSV_WORD_BITS &&
        first_row % HR_CSV_WORD_BITS != 0) {
        bits |= *word & ((1U << (first_row % HR_CSV_WORD_BITS)) - 1);
    }
    *word = bits;
}

#endif
