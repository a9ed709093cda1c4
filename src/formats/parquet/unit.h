/* Consecutive pages of one column chunk: where the footer's work ends and the pages' begins. */
#ifndef HR_PARQUET_UNIT_H
#define HR_PARQUET_UNIT_H

#include "columnar/pipeline.h"
#include "formats/parquet/page_header.h"

/* A chunk that needs more scratch memory than this is cut into units, at its pages. */
#define HR_PARQUET_UNIT_LIMIT (192 * HR_MIB)
#define HR_PARQUET_UNIT_SIZE (64 * HR_MIB)

#define HR_UNKNOWN_ROWS UINT64_MAX

/* A column of the file. It lasts as long as its file. */
struct hr_parquet_leaf {
    const char *path; /* for messages */
    enum hr_parquet_type type;
    uint32_t width; /* of a value; 0 for booleans and byte arrays */
    uint8_t form;   /* an hr_form */
    uint8_t scale;  /* of its field's type */
    uint8_t max_definition;
    uint8_t max_repetition;
};

/* A field that a leaf's levels fill. The levels are as in hr_segment. */
struct hr_parquet_node {
    uint32_t target;
    bool is_list;
    uint8_t entry_level;
    uint8_t value_level;
    uint8_t depth;
};

struct hr_parquet_unit {
    struct hr_unit unit;
    struct hr_range
        ranges[2]; /* whole pages; a dictionary comes first, in a range of its own or not */
    const struct hr_parquet_leaf *leaf;
    size_t group;
    hr_codec codec;
    bool ignores_compressed_flag; /* its writer marked compressed pages of version 2 as plain */

    uint64_t value_count; /* if not 0, the pages end once they have so many, and must have them */
    uint64_t most_values; /* those of its whole chunk */
    uint32_t page_count;  /* a guess, or 0 */
    uint64_t rows;        /* that must start in what is kept, or HR_UNKNOWN_ROWS */

    /*
     * If it is trimmed, the first data page is kept from the start of its row `skipped_rows`, and
     * the last up to the start of its row `last_rows`. Both count the rows that start in that page.
     */
    bool is_trimmed;
    uint32_t skipped_rows;
    uint32_t last_rows;

    struct hr_builder *builder;
    /* Those of its ancestors that no earlier leaf fills, and last its own field. */
    size_t node_count;
    struct hr_parquet_node nodes[];
};

extern const struct hr_unit_kind hr_parquet_pages;

/* Parses the header at the start of `size` bytes, which HR_SLACK more follow. */
enum hr_header_outcome hr_page_header_parse(const uint8_t *bytes, size_t size,
                                            struct hr_page_header *header);

/* The rows that start in a data page of version 1, whose decoded bytes HR_SLACK more follow. */
int hr_page_count_rows(const struct hr_parquet_leaf *leaf, const struct hr_page_header *header,
                       const uint8_t *decoded, uint32_t *rows, bool *starts_within_row);

#endif
