/* Turns the stored ranges of a batch's streams into their decoded bytes, each in one stretch. */
#include "compute/kernel.h"

#include <stdio.h>

#include "codec/host/decoder.h"
#include "formats/orc/blocks.cu" /* NOLINT(bugprone-suspicious-include) */
#include "formats/orc/streams.h"

/* Memory for the values is reserved with that for the blocks, but their count is only a claim. */
#define MOST_EARLY_RESERVE (256 * HR_MIB)

HR_EMBED_KERNELS(orc_blocks_image);

static const struct hr_module module = {orc_blocks_image,
                                        {"hr_orc_walk_blocks", "hr_orc_copy_block"}};
static const struct hr_task_kernel walk_kernel = {&module, 0, hr_orc_walk_blocks};
static const struct hr_task_kernel copy_kernel = {&module, 1, hr_orc_copy_block};

enum stage {
    START,
    WALKED,
    DECOMPRESSED
};

/* A compressed source. Its blocks are first given as much room as each may need. */
struct stream {
    struct hr_orc_unit *unit;
    struct hr_orc_column *column;
    unsigned role;
    struct hr_orc_source *source;
    struct hr_orc_walk *walk;
    struct hr_orc_block *blocks;
    struct hr_coded *coded; /* for those that are neither raw nor empty */
    uint64_t room;
};

static struct stream *stream_at(const struct hr_orc_blocks *blocks, size_t index)
{
    return (struct stream *)blocks->streams.items + index;
}

static uint32_t stored_size(struct hr_orc_block block)
{
    return block.header / 2;
}

static bool is_coded(struct hr_orc_block block)
{
    return block.header % 2 == 0 && stored_size(block) > 0;
}

/* It is then used where it lies. */
static bool is_one_raw_block(const struct stream *stream)
{
    return stream->walk->count == 1 && !is_coded(stream->blocks[0]);
}

static int fail_stream(struct hr_unit_batch *batch, const struct stream *stream, const char *clause)
{
    return hr_orc_fail_stream(batch, stream->unit, stream->column, stream->role, clause);
}

static int find_streams(struct hr_orc_blocks *blocks, struct hr_unit_batch *batch,
                        struct hr_orc_unit *unit, struct hr_orc_column *column)
{
    for (unsigned role = 0; role < HR_ORC_ROLE_COUNT; role++) {
        struct hr_orc_source *source = &column->sources[role];
        if (source->range == NULL) {
            continue;
        }
        source->address = source->range->position;
        source->size = source->range->length;
        if (!unit->is_compressed) {
            continue;
        }
        if (source->size > HR_ORC_MAX_STREAM_SIZE) {
            return hr_orc_fail_stream(batch, unit, column, role, "is too long to decode at once");
        }
        struct stream *stream = hr_array_add(&blocks->streams, sizeof *stream);
        if (stream == NULL) {
            return hr_fail_no_memory();
        }
        *stream = (struct stream){unit, column, role, .source = source};
    }
    return 0;
}

static uint32_t size_rule_of(hr_codec codec)
{
    return codec == HR_CODEC_SNAPPY                         ? HR_ORC_SIZE_OF_SNAPPY
           : codec == HR_CODEC_ZSTD                         ? HR_ORC_SIZE_OF_ZSTD
           : codec == HR_CODEC_DEFLATE                      ? HR_ORC_SIZE_OF_DEFLATE
           : codec == HR_CODEC_LZ4 || codec == HR_CODEC_LZO ? HR_ORC_SIZE_OF_LZ
                                                            : HR_ORC_SIZE_UNKNOWN;
}

/* A stream that has more blocks than this is walked again. */
static uint32_t likely_most_blocks(uint64_t size)
{
    return (uint32_t)hr_min((size / 8) + 2, (size / 2048) + 256);
}

static int queue_walks(struct hr_orc_blocks *blocks, struct hr_queue *queue)
{
    size_t count = blocks->streams.count;
    size_t capacity = 0;
    for (size_t i = 0; i < count; i++) {
        capacity += blocks->walks[i].capacity;
    }
    size_t size = capacity * sizeof *blocks->blocks;
    free(blocks->blocks);
    blocks->blocks = calloc(1, size + 1);
    if (blocks->blocks == NULL) {
        return hr_fail_no_memory();
    }
    uint64_t list = 0;
    int rc = hr_queue_alloc(queue, size, &list);
    for (size_t i = 0, first = 0; i < count; first += blocks->walks[i++].capacity) {
        blocks->walks[i].blocks = list + (first * sizeof *blocks->blocks);
        stream_at(blocks, i)->blocks = blocks->blocks + first;
    }
    rc = rc != 0
             ? rc
             : hr_queue_exchange(queue, &walk_kernel, blocks->walks, sizeof *blocks->walks, count);
    rc = rc != 0 ? rc : hr_queue_download(queue, blocks->blocks, list, size);
    return rc != 0 ? rc : HR_ADVANCE_AGAIN;
}

