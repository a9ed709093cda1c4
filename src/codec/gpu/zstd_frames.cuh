/* Walks a Zstd stream's headers (RFC 8878), and makes a record of each block. For one thread. */
#ifndef HR_CODEC_GPU_ZSTD_FRAMES_CUH
#define HR_CODEC_GPU_ZSTD_FRAMES_CUH

#include "codec/gpu/bytes.cuh"
#include "codec/gpu/kernels.h"

#define FRAME_MAGIC 0xFD2FB528U
#define SKIPPABLE_MAGIC 0x184D2A50U
#define NO_BLOCK UINT32_MAX
#define NO_SIZE UINT32_MAX
#define MIN_MATCH 3

/* Of a block, of its literals and of its FSE tables alike. For a table, the first is predefined. */
enum mode {
    RAW,
    REPEATED_BYTE,
    COMPRESSED,
    AS_BEFORE
};

/* In the order of their descriptions. */
enum table {
    LITERAL_LENGTHS,
    OFFSETS,
    MATCH_LENGTHS,
    TABLE_COUNT
};

/* A block's flags. */
#define ENDS_FRAME 1
#define HAS_CHECKSUM 2

HR_INLINE struct hr_zstd_totals *totals_of(const struct hr_zstd_job *job)
{
    return (struct hr_zstd_totals *)hr_reach(job->totals, sizeof(struct hr_zstd_totals));
}

HR_INLINE uint32_t *first_block_of(const struct hr_zstd_job *job, uint32_t stream)
{
    return (uint32_t *)hr_reach(job->first_blocks + (stream * sizeof(uint32_t)), sizeof(uint32_t));
}

HR_INLINE struct hr_zstd_block *block_at(const struct hr_zstd_job *job, uint32_t index)
{
    return (struct hr_zstd_block *)hr_reach(job->blocks + (index * sizeof(struct hr_zstd_block)),
                                            sizeof(struct hr_zstd_block));
}

HR_INLINE uint32_t *sequences_of(const struct hr_zstd_job *job, const struct hr_zstd_block *block)
{
    return (uint32_t *)hr_reach(job->pool + (4ULL * block->pool_start),
                                4ULL * block->sequence_count);
}

/* Only for literals that are not raw. */
HR_INLINE uint8_t *literals_of(const struct hr_zstd_job *job, const struct hr_zstd_block *block)
{
    return (uint8_t *)hr_reach(job->pool + (4ULL * (block->pool_start + block->sequence_count)),
                               block->literal_count);
}

HR_INLINE enum mode table_mode(uint32_t modes, uint32_t table)
{
    return (enum mode)(modes >> (6 - (2 * table)) & 3);
}

struct walker {
    struct hr_bytes in;
    uint32_t at;
    uint32_t blocks_left;
    uint32_t bytes_left; /* of the output, after the least that the blocks so far give */
    uint32_t pool_words;
    uint32_t *link;             /* to the next block; NULL in a survey, which records none */
    struct hr_zstd_block block; /* what it inherits stays from one to the next */
};

HR_INLINE enum hr_fault read_literals_header(struct hr_bytes in, uint32_t at,
                                             struct hr_zstd_block *block)
{
    uint32_t header = hr_number(in, at, 4);
    uint32_t format = header >> 2 & 3;
    uint32_t size;
    block->literal_type = header & 3;
    if (block->literal_type < COMPRESSED) {
        uint32_t header_size = format % 2 == 0 ? 1 : 2 + (format / 2);
        block->literal_count = hr_low_bits(header, 8 * header_size) >> (format % 2 == 0 ? 3 : 4);
        block->literals_at = at + header_size;
        size = block->literal_type == RAW ? block->literal_count : 1;
    } else {
        uint32_t header_size = 2 + hr_most(format, 1);
        uint32_t bits = (4 * header_size) - 2;
        uint64_t sizes = (header | (uint64_t)hr_byte(in, at + 4) << 32) >> 4;
        block->literal_count = hr_low_bits((uint32_t)sizes, bits);
        block->literal_streams = format == 0 ? 1 : 4;
        block->literals_at = at + header_size;
        block->tree_at = block->literal_type == COMPRESSED ? block->literals_at : block->tree_at;
        size = hr_low_bits((uint32_t)(sizes >> bits), bits);
    }
    block->literals_end = block->literals_at + size;
    if (block->literals_end >= block->end || block->literal_count > HR_ZSTD_MAX_BLOCK) {
        return HR_FAULT_DATA;
    }
    return block->literal_type == AS_BEFORE && block->tree_at == 0 ? HR_FAULT_TABLE : HR_FAULT_NONE;
}

