/* Deflate through ISA-L. The wrappers are read here, since it checks less than zlib does. */
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>

#include "base/symbol.h"
#include "codec/host/libraries.h"

#define METHOD_DEFLATE 8
#define ZLIB_MAX_WINDOW 7
#define ZLIB_HAS_DICTIONARY 0x20

#define GZIP_MAGIC 0x8B1F
#define GZIP_HEADER_SIZE 10
enum {
    GZIP_HAS_CRC = 2,
    GZIP_HAS_EXTRA = 4,
    GZIP_HAS_NAME = 8,
    GZIP_HAS_COMMENT = 16,
    GZIP_RESERVED = 0xE0
};

#define FUNCTIONS(X)                                                                               \
    X(isal_inflate_init) X(isal_inflate_stateless) X(isal_adler32) X(crc32_gzip_refl)

struct functions {
    FUNCTIONS(HR_FUNCTION_MEMBER)
};

static struct hr_library library = {
    HR_CARRIED_LIBRARY("isal.so.2"), "libisal2", {FUNCTIONS(HR_FUNCTION_NAME)}, NULL};

int hr_deflate_load(void)
{
    return hr_library_load(&library);
}

struct reader {
    const struct functions *isal;
    struct inflate_state state; /* it has what is left of the source and of the destination */
};

static uint32_t little_endian(const uint8_t *bytes, size_t count)
{
    uint32_t value = 0;
    for (size_t i = 0; i < count; i++) {
        value |= (uint32_t)bytes[i] << (8 * i);
    }
    return value;
}

/* The next bytes of the source, or NULL if it has fewer. */
static const uint8_t *take(struct reader *reader, uint32_t count)
{
    if (reader->state.avail_in < count) {
        return NULL;
    }
    reader->state.avail_in -= count;
    reader->state.next_in += count;
    return reader->state.next_in - count;
}

static bool skip_string(struct reader *reader)
{
    size_t length = strnlen((const char *)reader->state.next_in, reader->state.avail_in);
    return take(reader, (uint32_t)length + 1) != NULL;
}

static enum hr_fault read_blocks(struct reader *reader)
{
    uint32_t available = reader->state.avail_in;
    int result = reader->isal->isal_inflate_stateless(&reader->state);
    /* Where the bits run out, ISA-L can leave its place past their end. */
    if (reader->state.avail_in > available) {
        reader->state.avail_in = 0;
        return HR_FAULT_TRUNCATED;
    }
    switch (result) {
    case ISAL_DECOMP_OK:
        return HR_FAULT_NONE;
    case ISAL_END_INPUT:
        return HR_FAULT_TRUNCATED;
    case ISAL_OUT_OVERFLOW:
        return HR_FAULT_TOO_LONG;
    case ISAL_INVALID_LOOKBACK:
        return HR_FAULT_DISTANCE;
    default:
        return HR_FAULT_DATA;
    }
}

static enum hr_fault read_zlib(struct reader *reader)
{
    const uint8_t *header = take(reader, 2);
    if (header == NULL) {
        return HR_FAULT_TRUNCATED;
    }
    if ((header[0] & 0xF) != METHOD_DEFLATE || header[0] >> 4 > ZLIB_MAX_WINDOW ||
        (header[0] << 8 | header[1]) % 31 != 0) {
        return HR_FAULT_HEADER;
    }
    const uint8_t *decoded = reader->state.next_out;
    enum hr_fault fault =
        (header[1] & ZLIB_HAS_DICTIONARY) != 0 ? HR_FAULT_DICTIONARY : read_blocks(reader);
    const uint8_t *trailer = take(reader, 4);
    if (fault != HR_FAULT_NONE || trailer == NULL) {
        return fault != HR_FAULT_NONE ? fault : HR_FAULT_TRUNCATED;
    }
    uint32_t sum = reader->isal->isal_adler32(1, decoded, reader->state.total_out);
    return sum == __builtin_bswap32(little_endian(trailer, 4)) ? HR_FAULT_NONE : HR_FAULT_CHECKSUM;
}

