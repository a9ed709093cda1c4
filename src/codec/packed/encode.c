/* Codes a block on the host, byte for byte as packed_coder.cu does. */
#include <string.h>

#include "base/arith.h"
#include "base/crc32.h"
#include "codec/packed/choices.h"
#include "codec/packed/packed.h"
#include "codec/packed/planes.h"

struct coder {
    struct hr_block_map map;
    struct hr_plane_code codes[HR_MAX_PLANES];
    uint16_t words[HR_MAX_PLANES][HR_SYMBOLS];
    uint8_t lengths[HR_MAX_PLANES][HR_SYMBOLS];
    uint32_t stream_lengths[HR_MAX_STREAMS];
    /* One after another. The rest works on this copy, so a source that changes does no harm. */
    uint8_t planes[HR_BLOCK_SIZE];
};

static const uint8_t *source_of(const struct hr_block_task *task)
{
    return (const uint8_t *)(uintptr_t)task->source;
}

static uint8_t *destination_of(const struct hr_block_task *task)
{
    return (uint8_t *)(uintptr_t)task->destination;
}

static const uint8_t *plane_of(const struct coder *coder, uint32_t plane)
{
    return coder->planes + (plane * HR_GROUP * coder->map.groups);
}

static bool is_skewed(const uint8_t *bytes, uint32_t groups)
{
    uint16_t seen[HR_SYMBOLS] = {0};
    uint32_t pairs = 0;
    for (uint32_t index = 0; index < hr_sample_size(groups); index++) {
        const uint8_t *group = bytes + (HR_GROUP * hr_sampled_group(index, groups));
        for (size_t i = 0; i < HR_GROUP; i++) {
            pairs += seen[group[i]]++;
        }
    }
    return hr_sample_is_skewed(pairs, groups);
}

/* Gives the keys of the symbols that occur, and returns how many those are. */
static uint32_t count_symbols(const uint8_t *bytes, uint32_t groups, uint32_t *keys)
{
    /* With one table, each count of a frequent symbol would wait for the last. */
    uint32_t counts[HR_GROUP][HR_SYMBOLS] = {{0}};
    for (size_t group = 0; group < groups; group++) {
        for (size_t i = 0; i < HR_GROUP; i++) {
            counts[i][bytes[(HR_GROUP * group) + i]]++;
        }
    }
    uint32_t symbols = 0;
    for (uint32_t symbol = 0; symbol < HR_SYMBOLS; symbol++) {
        uint32_t sum =
            counts[0][symbol] + counts[1][symbol] + counts[2][symbol] + counts[3][symbol];
        keys[symbols] = hr_symbol_key(symbol, sum);
        symbols += sum > 0;
    }
    return symbols;
}

static enum hr_plane_mode choose_mode(struct coder *coder, uint32_t plane)
{
    const uint8_t *bytes = plane_of(coder, plane);
    if (!is_skewed(bytes, coder->map.groups)) {
        return HR_PLANE_RAW;
    }
    struct hr_plane_code *code = &coder->codes[plane];
    struct hr_tree tree = {0};
    uint32_t keys[HR_SYMBOLS];
    code->symbol_count = count_symbols(bytes, coder->map.groups, keys);
    for (uint32_t i = 0; i < code->symbol_count; i++) {
        uint32_t place = 0;
        for (uint32_t other = 0; other < code->symbol_count; other++) {
            place += keys[other] > keys[i];
        }
        code->symbols[place] = (uint8_t)~keys[i];
        tree.leaves[place] = keys[i] >> 8;
    }
    return hr_choose_mode(&coder->map, &tree, code);
}

static void add_to_streams(struct coder *coder, uint32_t plane)
{
    const struct hr_plane_code *code = &coder->codes[plane];
    uint8_t *lengths = coder->lengths[plane];
    for (uint32_t place = 0; place < code->symbol_count; place++) {
        uint32_t length;
        coder->words[plane][code->symbols[place]] = (uint16_t)hr_code_at(code, place, &length);
        lengths[code->symbols[place]] = (uint8_t)length;
    }
    const uint8_t *group = plane_of(coder, plane);
    for (uint32_t first = 0; first < coder->map.groups; first += coder->map.streams) {
        size_t groups = hr_min(coder->map.streams, coder->map.groups - first);
        for (size_t stream = 0; stream < groups; stream++, group += HR_GROUP) {
            coder->stream_lengths[stream] +=
                lengths[group[0]] + lengths[group[1]] + lengths[group[2]] + lengths[group[3]];
        }
    }
}