HR_INLINE enum hr_fault read_sequences_header(struct hr_bytes in, struct hr_zstd_block *block)
{
    uint32_t at = block->literals_end;
    uint32_t count = hr_byte(in, at++);
    if (count == 255) {
        count = 0x7F00 + hr_number(in, at, 2);
        at += 2;
    } else if (count >= 128) {
        count = (count - 128) << 8 | hr_byte(in, at++);
    }
    block->sequence_count = count;
    if (count == 0) {
        return at == block->end ? HR_FAULT_NONE : HR_FAULT_DATA;
    }
    uint32_t modes = hr_byte(in, at);
    if (at + 1 >= block->end || modes % 4 != 0) {
        return HR_FAULT_DATA;
    }
    block->modes_at[TABLE_COUNT] = at;
    HR_UNROLL
    for (uint32_t table = 0; table < TABLE_COUNT; table++) {
        block->modes_at[table] =
            table_mode(modes, table) == AS_BEFORE ? block->modes_at[table] : at;
        if (block->modes_at[table] == 0) {
            return HR_FAULT_TABLE;
        }
    }
    return HR_FAULT_NONE;
}

HR_INLINE enum hr_fault read_block(struct walker *walker)
{
    struct hr_zstd_block *block = &walker->block;
    uint32_t header = hr_number(walker->in, walker->at, 3);
    uint32_t start = walker->at + 3;
    uint32_t size = header >> 3;
    block->flags |= header % 2 == 1 ? ENDS_FRAME : 0;
    block->type = header >> 1 & 3;
    block->end = start + (block->type == REPEATED_BYTE ? 1 : size);
    walker->at = block->end + (block->flags == (ENDS_FRAME | HAS_CHECKSUM) ? 4 : 0);
    if (walker->at > walker->in.size) {
        return HR_FAULT_TRUNCATED;
    }
    if (block->type == AS_BEFORE || size > HR_ZSTD_MAX_BLOCK) {
        return HR_FAULT_DATA;
    }
    if (block->type == COMPRESSED) {
        enum hr_fault fault = read_literals_header(walker->in, start, block);
        return fault != HR_FAULT_NONE ? fault : read_sequences_header(walker->in, block);
    }
    block->literal_type = block->type;
    block->literal_count = size;
    block->literals_at = start;
    block->sequence_count = 0;
    return HR_FAULT_NONE;
}

/* The two limits keep a stream within its own share of the scratch memory. */
HR_INLINE enum hr_fault record_block(const struct hr_zstd_job *job, struct walker *walker)
{
    struct hr_zstd_block *block = &walker->block;
    uint32_t least = block->literal_count + (MIN_MATCH * block->sequence_count);
    if (least > walker->bytes_left || walker->blocks_left == 0) {
        return least > walker->bytes_left ? HR_FAULT_TOO_LONG : HR_FAULT_DECLINED;
    }
    walker->bytes_left -= least;
    walker->blocks_left--;
    uint32_t literal_words = block->literal_type != RAW ? (block->literal_count + 3) / 4 : 0;
    walker->pool_words += block->sequence_count + literal_words;
    if (walker->link == (uint32_t *)0) {
        return HR_FAULT_NONE;
    }
    block->pool_start =
        atomicAdd(&totals_of(job)->pool_words, block->sequence_count + literal_words);
    uint32_t index = atomicAdd(&totals_of(job)->blocks, 1U);
    *block_at(job, index) = *block;
    *walker->link = index;
    walker->link = &block_at(job, index)->next;
    return HR_FAULT_NONE;
}

