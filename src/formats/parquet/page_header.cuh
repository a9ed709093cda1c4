/* Parses a page's header, which is a struct in Thrift's compact protocol, on one thread. */
#ifndef HR_PARQUET_PAGE_HEADER_CUH
#define HR_PARQUET_PAGE_HEADER_CUH

#include "formats/parquet/page_cursor.cuh"
#include "formats/parquet/page_header.h"

enum wire_type {
    WIRE_STOP,
    WIRE_TRUE,
    WIRE_FALSE,
    WIRE_BYTE,
    WIRE_I16,
    WIRE_I32,
    WIRE_I64,
    WIRE_DOUBLE,
    WIRE_BINARY,
    WIRE_LIST,
    WIRE_SET,
    WIRE_MAP,
    WIRE_STRUCT,
    WIRE_UUID,
};

#define MAX_HEADER_DEPTH 8

/* Returns its type, and moves `*id` on to it. */
HR_INLINE uint32_t next_field(struct hr_page_cursor *in, uint32_t *id)
{
    uint32_t byte = hr_next_byte(in);
    if (byte % 16 != WIRE_STOP) {
        *id = byte >= 16 ? *id + (byte / 16) : (uint32_t)hr_unzigzag(hr_next_varint(in));
    }
    return byte % 16;
}

/* What is left of a list, a set or a map. Its elements take the two types in turn. */
struct container {
    uint64_t left;
    uint32_t types;
    bool is_struct;
};

HR_INLINE struct container open_container(struct hr_page_cursor *in, uint32_t type)
{
    struct container container = {0, 0, type == WIRE_STRUCT};
    if (type == WIRE_MAP) {
        container.left = 2 * (uint64_t)(uint32_t)hr_next_varint(in);
        container.types = container.left > 0 ? hr_next_byte(in) : 0;
    } else if (type != WIRE_STRUCT) {
        uint32_t byte = hr_next_byte(in);
        container.left = byte / 16 < 15 ? byte / 16 : hr_next_varint(in);
        container.types = byte % 16 * 0x11;
    }
    return container;
}

/* The type of its next element or field, or WIRE_STOP. Each takes at least a byte. */
HR_INLINE uint32_t next_in(struct hr_page_cursor *in, struct container *container)
{
    uint32_t id = 0;
    if (container->is_struct || container->left == 0) {
        return container->is_struct ? next_field(in, &id) : (uint32_t)WIRE_STOP;
    }
    uint32_t type = container->left-- % 2 == 0 ? container->types / 16 : container->types % 16;
    in->is_invalid |= type == WIRE_STOP;
    return type <= WIRE_FALSE ? (uint32_t)WIRE_BYTE : type;
}

HR_INLINE void skip_field(struct hr_page_cursor *in, uint32_t type)
{
    struct container open[MAX_HEADER_DEPTH];
    for (uint32_t depth = 0; hr_cursor_is_sound(in); type = next_in(in, &open[depth - 1])) {
        if (type >= WIRE_I16 && type <= WIRE_I64) {
            hr_next_varint(in);
        } else if (type == WIRE_BINARY) {
            hr_skip_bytes(in, hr_next_varint(in));
        } else if (type >= WIRE_LIST && type <= WIRE_STRUCT && depth < MAX_HEADER_DEPTH) {
            open[depth++] = open_container(in, type);
        } else if (type <= WIRE_DOUBLE || type == WIRE_UUID) {
            depth -= type == WIRE_STOP;
            hr_skip_bytes(in, type == WIRE_UUID ? 16 : type == WIRE_DOUBLE ? 8 : type == WIRE_BYTE);
        } else {
            in->is_invalid = true;
        }
        if (depth == 0) {
            return;
        }
    }
}

HR_INLINE uint32_t next_count(struct hr_page_cursor *in)
{
    uint64_t zigzag = hr_next_varint(in);
    in->is_invalid |= zigzag % 2 != 0 || zigzag > UINT32_MAX;
    return (uint32_t)(zigzag / 2);
}

HR_INLINE uint8_t as_code(uint32_t number)
{
    return (uint8_t)hr_least(number, UINT8_MAX);
}

HR_INLINE void keep_basic(struct hr_page_header *header, uint32_t id, uint32_t number)
{
    header->type = id == 1 ? as_code(number) : header->type;
    header->decoded_size = id == 2 ? number : header->decoded_size;
    header->size = id == 3 ? number : header->size;
}

HR_INLINE void keep_detail(struct hr_page_header *header, uint32_t type, uint32_t id,
                           uint32_t number)
{
    bool is_v2 = type == HR_DATA_PAGE_V2;
    if (id == 1) {
        header->value_count = number;
    } else if (id == (is_v2 ? 4 : 2)) {
        header->encoding = as_code(number);
    } else if (!is_v2) {
        header->definition_encoding = id == 3 ? as_code(number) : header->definition_encoding;
        header->repetition_encoding = id == 4 ? as_code(number) : header->repetition_encoding;
    } else {
        header->null_count = id == 2 ? number : header->null_count;
        header->row_count = id == 3 ? number : header->row_count;
        header->definition_size = id == 5 ? number : header->definition_size;
        header->repetition_size = id == 6 ? number : header->repetition_size;
    }
}

/* The fields 5 to 8 are structs with the details of each type of page. */
#define FIRST_DETAILS 5

HR_INLINE enum hr_header_outcome hr_parse_page_header(const uint8_t *bytes, uint32_t size,
                                                      struct hr_page_header *result)
{
    struct hr_page_cursor in = {bytes, 0, size, false};
    struct hr_page_header header = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, HR_RLE, HR_RLE, 0, 1};
    uint32_t seen = 0;
    uint32_t details = 0; /* the field that it is within, if any */
    for (uint32_t id = 0; hr_cursor_is_sound(&in);) {
        uint32_t type = next_field(&in, &id);
        if (type == WIRE_STOP && details == 0) {
            break;
        }
        if (type == WIRE_STOP) {
            id = details;
            details = 0;
        } else if (details != 0 && type == WIRE_I32 && id <= 6) {
            keep_detail(&header, details - FIRST_DETAILS, id, next_count(&in));
        } else if (details == FIRST_DETAILS + HR_DATA_PAGE_V2 && id == 7 && type <= WIRE_FALSE) {
            header.is_compressed = type == WIRE_TRUE;
        } else if (details == 0 && type == WIRE_I32 && id == 4) {
            header.checksum = (uint32_t)hr_unzigzag(hr_next_varint(&in));
            header.has_checksum = 1;
        } else if (details == 0 && type == WIRE_I32 && id - 1 < 3) {
            keep_basic(&header, id, next_count(&in));
            seen |= 1U << id;
        } else if (details == 0 && type == WIRE_STRUCT && id - FIRST_DETAILS <= HR_DATA_PAGE_V2) {
            seen |= 1U << id;
            details = id;
            id = 0;
        } else {
            skip_field(&in, type);
        }
    }
    header.header_size = in.at;
    *result = header;
    bool has_details = header.type <= HR_DATA_PAGE_V2 && header.type != HR_INDEX_PAGE;
    uint32_t needed = 0xE | (has_details ? 1U << (FIRST_DETAILS + header.type) : 0);
    return in.at > in.size                              ? HR_HEADER_CUT_SHORT
           : in.is_invalid || (seen & needed) != needed ? HR_HEADER_INVALID
                                                        : HR_HEADER_SOUND;
}

#endif
