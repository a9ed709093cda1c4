/* Decodes a row at a time: one group from each stream. The CPU overlaps the streams by itself. */
#include <string.h>

#include "base/arith.h"
#include "base/crc32.h"
#include "codec/packed/packed.h"
#include "codec/packed/planes.h"

#define ROW (HR_GROUP * HR_MAX_STREAMS)

struct decoder {
    struct hr_block_map map;
    const uint8_t *block;
    uint32_t end; /* the bit at which the padding starts */
    uint32_t positions[HR_MAX_STREAMS];
    uint32_t ends[HR_MAX_STREAMS];
    uint16_t tables[HR_MAX_PLANES][HR_CODE_SPACE]; /* a symbol above the length of its code */
    uint8_t rows[HR_MAX_PLANES][ROW];
};

/* The table for codes of up to one length is two copies of the last, with the new ones put in. */
static void fill_table(const uint8_t *counts, uint16_t *table)
{
    const uint8_t *symbol = counts + HR_LONGEST_CODE;
    table[0] = 0;
    for (uint32_t length = 1, code = 0; length <= HR_LONGEST_CODE; length++, code *= 2) {
        size_t half = (size_t)1 << (length - 1);
        memcpy(table + half, table, half * sizeof *table);
        for (uint32_t end = code + counts[length - 1]; code < end; code++) {
            table[hr_reverse_code(code, length)] = (uint16_t)(*symbol++ << 8 | length);
        }
    }
}

static enum hr_fault prepare(struct decoder *decoder, uint32_t size)
{
    const struct hr_block_map *map = &decoder->map;
    uint32_t start = hr_map_excess_at(map, map->streams);
    uint32_t bits = 0;
    for (uint32_t stream = 0; stream < map->streams; stream++) {
        decoder->positions[stream] = start + bits;
        bits += hr_map_stream_length(map, decoder->block, stream);
        decoder->ends[stream] = start + bits;
    }
    decoder->end = start + bits;
    for (uint32_t plane = 0; plane < map->element.width; plane++) {
        const uint8_t *description = decoder->block + map->plane_at[plane];
        if (map->modes[plane] == HR_PLANE_CODED) {
            fill_table(description, decoder->tables[plane]);
        } else if (map->modes[plane] == HR_PLANE_CONSTANT) {
            memset(decoder->rows[plane], *description, ROW);
        }
    }
    return hr_map_check_end(map, decoder->block, size, bits);
}

static void decode_row(struct decoder *decoder, uint32_t plane, uint32_t groups)
{
    const uint8_t *block = decoder->block;
    const uint16_t *table = decoder->tables[plane];
    uint8_t *row = decoder->rows[plane];
    uint32_t end = decoder->end;
    for (size_t stream = 0; stream < groups; stream++) {
        uint32_t position = decoder->positions[stream];
        uint64_t bits;
        memcpy(&bits, block + ((position < end ? position : end) / 8), sizeof bits);
        bits >>= position % 8;
        uint32_t sum = 0;
        for (size_t i = 0; i < HR_GROUP; i++) {
            uint32_t entry = table[bits % HR_CODE_SPACE];
            row[(HR_GROUP * stream) + i] = (uint8_t)(entry >> 8);
            bits >>= entry % 64;
            sum += entry;
        }
        decoder->positions[stream] = position + (uint8_t)sum;
    }
}

static enum hr_fault decode_rows(struct decoder *decoder, uint8_t *bytes)
{
    const struct hr_block_map *map = &decoder->map;
    for (uint32_t first = 0; first < map->groups; first += map->streams) {
        uint32_t groups = (uint32_t)hr_min(map->streams, map->groups - first);
        const uint8_t *planes[HR_MAX_PLANES];
        for (uint32_t plane = 0; plane < map->element.width; plane++) {
            planes[plane] = decoder->rows[plane];
            if (map->modes[plane] == HR_PLANE_RAW) {
                planes[plane] = decoder->block + map->plane_at[plane] + (HR_GROUP * first);
            } else if (map->modes[plane] == HR_PLANE_CODED) {
                decode_row(decoder, plane, groups);
            }
        }
        hr_planes_merge(map->element, planes, HR_GROUP * groups, bytes);
        bytes += HR_GROUP * groups * map->element.width;
    }
    memcpy(bytes, decoder->block + map->tail_at, map->tail);
    return memcmp(decoder->positions, decoder->ends, map->streams * sizeof(uint32_t)) == 0
               ? HR_FAULT_NONE
               : HR_FAULT_DATA;
}

static enum hr_fault decode(const uint8_t *block, uint32_t size, uint8_t *bytes,
                            uint32_t decoded_size)
{
    struct decoder decoder;
    decoder.block = block;
    enum hr_fault fault = hr_map_read(&decoder.map, block, size, decoded_size);
    fault = fault != HR_FAULT_NONE ? fault : prepare(&decoder, size);
    return fault != HR_FAULT_NONE ? fault : decode_rows(&decoder, bytes);
}

void hr_packed_decode(struct hr_coded *coded)
{
    const uint8_t *block = (const uint8_t *)(uintptr_t)coded->source;
    uint8_t *bytes = (uint8_t *)(uintptr_t)coded->destination;
    if (coded->size == coded->decoded_size) {
        memcpy(bytes, block, coded->size);
    } else {
        coded->fault = decode(block, coded->size, bytes, coded->decoded_size);
    }
    if (coded->fault == HR_FAULT_NONE && hr_crc32(bytes, coded->decoded_size) != coded->checksum) {
        coded->fault = HR_FAULT_CHECKSUM;
    }
}
