/* Reads a FlatBuffer within bounds. Whatever lies outside them counts as absent. */
#ifndef HR_PARQUET_FLATBUFFER_H
#define HR_PARQUET_FLATBUFFER_H

#include <stdbool.h>
#include <stdint.h>

/* Its tables, vectors and strings are named by their places in it, and 0 is an absent one. */
struct hr_flatbuffer {
    const uint8_t *bytes;
    uint64_t size;
    bool is_damaged; /* something lay outside */
};

static inline bool hr_flat_holds(struct hr_flatbuffer *buffer, uint64_t place, uint64_t size)
{
    bool holds = place <= buffer->size && size <= buffer->size - place;
    buffer->is_damaged |= !holds;
    return holds;
}

static inline uint32_t hr_flat_number(struct hr_flatbuffer *buffer, uint64_t place, unsigned size)
{
    uint32_t number = 0;
    for (unsigned i = hr_flat_holds(buffer, place, size) ? size : 0; i > 0; i--) {
        number = (number << 8) | buffer->bytes[place + i - 1];
    }
    return number;
}

static inline uint64_t hr_flat_follow(struct hr_flatbuffer *buffer, uint64_t place)
{
    return place + hr_flat_number(buffer, place, 4);
}

static inline uint64_t hr_flat_member(struct hr_flatbuffer *buffer, uint64_t table, unsigned member)
{
    if (table == 0) {
        return 0;
    }
    uint64_t layout = table - (uint64_t)(int32_t)hr_flat_number(buffer, table, 4);
    uint32_t entry = 4 + (2 * member);
    uint32_t offset = entry + 2 <= hr_flat_number(buffer, layout, 2)
                          ? hr_flat_number(buffer, layout + entry, 2)
                          : 0;
    return offset > 0 ? table + offset : 0;
}

static inline uint32_t hr_flat_scalar(struct hr_flatbuffer *buffer, uint64_t table, unsigned member,
                                      unsigned size, uint32_t usual)
{
    uint64_t place = hr_flat_member(buffer, table, member);
    return place > 0 ? hr_flat_number(buffer, place, size) : usual;
}

/* A member that is a table, a vector or a string. */
static inline uint64_t hr_flat_child(struct hr_flatbuffer *buffer, uint64_t table, unsigned member)
{
    uint64_t place = hr_flat_member(buffer, table, member);
    return place > 0 ? hr_flat_follow(buffer, place) : 0;
}

static inline uint32_t hr_flat_count(struct hr_flatbuffer *buffer, uint64_t vector,
                                     unsigned item_size)
{
    uint32_t count = vector > 0 ? hr_flat_number(buffer, vector, 4) : 0;
    return count > 0 && hr_flat_holds(buffer, vector + 4, (uint64_t)count * item_size) ? count : 0;
}

/* Of a vector of tables. */
static inline uint64_t hr_flat_item(struct hr_flatbuffer *buffer, uint64_t vector, uint32_t index)
{
    return hr_flat_follow(buffer, vector + 4 + (4 * (uint64_t)index));
}

struct hr_flat_string {
    const char *text; /* with no zero at its end */
    uint32_t size;
};

static inline struct hr_flat_string hr_flat_string(struct hr_flatbuffer *buffer, uint64_t table,
                                                   unsigned member)
{
    uint64_t string = hr_flat_child(buffer, table, member);
    uint32_t size = hr_flat_count(buffer, string, 1);
    return (struct hr_flat_string){size > 0 ? (const char *)buffer->bytes + string + 4 : "", size};
}

#endif