static int start(struct hr_orc_blocks *blocks, struct hr_unit_batch *batch)
{
    int rc = 0;
    for (size_t i = 0; i < batch->count; i++) {
        struct hr_orc_unit *unit = hr_orc_unit_at(batch, i);
        for (size_t k = 0; rc == 0 && k < unit->column_count; k++) {
            rc = find_streams(blocks, batch, unit, &unit->columns[k]);
        }
    }
    if (rc < 0 || blocks->streams.count == 0) {
        return rc;
    }
    blocks->walks = calloc(blocks->streams.count, sizeof *blocks->walks);
    if (blocks->walks == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < blocks->streams.count; i++) {
        struct stream *stream = stream_at(blocks, i);
        stream->walk = &blocks->walks[i];
        *stream->walk = (struct hr_orc_walk){.source = stream->source->address,
                                             .size = (uint32_t)stream->source->size,
                                             .capacity = likely_most_blocks(stream->source->size),
                                             .block_size = stream->unit->block_size,
                                             .size_rule = size_rule_of(stream->unit->codec)};
    }
    blocks->stage = WALKED;
    return queue_walks(blocks, batch->queue);
}

/* Adds the scratch memory that it needs to `*size`, and its coded blocks to `*count`. */
static int measure_stream(struct stream *stream, struct hr_unit_batch *batch, uint64_t *size,
                          size_t *count)
{
    if (stream->walk->walked < stream->walk->size && !stream->source->is_cut) {
        return fail_stream(batch, stream, "ends within a block");
    }
    stream->room = 0;
    for (uint32_t i = 0; i < stream->walk->count; i++) {
        struct hr_orc_block block = stream->blocks[i];
        stream->room += block.room;
        if (is_coded(block)) {
            struct hr_coded coded = {.size = stored_size(block), .decoded_size = block.room};
            *size += hr_queue_decompress_size(batch->queue, stream->unit->codec, &coded);
            ++*count;
        }
    }
    *size += is_one_raw_block(stream) ? 0 : hr_scratch_size(stream->room);
    return stream->room > HR_ORC_MAX_STREAM_SIZE
               ? fail_stream(batch, stream, "is too long to decode at once")
               : 0;
}

/* Gives it its memory, and describes its coded blocks from `*next` on. */
static int lay_out(struct stream *stream, struct hr_queue *queue, struct hr_coded **next)
{
    uint64_t from = stream->walk->source + HR_ORC_HEADER_SIZE;
    stream->coded = *next;
    stream->source->address = from;
    int rc = is_one_raw_block(stream)
                 ? 0
                 : hr_queue_alloc(queue, stream->room, &stream->source->address);
    uint64_t to = stream->source->address;
    for (uint32_t i = 0; i < stream->walk->count; i++) {
        struct hr_orc_block block = stream->blocks[i];
        if (is_coded(block)) {
            /* NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): measure_stream counted them. */
            *(*next)++ =
                (struct hr_coded){from, to, stored_size(block), block.room, .is_bound = true};
        }
        from += stored_size(block) + HR_ORC_HEADER_SIZE;
        to += block.room;
    }
    return rc;
}

static int queue_decompression(struct hr_orc_blocks *blocks, struct hr_queue *queue)
{
    struct hr_coded *first = blocks->coded;
    struct hr_coded *next = first;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < blocks->streams.count; i++) {
        struct stream *stream = stream_at(blocks, i);
        hr_codec codec = stream->unit->codec;
        rc = lay_out(stream, queue, &next);
        if (rc == 0 && (i + 1 == blocks->streams.count || stream[1].unit->codec != codec)) {
            rc = hr_queue_decompress(queue, codec, first, next - first);
            first = next;
        }
    }
    return rc != 0 ? rc : HR_ADVANCE_AGAIN;
}

static int decompress(struct hr_orc_blocks *blocks, struct hr_unit_batch *batch)
{
    bool has_overflowed = false;
    for (size_t i = 0; i < blocks->streams.count; i++) {
        struct hr_orc_walk *walk = &blocks->walks[i];
        has_overflowed |= walk->count > walk->capacity;
        walk->capacity = walk->count;
    }
    if (has_overflowed) {
        return queue_walks(blocks, batch->queue);
    }
    uint64_t size = 0;
    for (size_t i = 0; i < batch->count; i++) {
        size = hr_min(size + hr_orc_unit_at(batch, i)->values_size, MOST_EARLY_RESERVE);
    }
    size_t count = 0;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < blocks->streams.count; i++) {
        rc = measure_stream(stream_at(blocks, i), batch, &size, &count);
    }
    rc = rc != 0 ? rc : hr_queue_reserve(batch->queue, size);
    if (rc != 0) {
        return rc;
    }
    blocks->coded = calloc(count + 1, sizeof *blocks->coded);
    if (blocks->coded == NULL) {
        return hr_fail_no_memory();
    }
    blocks->stage = DECOMPRESSED;
    return queue_decompression(blocks, batch->queue);
}

