/* What the page kernels and the code that runs them must agree on. */
#ifndef HR_PARQUET_PAGE_TASKS_H
#define HR_PARQUET_PAGE_TASKS_H

#include "formats/parquet/page_header.h"

struct hr_found_page {
    struct hr_page_header header;
    uint64_t body; /* what follows the header */
};

/* Follows the chain of headers in a unit's ranges. */
struct hr_page_walk {
    uint64_t starts[2];
    uint64_t sizes[2];
    uint64_t wanted_values; /* it stops after so many, unless this is 0 */
    uint64_t pages;         /* of struct hr_found_page */
    uint32_t capacity;

    uint32_t count; /* it may exceed the capacity */
    uint64_t values;
    uint64_t outcome; /* an hr_header_outcome */
};

struct hr_page_checksum {
    uint64_t body;
    uint32_t size;
    uint32_t checksum; /* it becomes 0 if it is right */
};

enum hr_page_fault {
    HR_PAGE_SOUND,
    HR_PAGE_BAD_LEVELS,
    HR_PAGE_CUT_SHORT,
    HR_PAGE_BAD_RUNS,
    HR_PAGE_BAD_INDEXES,
    HR_PAGE_BAD_DELTAS,
    HR_PAGE_BAD_LENGTHS,
    HR_PAGE_TOO_LONG,
};

#define HR_ALL_ROWS UINT32_MAX

/* A data page, or a dictionary of byte arrays. */
struct hr_page {
    uint64_t levels; /* of version 2 */
    uint64_t data;   /* decompressed */
    uint32_t size;
    uint32_t repetition_size;
    uint32_t definition_size;
    uint32_t count;
    uint32_t width;
    uint32_t dictionary_count;
    uint32_t skipped_rows; /* or HR_ALL_ROWS to keep even the end of an earlier row */
    uint32_t last_rows;    /* or HR_ALL_ROWS */
    uint8_t page_type;
    uint8_t type;
    uint8_t encoding;
    uint8_t repetition_encoding;
    uint8_t definition_encoding;
    uint8_t max_repetition;
    uint8_t max_definition;
    uint8_t index_width;

    /* Scratch memory: a byte for each level, and what the encoding needs. */
    uint64_t repetitions;
    uint64_t definitions;
    uint64_t scratch;

    /* It completes these. The last is the leaf's. */
    uint64_t segments;
    uint32_t segment_count;

    uint32_t fault;
    uint32_t rows; /* that start in what is kept */
    uint32_t starts_within_row;

    /* Of DELTA_BYTE_ARRAY, which a later kernel unfolds into `text`. */
    uint32_t value_count;
    uint32_t text_size;
    uint64_t suffixes;
    uint64_t text;
};

/* The scratch memory of DELTA_BYTE_ARRAY has these arrays, each with one more than `count`. */
enum hr_prefix_array {
    HR_PREFIX_BOUNDS,
    HR_PREFIX_SUFFIX_BOUNDS,
    HR_PREFIX_LENGTHS,
    HR_PREFIX_LINKS,
    HR_PREFIX_ARRAYS
};

#endif