static enum hr_fault read_gzip_header(struct reader *reader)
{
    const uint8_t *header = take(reader, GZIP_HEADER_SIZE);
    if (header == NULL) {
        return HR_FAULT_TRUNCATED;
    }
    uint8_t flags = header[3];
    if (little_endian(header, 2) != GZIP_MAGIC || header[2] != METHOD_DEFLATE ||
        (flags & GZIP_RESERVED) != 0) {
        return HR_FAULT_HEADER;
    }
    if ((flags & GZIP_HAS_EXTRA) != 0) {
        const uint8_t *length = take(reader, 2);
        if (length == NULL || take(reader, little_endian(length, 2)) == NULL) {
            return HR_FAULT_TRUNCATED;
        }
    }
    if (((flags & GZIP_HAS_NAME) != 0 && !skip_string(reader)) ||
        ((flags & GZIP_HAS_COMMENT) != 0 && !skip_string(reader))) {
        return HR_FAULT_TRUNCATED;
    }
    if ((flags & GZIP_HAS_CRC) == 0) {
        return HR_FAULT_NONE;
    }
    const uint8_t *stored = take(reader, 2);
    if (stored == NULL) {
        return HR_FAULT_TRUNCATED;
    }
    uint32_t crc = reader->isal->crc32_gzip_refl(0, header, (size_t)(stored - header));
    return (crc & 0xFFFF) == little_endian(stored, 2) ? HR_FAULT_NONE : HR_FAULT_CHECKSUM;
}

static enum hr_fault read_member(struct reader *reader)
{
    const uint8_t *decoded = reader->state.next_out;
    enum hr_fault fault = read_gzip_header(reader);
    fault = fault != HR_FAULT_NONE ? fault : read_blocks(reader);
    const uint8_t *trailer = take(reader, 8);
    if (fault != HR_FAULT_NONE || trailer == NULL) {
        return fault != HR_FAULT_NONE ? fault : HR_FAULT_TRUNCATED;
    }
    uint32_t size = reader->state.total_out;
    bool agrees = reader->isal->crc32_gzip_refl(0, decoded, size) == little_endian(trailer, 4) &&
                  size == little_endian(trailer + 4, 4);
    return agrees ? HR_FAULT_NONE : HR_FAULT_CHECKSUM;
}

static enum hr_fault read_gzip(struct reader *reader)
{
    const struct inflate_state *state = &reader->state;
    enum hr_fault fault;
    do {
        fault = read_member(reader);
    } while (fault == HR_FAULT_NONE && state->avail_in >= 2 &&
             little_endian(state->next_in, 2) == GZIP_MAGIC);
    while (fault == HR_FAULT_NONE && state->avail_in > 0 && state->next_in[0] == 0) {
        take(reader, 1);
    }
    return fault;
}

static void decode(struct hr_coded *stream, enum hr_fault (*read)(struct reader *))
{
    /* It is too large for the stack of a program's own thread. */
    struct reader *reader = malloc(sizeof *reader);
    if (reader == NULL) {
        stream->fault = HR_FAULT_DECLINED;
        return;
    }
    struct inflate_state *state = &reader->state;
    reader->isal = library.functions;
    reader->isal->isal_inflate_init(state);
    state->next_in = (uint8_t *)stream->source;
    state->avail_in = stream->size;
    state->next_out = (uint8_t *)stream->destination;
    state->avail_out = stream->decoded_size;
    enum hr_fault fault = read(reader);
    fault = fault == HR_FAULT_NONE && state->avail_in > 0 ? HR_FAULT_TRAILING : fault;
    hr_conclude_stream(stream, fault, stream->decoded_size - state->avail_out);
    free(reader);
}

void hr_deflate_decode(struct hr_coded *stream)
{
    decode(stream, read_blocks);
}

void hr_zlib_decode(struct hr_coded *stream)
{
    decode(stream, read_zlib);
}

void hr_gzip_decode(struct hr_coded *stream)
{
    decode(stream, read_gzip);
}