HR_INLINE enum hr_fault read_frame_header(struct walker *walker)
{
    struct hr_bytes in = walker->in;
    uint32_t descriptor = hr_byte(in, walker->at + 4);
    bool has_window = (descriptor & 0x20) == 0;
    uint32_t window_log = has_window ? 10 + (hr_byte(in, walker->at + 5) >> 3) : 0;
    uint32_t at = walker->at + 5 + has_window;
    uint32_t id_size = 1U << (descriptor & 3) >> 1;
    uint32_t dictionary = hr_number(in, at, id_size);
    at += id_size;
    uint32_t size_size = descriptor < 0x40 ? !has_window : 1U << (descriptor >> 6);
    uint64_t size = hr_number(in, at, size_size) + (size_size == 2 ? 256 : 0) +
                    (size_size == 8 ? (uint64_t)hr_number(in, at + 4, 4) << 32 : 0);
    walker->at = at + size_size;

    struct hr_zstd_block *block = &walker->block;
    block->flags = (descriptor & 4) != 0 ? HAS_CHECKSUM : 0;
    block->frame_size = size_size > 0 ? (uint32_t)size : NO_SIZE;
    block->tree_at = block->modes_at[0] = block->modes_at[1] = block->modes_at[2] = 0;
    if (walker->at > in.size) {
        return HR_FAULT_TRUNCATED;
    }
    if ((descriptor & 8) != 0 || window_log > 31) {
        return HR_FAULT_HEADER;
    }
    return dictionary != 0             ? HR_FAULT_DICTIONARY
           : size > walker->bytes_left ? HR_FAULT_TOO_LONG
                                       : HR_FAULT_NONE;
}

HR_INLINE enum hr_fault skip_frame(struct walker *walker)
{
    walker->at += 8 + hr_least(hr_number(walker->in, walker->at + 4, 4), HR_MAX_CODED_SIZE);
    if (walker->at > walker->in.size || walker->blocks_left == 0) {
        return walker->at > walker->in.size ? HR_FAULT_TRUNCATED : HR_FAULT_DECLINED;
    }
    walker->blocks_left--;
    return HR_FAULT_NONE;
}

HR_INLINE enum hr_fault walk_frame(const struct hr_zstd_job *job, struct walker *walker)
{
    uint32_t magic = hr_number(walker->in, walker->at, 4);
    if (magic / 16 == SKIPPABLE_MAGIC / 16) {
        return skip_frame(walker);
    }
    if (magic != FRAME_MAGIC) {
        return walker->at > 0 ? HR_FAULT_TRAILING : HR_FAULT_HEADER;
    }
    enum hr_fault fault = read_frame_header(walker);
    while (fault == HR_FAULT_NONE && (walker->block.flags & ENDS_FRAME) == 0) {
        fault = read_block(walker);
        fault = fault != HR_FAULT_NONE ? fault : record_block(job, walker);
    }
    return fault;
}

HR_INLINE struct walker start_walk(const struct hr_coded *coded, uint32_t stream, uint32_t *link)
{
    struct walker walker = {hr_source_of(coded),
                            0,
                            HR_ZSTD_BLOCK_LIMIT(coded->decoded_size),
                            coded->decoded_size,
                            0,
                            link,
                            {0}};
    walker.block.stream = stream;
    walker.block.next = NO_BLOCK;
    return walker;
}

HR_INLINE enum hr_fault walk_frames(const struct hr_zstd_job *job, struct walker *walker)
{
    enum hr_fault fault = HR_FAULT_NONE;
    while (fault == HR_FAULT_NONE && walker->at < walker->in.size) {
        fault = walk_frame(job, walker);
    }
    return fault;
}

#endif
