/*
 * A bare block of LZO1X, whose usual library is under the GPL.
 *
 * An instruction is a match and then up to three literals, or else a longer run of literals. What
 * an opcode below 16 means depends on how many literals came just before it.
 */
#include <string.h>

#include "base/arith.h"
#include "codec/host/libraries.h"

/* A larger first byte is this plus a number of literals. */
#define FIRST_LITERALS 17

/* Far matches lie beyond this distance. One at exactly this distance ends the block. */
#define FAR 16384

struct decoder {
    const uint8_t *in;
    size_t size;
    size_t at; /* past `size` once the block has proved too short */
    uint8_t *out;
    size_t room;
    size_t position;
};

struct instruction {
    size_t match_length;
    size_t distance;
    size_t literals;
    bool is_end;
};

static size_t take_byte(struct decoder *decoder)
{
    size_t at = decoder->at++;
    return at < decoder->size ? decoder->in[at] : 0;
}

/* A field of zero means more than its mask: 255 for each zero byte, and then the next byte. */
static size_t take_length(struct decoder *decoder, size_t opcode, size_t mask)
{
    if ((opcode & mask) != 0) {
        return opcode & mask;
    }
    size_t length = mask;
    size_t byte;
    while ((byte = take_byte(decoder)) == 0 && decoder->at < decoder->size) {
        length += 255;
    }
    return length + byte;
}

static struct instruction take_instruction(struct decoder *decoder, size_t literals_before)
{
    size_t opcode = take_byte(decoder);
    if (decoder->at == 1 && opcode > FIRST_LITERALS) {
        return (struct instruction){.literals = opcode - FIRST_LITERALS};
    }
    if (opcode < 16 && literals_before == 0) {
        return (struct instruction){.literals = 3 + take_length(decoder, opcode, 15)};
    }
    if (opcode < 16) {
        bool follows_run = literals_before > 3;
        size_t distance = (follows_run ? 2049 : 1) + (opcode >> 2) + (take_byte(decoder) << 2);
        return (struct instruction){follows_run ? 3 : 2, distance, opcode & 3, false};
    }
    if (opcode >= 64) {
        size_t distance = 1 + (opcode >> 2 & 7) + (take_byte(decoder) << 3);
        return (struct instruction){1 + (opcode >> 5), distance, opcode & 3, false};
    }
    bool is_far = opcode < 32;
    size_t length = 2 + take_length(decoder, opcode, is_far ? 7 : 31);
    size_t operand = take_byte(decoder);
    operand |= take_byte(decoder) << 8;
    size_t distance = (is_far ? FAR + ((opcode & 8) << 11) : 1) + (operand >> 2);
    return (struct instruction){length, distance, operand & 3, is_far && distance == FAR};
}

static enum hr_fault execute(struct decoder *decoder, struct instruction next)
{
    if (next.literals > decoder->size - decoder->at) {
        return HR_FAULT_TRUNCATED;
    }
    if (next.distance > decoder->position) {
        return HR_FAULT_DISTANCE;
    }
    if (next.match_length + next.literals > decoder->room - decoder->position) {
        return HR_FAULT_TOO_LONG;
    }
    /* Each copy of a match that overlaps its source doubles what the next may take. */
    uint8_t *to = decoder->out + decoder->position;
    for (size_t done = 0, step; done < next.match_length; done += step) {
        step = hr_min(next.distance + done, next.match_length - done);
        memcpy(to + done, to - next.distance, step);
    }
    memcpy(to + next.match_length, decoder->in + decoder->at, next.literals);
    decoder->at += next.literals;
    decoder->position += next.match_length + next.literals;
    return HR_FAULT_NONE;
}

static enum hr_fault decode(struct decoder *decoder)
{
    struct instruction next = {0};
    enum hr_fault fault = HR_FAULT_NONE;
    while (fault == HR_FAULT_NONE) {
        next = take_instruction(decoder, next.literals);
        if (decoder->at > decoder->size) {
            return HR_FAULT_TRUNCATED;
        }
        if (next.is_end) {
            return decoder->at < decoder->size ? HR_FAULT_TRAILING : HR_FAULT_NONE;
        }
        fault = execute(decoder, next);
    }
    return fault;
}

void hr_lzo_decode(struct hr_coded *stream)
{
    struct decoder decoder = {.in = (const uint8_t *)stream->source,
                              .size = stream->size,
                              .out = (uint8_t *)stream->destination,
                              .room = stream->decoded_size};
    enum hr_fault fault = decode(&decoder);
    hr_conclude_stream(stream, fault, decoder.position);
}