/* Sets its decoded size. It has gaps if a block before the last has left some of its room. */
static int check_blocks(const struct stream *stream, struct hr_unit_batch *batch, bool *has_gaps)
{
    const struct hr_coded *coded = stream->coded;
    uint64_t size = 0;
    uint64_t room = 0;
    for (uint32_t i = 0; i < stream->walk->count; i++) {
        struct hr_orc_block block = stream->blocks[i];
        if (is_coded(block) && coded->fault != HR_FAULT_NONE) {
            char clause[160];
            snprintf(clause, sizeof clause, "has a damaged block of %s: %s",
                     hr_codec_title(stream->unit->codec), hr_fault_clause(coded->fault));
            return fail_stream(batch, stream, clause);
        }
        *has_gaps = size != room;
        size += is_coded(block) ? coded++->decoded_size : block.room;
        room += block.room;
    }
    stream->source->size = size;
    return 0;
}

/* Adds copies of its raw blocks, and of the others if they must move. */
static int add_copies(const struct stream *stream, struct hr_array *copies)
{
    const struct hr_coded *coded = stream->coded;
    uint64_t from = stream->walk->source + HR_ORC_HEADER_SIZE;
    uint64_t to = stream->source->address;
    for (uint32_t i = 0; i < stream->walk->count; i++) {
        struct hr_orc_block block = stream->blocks[i];
        struct hr_orc_copy copy = {from, to, block.room};
        if (is_coded(block)) {
            copy = (struct hr_orc_copy){coded->destination, to, coded->decoded_size};
            coded++;
        }
        if (copy.source != to && copy.size > 0 && hr_array_append(copies, &copy, sizeof copy) < 0) {
            return -ENOMEM;
        }
        from += stored_size(block) + HR_ORC_HEADER_SIZE;
        to += copy.size;
    }
    return 0;
}

/* Makes its positions count decoded bytes. One that names no block is put past its end. */
static void resolve_positions(const struct stream *stream)
{
    const struct hr_coded *coded = stream->coded;
    size_t count = stream->unit->piece_count + !stream->unit->ends_stripe;
    uint64_t stored = 0;
    uint64_t decoded = 0;
    uint32_t next = 0;
    for (size_t i = 0; stream->source->positions != NULL && i < count; i++) {
        struct hr_orc_position *position = &stream->source->positions[i];
        while (stored < position->block && next < stream->walk->count) {
            struct hr_orc_block block = stream->blocks[next++];
            stored += stored_size(block) + HR_ORC_HEADER_SIZE;
            decoded += is_coded(block) ? coded++->decoded_size : block.room;
        }
        position->block = stored == position->block ? decoded + position->offset : UINT64_MAX;
    }
}

static int queue_copies(const struct hr_array *copies, struct hr_queue *queue)
{
    const struct hr_orc_copy *items = copies->items;
    uint32_t *parts = calloc(copies->count, sizeof *parts);
    if (parts == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0; i < copies->count; i++) {
        parts[i] = (uint32_t)hr_divide_up(items[i].size, HR_ORC_COPY_SIZE);
    }
    int rc = hr_queue_submit(queue, &copy_kernel, items, sizeof *items, copies->count, parts);
    free(parts);
    return rc;
}

static int join_blocks(const struct hr_orc_blocks *blocks, struct hr_unit_batch *batch)
{
    struct hr_array copies = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < blocks->streams.count; i++) {
        const struct stream *stream = stream_at(blocks, i);
        bool has_gaps = false;
        rc = check_blocks(stream, batch, &has_gaps);
        if (rc == 0 && has_gaps) {
            rc = hr_queue_alloc(batch->queue, stream->source->size, &stream->source->address);
        }
        rc = rc != 0 ? rc : add_copies(stream, &copies);
        resolve_positions(stream);
    }
    rc = rc != 0 || copies.count == 0 ? rc : queue_copies(&copies, batch->queue);
    free(copies.items);
    return rc;
}

int hr_orc_blocks_advance(struct hr_orc_blocks *blocks, struct hr_unit_batch *batch)
{
    switch (blocks->stage) {
    case START:
        return start(blocks, batch);
    case WALKED:
        return decompress(blocks, batch);
    default:
        return join_blocks(blocks, batch);
    }
}

void hr_orc_blocks_free(struct hr_orc_blocks *blocks)
{
    free(blocks->streams.items);
    free(blocks->walks);
    free(blocks->blocks);
    free(blocks->coded);
}
