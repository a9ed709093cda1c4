/* Snappy, LZ4 and LZO. */
#include "rare.h"

/* Mostly short, or a window would hold few tokens. */
static uint32_t draw_length(struct writer *writer)
{
    return writer->is_dense ? 0 : draw_size(writer, draw(writer, 100) == 0 ? 70000 : 300);
}

/* The length may take more bytes than it needs. */
static void put_snappy_literals(struct writer *writer, uint32_t length)
{
    uint32_t bytes = length <= 60 ? 0 : length <= 256 ? 1 : length <= 65536 ? 2 : 3;
    bytes += !writer->is_dense && draw(writer, 16) == 0 ? draw(writer, 5 - bytes) : 0;
    put(writer, bytes == 0 ? (length - 1) << 2 : (59 + bytes) << 2 | (uint64_t)(length - 1) << 8,
        8 + (8 * bytes));
    put_noise(writer, length);
    writer->position += length;
}

static void put_snappy_match(struct writer *writer, uint32_t length, uint64_t distance)
{
    if (length >= 4 && length < 12 && distance < 2048) {
        put(writer, 1 | (length - 4) << 2 | distance / 256 << 5 | distance % 256 << 8, 16);
    } else if (distance < 65536 && draw(writer, 4) > 0) {
        put(writer, 2 | (length - 1) << 2 | distance << 8, 24);
    } else {
        put(writer, 3 | (length - 1) << 2 | distance << 8, 40);
    }
    writer->position += length;
}

/* Matches keep within pieces of that size, though literals do not. */
void write_snappy(struct writer *writer, uint32_t size, uint32_t piece)
{
    uint32_t rest = size;
    for (; rest >= 128; rest /= 128) {
        put(writer, 128 + (rest % 128), 8);
    }
    put(writer, rest, 8);
    while (writer->position < size) {
        uint32_t left = size - writer->position;
        uint32_t reach = writer->position % piece;
        if (reach == 0 || draw(writer, 3) == 0) {
            put_snappy_literals(writer, least(1 + draw_length(writer), left));
        } else {
            uint32_t length = writer->is_dense ? 4 : 1 + draw(writer, 64);
            put_snappy_match(
                writer, least(length, least(left, piece - reach)),
                1 + draw_size(writer, least(reach, writer->is_dense ? 2047 : reach) - 1));
        }
    }
}

static void put_lz4_length(struct writer *writer, uint32_t length)
{
    for (uint32_t done = 15; done <= length; done += 255) {
        put(writer, least(length - done, 255), 8);
    }
}

/* Some end in a byte of 0 or 254, around where the kernel stops measuring them. */
static uint32_t draw_lz4_length(struct writer *writer)
{
    return writer->is_dense || draw(writer, 50) > 0
               ? draw_length(writer)
               : 14 + (255 * draw(writer, 35)) + draw(writer, 2);
}

static void put_lz4_literals(struct writer *writer, uint32_t literals, uint32_t match)
{
    put(writer, least(literals, 15) << 4 | least(match, 15), 8);
    put_lz4_length(writer, literals);
    put_noise(writer, literals);
    writer->position += literals;
}

void write_lz4(struct writer *writer, uint32_t size)
{
    uint32_t match = 0;
    while (writer->position < size) {
        bool has_literals = writer->position == 0 || draw(writer, writer->is_dense ? 1000 : 3) > 0;
        match = draw_lz4_length(writer);
        put_lz4_literals(writer, has_literals ? 1 + draw_lz4_length(writer) : 0, match);
        put(writer, 1 + draw_size(writer, least(writer->position, 65535) - 1), 16);
        put_lz4_length(writer, match);
        writer->position += 4 + match;
    }
    put_lz4_literals(writer, 8 - least(match, 3) + (draw(writer, 2) * draw_length(writer)), 0);
}

static void put_lzo_opcode(struct writer *writer, uint32_t opcode, uint32_t length, uint32_t mask)
{
    put(writer, opcode | (length <= mask ? length : 0), 8);
    for (uint32_t done = mask; done < length; done += 255) {
        put(writer, length - done <= 255 ? length - done : 0, 8);
    }
}

static void put_lzo_literals(struct writer *writer, uint32_t count, uint8_t *plain)
{
    put_noise(writer, count);
    for (uint32_t i = 0; i < count; i++) {
        plain[writer->position++] = writer->data[(writer->bits / 8) - count + i];
    }
}

/* `before` and `after` count the literals on either side. */
static void put_lzo_match(struct writer *writer, uint32_t before, uint32_t after, uint8_t *plain)
{
    uint32_t distance = 1 + draw_size(writer, least(writer->position, 49151) - 1);
    uint32_t length = 3 + draw_size(writer, 600);
    uint32_t near = distance - (before > 3 ? 2049 : 1);
    if (before > 0 && near < 1024 && draw(writer, 2) == 0) {
        length = before > 3 ? 3 : 2;
        put(writer, after | near % 4 << 2 | near / 4 << 8, 16);
    } else if (length <= 8 && distance <= 2048) {
        put(writer, after | (distance - 1) % 8 << 2 | (length - 1) << 5 | (distance - 1) / 8 << 8,
            16);
    } else if (distance <= 16384) {
        put_lzo_opcode(writer, 32, length - 2, 31);
        put(writer, after | (distance - 1) << 2, 16);
    } else {
        put_lzo_opcode(writer, distance < 32768 ? 16 : 24, length - 2, 7);
        put(writer, after | distance % 16384 << 2, 16);
    }
    for (; length > 0; length--, writer->position++) {
        plain[writer->position] = plain[writer->position - distance];
    }
}

void write_lzo(struct writer *writer, uint32_t size, uint8_t *plain)
{
    uint32_t literals = draw(writer, 2) * (1 + draw_size(writer, 237));
    if (literals > 0) {
        put(writer, 17 + literals, 8);
        put_lzo_literals(writer, literals, plain);
    }
    while (writer->position < size) {
        uint32_t before = literals;
        if (before == 0 && (writer->position == 0 || draw(writer, 2) == 0)) {
            literals = 4 + draw_size(writer, 600);
            put_lzo_opcode(writer, 0, literals - 3, 15);
        } else {
            literals = draw(writer, 4);
            put_lzo_match(writer, before, literals, plain);
        }
        put_lzo_literals(writer, literals, plain);
    }
    put(writer, 17, 24);
}
