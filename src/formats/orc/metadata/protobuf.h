/* Reads Protocol Buffers in place. It neither allocates nor recurses. */
#ifndef HR_ORC_PROTOBUF_H
#define HR_ORC_PROTOBUF_H

#include <string.h>

#include "base/varint.h"

/* What is left of a message or a string. */
struct hr_proto {
    const uint8_t *at;
    size_t size;
};

enum hr_wire_type {
    HR_WIRE_VARINT = 0,
    HR_WIRE_64 = 1,
    HR_WIRE_BYTES = 2,
    HR_WIRE_32 = 5
};

struct hr_proto_field {
    uint64_t number;
    bool is_bytes;
    uint64_t value;
    struct hr_proto bytes;
};

/* Here and below, a failure leaves the message as it was. So damage is an end with bytes left. */
static inline bool hr_proto_take_varint(struct hr_proto *message, uint64_t *value)
{
    *value = 0;
    size_t size = message->at != NULL ? hr_parse_varint(message->at, message->size, value) : 0;
    if (size > 0) {
        *message = (struct hr_proto){message->at + size, message->size - size};
    }
    return size > 0;
}

static inline bool hr_proto_take_field(struct hr_proto *message, struct hr_proto_field *field)
{
    struct hr_proto rest = *message;
    uint64_t key = 0;
    if (!hr_proto_take_varint(&rest, &key) || key >> 3 == 0) {
        return false;
    }
    unsigned wire = key & 7;
    *field = (struct hr_proto_field){.number = key >> 3, .is_bytes = wire == HR_WIRE_BYTES};
    bool is_fixed = wire == HR_WIRE_64 || wire == HR_WIRE_32;
    uint64_t size = wire == HR_WIRE_64 ? 8 : (wire == HR_WIRE_32 ? 4 : 0);
    bool is_sound = field->is_bytes ? hr_proto_take_varint(&rest, &size)
                                    : is_fixed || (wire == HR_WIRE_VARINT &&
                                                   hr_proto_take_varint(&rest, &field->value));
    if (!is_sound || size > rest.size) {
        return false;
    }
    if (is_fixed) {
        memcpy(&field->value, rest.at, size);
    }
    field->bytes = (struct hr_proto){rest.at, size};
    *message = (struct hr_proto){rest.at + size, rest.size - size};
    return true;
}

/* Passes on to the next message or string of that number. */
static inline bool hr_proto_next(struct hr_proto *message, unsigned number, struct hr_proto *item)
{
    struct hr_proto_field field;
    while (hr_proto_take_field(message, &field)) {
        if (field.number == number && field.is_bytes) {
            *item = field.bytes;
            return true;
        }
    }
    return false;
}

static inline size_t hr_proto_count(struct hr_proto message, unsigned number)
{
    size_t count = 0;
    for (struct hr_proto item; hr_proto_next(&message, number, &item);) {
        count++;
    }
    return count;
}

/* A repeated number, which may be packed or not. `packed` is zero at first. */
struct hr_proto_numbers {
    struct hr_proto message;
    unsigned number;
    struct hr_proto packed;
};

static inline bool hr_proto_next_number(struct hr_proto_numbers *numbers, uint64_t *value)
{
    struct hr_proto_field field;
    while (numbers->packed.size == 0 && hr_proto_take_field(&numbers->message, &field)) {
        if (field.number == numbers->number && !field.is_bytes) {
            *value = field.value;
            return true;
        }
        if (field.number == numbers->number) {
            numbers->packed = field.bytes;
        }
    }
    return hr_proto_take_varint(&numbers->packed, value);
}

#define HR_RECORD_FIELDS 13

/* A message's fields by their numbers. Of several the last counts, and an absent one is zero. */
struct hr_proto_record {
    bool has_value[HR_RECORD_FIELDS];
    uint64_t values[HR_RECORD_FIELDS];
    struct hr_proto bytes[HR_RECORD_FIELDS];
};

/* False if the message is damaged. */
static inline bool hr_proto_parse(struct hr_proto message, struct hr_proto_record *record)
{
    *record = (struct hr_proto_record){0};
    for (struct hr_proto_field field; hr_proto_take_field(&message, &field);) {
        if (field.number < HR_RECORD_FIELDS && field.is_bytes) {
            record->bytes[field.number] = field.bytes;
        } else if (field.number < HR_RECORD_FIELDS) {
            record->has_value[field.number] = true;
            record->values[field.number] = field.value;
        }
    }
    return message.size == 0;
}

#endif
