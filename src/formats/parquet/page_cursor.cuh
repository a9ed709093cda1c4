/* One thread's place in bytes that may be damaged. */
#ifndef HR_PARQUET_PAGE_CURSOR_CUH
#define HR_PARQUET_PAGE_CURSOR_CUH

#include "base/varint.h"
#include "compute/team.cuh"

#define HR_READ_AHEAD 192

/* Past the end it reads zeros, and `at` stays one more than `size`, which is below 4 GiB. */
struct hr_page_cursor {
    const uint8_t *bytes;
    uint32_t at;
    uint32_t size;
    bool is_invalid;
};

HR_INLINE bool hr_cursor_is_sound(const struct hr_page_cursor *in)
{
    return in->at <= in->size && !in->is_invalid;
}

HR_INLINE uint32_t hr_bytes_left(const struct hr_page_cursor *in)
{
    return in->at < in->size ? in->size - in->at : 0;
}

HR_INLINE void hr_skip_bytes(struct hr_page_cursor *in, uint64_t count)
{
    in->at = count <= hr_bytes_left(in) ? in->at + (uint32_t)count : in->size + 1;
}

HR_INLINE uint32_t hr_next_byte(struct hr_page_cursor *in)
{
    bool exists = in->at < in->size;
    uint32_t byte = exists ? in->bytes[in->at] : 0;
    in->at = exists ? in->at + 1 : in->size + 1;
    return byte;
}

HR_INLINE uint64_t hr_next_varint(struct hr_page_cursor *in)
{
    uint32_t byte = hr_next_byte(in);
    uint64_t number = byte % 0x80;
    for (uint32_t shift = 7; byte >= 0x80 && shift < 64; shift += 7) {
        byte = hr_next_byte(in);
        number |= (uint64_t)(byte % 0x80) << shift;
    }
    in->is_invalid |= byte >= 0x80;
    return number;
}

/* What is left, as a cursor of its own. */
HR_INLINE struct hr_page_cursor hr_rest_of(const struct hr_page_cursor *in)
{
    struct hr_page_cursor rest = {in->bytes + hr_least(in->at, in->size), 0, hr_bytes_left(in),
                                  false};
    return rest;
}

/* Passes over `count` bytes, and gives them. If they are not all there, it gives none. */
HR_INLINE struct hr_page_cursor hr_take_bytes(struct hr_page_cursor *in, uint64_t count)
{
    struct hr_page_cursor part = hr_rest_of(in);
    part.size = count <= part.size ? (uint32_t)count : 0;
    hr_skip_bytes(in, count);
    return part;
}

/* The same for those that follow a length of 4 bytes. */
HR_INLINE struct hr_page_cursor hr_take_counted(struct hr_page_cursor *in)
{
    uint32_t count = hr_load32(hr_take_bytes(in, sizeof count).bytes);
    return hr_take_bytes(in, count);
}

#endif
