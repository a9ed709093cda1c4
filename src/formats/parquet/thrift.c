#include "formats/parquet/thrift.h"

#define MAX_DEPTH 32

static size_t checked_count(struct hr_thrift *thrift, uint64_t count)
{
    hr_thrift_require(thrift, count <= (size_t)(thrift->end - thrift->at));
    return thrift->is_damaged ? 0 : count;
}

static size_t begin_list(struct hr_thrift *thrift, unsigned *type)
{
    uint8_t byte = hr_thrift_byte(thrift);
    *type = hr_thrift_plain_type(byte);
    return checked_count(thrift, byte >> 4 == 15 ? hr_thrift_varint(thrift) : byte >> 4U);
}

size_t hr_thrift_list(struct hr_thrift *thrift, enum hr_thrift_type type)
{
    unsigned found;
    size_t count = begin_list(thrift, &found);
    hr_thrift_require(thrift, count == 0 || found == type);
    return thrift->is_damaged ? 0 : count;
}

static void skip_container(struct hr_thrift *thrift, unsigned type, unsigned depth);

static inline void skip_value(struct hr_thrift *thrift, unsigned type, unsigned depth)
{
    switch (type) {
    case HR_THRIFT_BOOL:
    case HR_THRIFT_BYTE:
        hr_thrift_byte(thrift);
        break;
    case HR_THRIFT_INT:
        hr_thrift_varint(thrift);
        break;
    case HR_THRIFT_BINARY:
        hr_thrift_binary(thrift);
        break;
    case HR_THRIFT_DOUBLE:
    case HR_THRIFT_UUID: {
        size_t size = checked_count(thrift, type == HR_THRIFT_DOUBLE ? 8 : 16);
        thrift->at += size;
        break;
    }
    default:
        skip_container(thrift, type, depth + 1);
    }
}

static inline void skip_field(struct hr_thrift *thrift, const struct hr_thrift_field *field,
                              unsigned depth)
{
    if ((field->key & 15) != HR_THRIFT_BOOL) {
        skip_value(thrift, field->key & 15, depth);
    }
}

static void skip_map(struct hr_thrift *thrift, unsigned depth)
{
    size_t count = checked_count(thrift, hr_thrift_varint(thrift));
    uint8_t types = count > 0 ? hr_thrift_byte(thrift) : 0;
    for (; count > 0 && !thrift->is_damaged; count--) {
        skip_value(thrift, hr_thrift_plain_type(types >> 4), depth);
        skip_value(thrift, hr_thrift_plain_type(types), depth);
    }
}

static void skip_container(struct hr_thrift *thrift, unsigned type, unsigned depth)
{
    if (depth > MAX_DEPTH || type < HR_THRIFT_LIST || type > HR_THRIFT_STRUCT) {
        hr_thrift_require(thrift, false);
    } else if (type == HR_THRIFT_STRUCT) {
        for (struct hr_thrift_field field = {0}; hr_thrift_next(thrift, &field);) {
            skip_field(thrift, &field, depth);
        }
    } else if (type == HR_THRIFT_MAP) {
        skip_map(thrift, depth);
    } else {
        for (size_t count = begin_list(thrift, &type); count > 0 && !thrift->is_damaged; count--) {
            skip_value(thrift, type, depth);
        }
    }
}

void hr_thrift_skip(struct hr_thrift *thrift, const struct hr_thrift_field *field)
{
    skip_field(thrift, field, 0);
}

unsigned hr_thrift_choice(struct hr_thrift *thrift)
{
    struct hr_thrift_field field = {0};
    while (hr_thrift_next(thrift, &field)) {
        hr_thrift_skip(thrift, &field);
    }
    return field.id;
}
