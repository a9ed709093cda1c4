/* A page's header, as the host and the kernels both parse it. */
#ifndef HR_PARQUET_PAGE_HEADER_H
#define HR_PARQUET_PAGE_HEADER_H

#include "base/portable.h"

/* These three have the format's own numbers. */
enum hr_parquet_type {
    HR_PARQUET_BOOLEAN,
    HR_PARQUET_INT32,
    HR_PARQUET_INT64,
    HR_PARQUET_INT96,
    HR_PARQUET_FLOAT,
    HR_PARQUET_DOUBLE,
    HR_PARQUET_BYTE_ARRAY,
    HR_PARQUET_FIXED_LEN_BYTE_ARRAY,
};

enum hr_page_type {
    HR_DATA_PAGE,
    HR_INDEX_PAGE,
    HR_DICTIONARY_PAGE,
    HR_DATA_PAGE_V2,
};

enum hr_encoding {
    HR_PLAIN = 0,
    HR_PLAIN_DICTIONARY = 2,
    HR_RLE = 3,
    HR_BIT_PACKED = 4,
    HR_DELTA_BINARY_PACKED = 5,
    HR_DELTA_LENGTH_BYTE_ARRAY = 6,
    HR_DELTA_BYTE_ARRAY = 7,
    HR_RLE_DICTIONARY = 8,
    HR_BYTE_STREAM_SPLIT = 9,
    HR_ALP = 10,
};

/* No size or count is above INT32_MAX. */
struct hr_page_header {
    uint32_t header_size;
    uint32_t size; /* of what follows the header */
    uint32_t decoded_size;
    uint32_t checksum;
    uint32_t value_count; /* nulls too */
    uint32_t row_count;   /* this and the next three are for version 2 only */
    uint32_t null_count;
    uint32_t repetition_size;
    uint32_t definition_size;
    uint8_t type;
    uint8_t encoding;
    uint8_t repetition_encoding;
    uint8_t definition_encoding;
    uint8_t has_checksum;
    uint8_t is_compressed;
};

HR_INLINE bool hr_page_has_data(const struct hr_page_header *header)
{
    return header->type == HR_DATA_PAGE || header->type == HR_DATA_PAGE_V2;
}

HR_INLINE bool hr_page_has_values(const struct hr_page_header *header)
{
    return hr_page_has_data(header) && header->value_count > 0;
}

HR_INLINE bool hr_page_has_indexes(const struct hr_page_header *header)
{
    return header->encoding == HR_RLE_DICTIONARY || header->encoding == HR_PLAIN_DICTIONARY;
}

enum hr_header_outcome {
    HR_HEADER_SOUND,
    HR_HEADER_CUT_SHORT,
    HR_HEADER_INVALID,
};

#endif
