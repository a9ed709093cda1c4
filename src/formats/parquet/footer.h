/* What a Parquet file's footer says. Its numbers are as they were found, unless noted. */
#ifndef HR_PARQUET_FOOTER_H
#define HR_PARQUET_FOOTER_H

#include "formats/parquet/thrift.h"
#include "formats/parquet/unit.h"

#define HR_PARQUET_MAGIC_SIZE 4

/* The format's numbers, with 0 for none. */
enum hr_column_order {
    HR_ORDER_UNDECLARED,
    HR_ORDER_OF_TYPE,
    HR_ORDER_IEEE_754,
    HR_ORDER_INT96,
    HR_ORDER_UNKNOWN,
};

enum hr_index_kind {
    HR_OFFSET_INDEX,
    HR_COLUMN_INDEX,
    HR_INDEX_KINDS,
};

/* One column of one row group. */
struct hr_parquet_chunk {
    int64_t data_offset;
    int64_t dictionary_offset;
    int64_t size;
    int64_t decoded_size;
    int64_t value_count;
    int64_t index_offsets[HR_INDEX_KINDS];
    int32_t index_sizes[HR_INDEX_KINDS];
    uint32_t statistics; /* this and the next are places in the footer's bytes, or 0 */
    uint32_t size_statistics;
    uint32_t page_count; /* or 0 */
    uint32_t encodings;  /* a bit for each hr_encoding */
    int32_t type;
    int32_t codec;
    bool is_encrypted;
    bool is_elsewhere; /* in another file */
};

struct hr_parquet_column {
    struct hr_parquet_leaf leaf;
    uint32_t field;
    enum hr_column_order order;
    bool has_order; /* as in hr_leaf_type */
};

/* Where a field of the file's schema stands among the levels, which are as in hr_segment. */
struct hr_parquet_place {
    uint32_t column; /* its own, or the first within it */
    uint8_t entry_level;
    uint8_t value_level;
    uint8_t depth;
};

/* The known faults of the program that wrote it. */
struct hr_writer_faults {
    bool omits_dictionary_header; /* from a chunk's size */
    bool clears_compressed_flag;
    bool misorders_unsigned; /* integers and bytes */
    bool misorders_byte_decimals;
    bool calls_all_lists_large; /* and cuDF takes no large ones */
};

/* Bytes of the file that have been read. */
struct hr_index_window {
    uint8_t *bytes;
    uint64_t offset;
    uint64_t size;
};

struct hr_parquet_footer {
    uint8_t *bytes;
    uint32_t size;
    uint64_t offset; /* in the file */
    struct hr_writer_faults faults;
    struct hr_parquet_column *columns;
    uint32_t column_count;
    struct hr_parquet_place *places;
    struct hr_parquet_chunk *chunks; /* group by group */

    struct hr_index_window windows[HR_INDEX_KINDS];
    struct hr_chunk_map *maps; /* one for each column, or NULL until one is needed */
};

static inline struct hr_parquet_footer *hr_footer_of(const struct hr_data_file *file)
{
    return file->footer;
}

/* Fills in the file and the rest of its footer from the footer's bytes. */
int hr_parquet_footer_parse(struct hr_data_file *file, unsigned timestamp_scale);

/* Its writer, as in "parquet-mr version 1.8.2 (build c65227)". */
struct hr_writer_faults hr_parquet_writer_faults(struct hr_thrift_binary writer);

#endif