/* Returns the block's size. */
static uint32_t plan(struct coder *coder, const struct hr_block_task *task)
{
    struct hr_block_map *map = &coder->map;
    if (task->decoded_size < HR_GROUP * task->element.width) {
        return task->decoded_size;
    }
    hr_map_begin(map, task->element, task->decoded_size);
    hr_planes_split(task->element, source_of(task), HR_GROUP * map->groups, coder->planes);
    memset(coder->stream_lengths, 0, sizeof coder->stream_lengths);
    for (uint32_t plane = 0; plane < task->element.width; plane++) {
        map->modes[plane] = (uint8_t)choose_mode(coder, plane);
        if (map->modes[plane] == HR_PLANE_CODED) {
            add_to_streams(coder, plane);
        }
    }
    uint32_t shortest = UINT32_MAX;
    uint32_t longest = 0;
    uint32_t bits = 0;
    for (uint32_t stream = 0; stream < map->streams; stream++) {
        shortest = (uint32_t)hr_min(shortest, coder->stream_lengths[stream]);
        longest = (uint32_t)hr_max(longest, coder->stream_lengths[stream]);
        bits += coder->stream_lengths[stream];
    }
    return hr_choose_size(map, coder->codes, shortest, longest, bits, task->decoded_size);
}

struct writer {
    uint8_t *at;
    uint64_t bits; /* that do not fill a byte yet */
    uint32_t count;
};

/* It stores a whole word, for which the block's padding has room. */
HR_INLINE void put(struct writer *writer, uint64_t bits, uint32_t count)
{
    writer->bits |= bits << writer->count;
    writer->count += count;
    memcpy(writer->at, &writer->bits, sizeof writer->bits);
    writer->at += writer->count / 8;
    writer->bits >>= writer->count & ~7U;
    writer->count %= 8;
}

struct coded_plane {
    const uint8_t *bytes;
    const uint16_t *words;
    const uint8_t *lengths;
};

HR_INLINE void put_group(struct writer *writer, struct coded_plane plane, size_t group)
{
    uint64_t bits = 0;
    uint32_t count = 0;
    for (size_t i = 0; i < HR_GROUP; i++) {
        uint8_t symbol = plane.bytes[(HR_GROUP * group) + i];
        bits |= (uint64_t)plane.words[symbol] << count;
        count += plane.lengths[symbol];
    }
    put(writer, bits, count);
}

HR_INLINE void put_streams(struct writer *writer, size_t streams, size_t groups,
                           const struct coded_plane *planes, size_t plane_count)
{
    for (size_t stream = 0; stream < streams; stream++) {
        for (size_t group = stream; group < groups; group += streams) {
            for (size_t i = 0; i < plane_count; i++) {
                put_group(writer, planes[i], group);
            }
        }
    }
}

static void write_coded(const struct coder *coder, const struct hr_block_task *task)
{
    const struct hr_block_map *map = &coder->map;
    uint8_t *block = destination_of(task);
    hr_write_head(map, coder->codes, block);
    struct coded_plane coded[HR_MAX_PLANES];
    uint32_t coded_count = 0;
    for (uint32_t plane = 0; plane < map->element.width; plane++) {
        if (map->modes[plane] == HR_PLANE_RAW) {
            memcpy(block + map->plane_at[plane], plane_of(coder, plane), HR_GROUP * map->groups);
        } else if (map->modes[plane] == HR_PLANE_CODED) {
            coded[coded_count++] = (struct coded_plane){plane_of(coder, plane), coder->words[plane],
                                                        coder->lengths[plane]};
        }
    }
    memcpy(block + map->tail_at, source_of(task) + task->decoded_size - map->tail, map->tail);
    memset(block + task->size - HR_BLOCK_PADDING, 0, HR_BLOCK_PADDING);
    struct writer writer = {.at = block + map->bits_at};
    for (uint32_t stream = 0; stream < map->streams; stream++) {
        put(&writer, coder->stream_lengths[stream] - map->shortest, map->spread);
    }
    /* Most blocks have one, and then the inner loop goes. */
    if (coded_count == 1) {
        put_streams(&writer, map->streams, map->groups, coded, 1);
    } else if (coded_count > 1) {
        put_streams(&writer, map->streams, map->groups, coded, coded_count);
    }
}

/* Returns the checksum. It comes last, so that it shows a change to the source meanwhile. */
static uint32_t write_block(const struct coder *coder, const struct hr_block_task *task)
{
    if (task->size == task->decoded_size) {
        return hr_crc32(memcpy(destination_of(task), source_of(task), task->size), task->size);
    }
    write_coded(coder, task);
    return hr_crc32(source_of(task), task->decoded_size);
}

void hr_packed_measure(struct hr_block_task *task)
{
    struct coder coder;
    task->checksum = hr_crc32(source_of(task), task->decoded_size);
    task->size = plan(&coder, task);
}

void hr_packed_encode(struct hr_block_task *task)
{
    struct coder coder;
    task->size = plan(&coder, task);
    task->checksum = write_block(&coder, task);
}

bool hr_packed_encode_measured(const struct hr_block_task *task)
{
    struct coder coder;
    return (task->size == task->decoded_size || plan(&coder, task) == task->size) &&
           write_block(&coder, task) == task->checksum;
}
