/*
 * Reads Thrift's compact protocol within bounds. After any damage it gives zeros and no more
 * fields, so a parser need only look at `is_damaged` when it is done.
 */
#ifndef HR_PARQUET_THRIFT_H
#define HR_PARQUET_THRIFT_H

#include "base/varint.h"

enum hr_thrift_type {
    HR_THRIFT_STOP,
    HR_THRIFT_BOOL, /* on the wire this is true, and the next false */
    HR_THRIFT_FALSE,
    HR_THRIFT_BYTE,
    HR_THRIFT_I16,
    HR_THRIFT_I32,
    HR_THRIFT_INT, /* of 64 bits, but all three widths are read as this */
    HR_THRIFT_DOUBLE,
    HR_THRIFT_BINARY,
    HR_THRIFT_LIST,
    HR_THRIFT_SET,
    HR_THRIFT_MAP,
    HR_THRIFT_STRUCT,
    HR_THRIFT_UUID,
};

/* A field's number and type together, so that one of an unexpected type counts as unknown. */
#define HR_THRIFT_KEY(id, type) (((id) << 4) | HR_THRIFT_##type)

struct hr_thrift {
    const uint8_t *at;
    const uint8_t *end;
    bool is_damaged;
};

/* Zero before a struct's first field. */
struct hr_thrift_field {
    uint32_t id;
    uint32_t key;
    bool is_true; /* a boolean has no bytes of its own */
};

/* `bytes` is NULL if it is absent. */
struct hr_thrift_binary {
    const uint8_t *bytes;
    size_t size;
};

static inline struct hr_thrift hr_thrift_over(const uint8_t *bytes, size_t size)
{
    return (struct hr_thrift){.at = bytes, .end = bytes + size};
}

static inline void hr_thrift_require(struct hr_thrift *thrift, bool condition)
{
    if (!condition) {
        thrift->at = thrift->end;
        thrift->is_damaged = true;
    }
}

static inline uint8_t hr_thrift_byte(struct hr_thrift *thrift)
{
    if (thrift->at == thrift->end) {
        thrift->is_damaged = true;
        return 0;
    }
    return *thrift->at++;
}

static inline uint64_t hr_thrift_varint(struct hr_thrift *thrift)
{
    uint64_t value;
    size_t size = hr_parse_varint(thrift->at, (size_t)(thrift->end - thrift->at), &value);
    thrift->at += size;
    hr_thrift_require(thrift, size > 0);
    return value;
}

static inline int64_t hr_thrift_int(struct hr_thrift *thrift)
{
    return (int64_t)hr_unzigzag(hr_thrift_varint(thrift));
}

static inline int32_t hr_thrift_int32(struct hr_thrift *thrift)
{
    int64_t value = hr_thrift_int(thrift);
    hr_thrift_require(thrift, value == (int32_t)value);
    return (int32_t)value;
}

static inline struct hr_thrift_binary hr_thrift_binary(struct hr_thrift *thrift)
{
    uint64_t size = hr_thrift_varint(thrift);
    hr_thrift_require(thrift, size <= (size_t)(thrift->end - thrift->at));
    struct hr_thrift_binary binary = {thrift->at, thrift->is_damaged ? 0 : size};
    thrift->at += binary.size;
    return binary;
}

/* Gives one type for the two of booleans, and one for the three of integers. */
static inline unsigned hr_thrift_plain_type(unsigned type)
{
    static const uint8_t plain[16] = {0, 1, 1, 3, 6, 6, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return plain[type & 15];
}

/* Returns false at the end of the struct. The caller reads or skips the field's value. */
static inline bool hr_thrift_next(struct hr_thrift *thrift, struct hr_thrift_field *field)
{
    uint8_t byte = hr_thrift_byte(thrift);
    if ((byte & 15) == HR_THRIFT_STOP) {
        return false;
    }
    field->id = (uint16_t)(byte >= 16 ? field->id + (byte >> 4) : (uint64_t)hr_thrift_int(thrift));
    field->key = (field->id << 4) | hr_thrift_plain_type(byte);
    field->is_true = (byte & 15) == HR_THRIFT_BOOL;
    return true;
}

/* Starts a list, which must be of that type. Its count is no more than the bytes left. */
size_t hr_thrift_list(struct hr_thrift *thrift, enum hr_thrift_type type);

/* A list's boolean. Writers spell false as 0 or as 2. */
static inline bool hr_thrift_bool(struct hr_thrift *thrift)
{
    return hr_thrift_byte(thrift) == HR_THRIFT_BOOL;
}

void hr_thrift_skip(struct hr_thrift *thrift, const struct hr_thrift_field *field);

/* Reads a union whose members' contents do not matter. Gives the member's number, or 0. */
unsigned hr_thrift_choice(struct hr_thrift *thrift);

#endif
