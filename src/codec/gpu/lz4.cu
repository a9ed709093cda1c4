/* LZ4's blocks, bare or in Hadoop's frames. A block of threads decodes each stream. */
#include "codec/gpu/tokens.cuh"
#include "codec/hadoop.h"

#define MIN_MATCH 4
#define GOES_ON 15

/* The format keeps matches this far from the end. */
#define LAST_LITERALS 5
#define LAST_MATCH_START 12

/* A run of 255s could otherwise make each of its bytes read all the rest. */
#define QUICK_LENGTH (32 * 255)

/* A stream of many tiny frames would take long, and is left to the host. */
#define FEW_BLOCKS 8
#define SMALL_BLOCK 1024

/* Adds the bytes that extend a length, but stops once that is over `limit`. */
HR_INLINE uint32_t read_length(struct hr_bytes in, uint32_t *at, uint32_t length, uint32_t limit)
{
    if (length == GOES_ON) {
        uint32_t byte;
        HR_NO_UNROLL
        do {
            byte = hr_byte(in, (*at)++);
            length += byte;
        } while (byte == 255 && length <= limit);
    }
    return length;
}

HR_INLINE struct hr_token read_token(struct hr_bytes in, uint32_t at)
{
    uint32_t lengths = in.data[at++];
    struct hr_token token = {0, 0, 0, 0, 0};
    token.literal_length = read_length(in, &at, lengths >> 4, HR_MAX_CODED_SIZE);
    token.literal_start = at;
    at += token.literal_length;
    if (at < in.size) {
        token.distance = hr_number(in, at, 2);
        at += 2;
        token.match_length = MIN_MATCH + read_length(in, &at, lengths & 15, HR_MAX_CODED_SIZE);
    }
    token.end = at;
    return token;
}

/* 0 if a length takes more than one extra byte. With no branch, a segment's loads overlap. */
HR_INLINE uint32_t quick_size(struct hr_bytes in, uint32_t at, uint32_t head)
{
    uint32_t literals = head >> 4 & 15;
    uint32_t more_literals = literals == GOES_ON ? head >> 8 & 0xFF : 0;
    uint32_t size = 3 + literals + (literals == GOES_ON) + more_literals;
    bool match_goes_on = (head & 15) == GOES_ON;
    uint32_t more_match = match_goes_on ? hr_byte(in, at + size) : 0;
    return hr_most(more_literals, more_match) < 255 ? size + match_goes_on : 0;
}

HR_OUTLINE uint32_t slow_size(struct hr_bytes in, uint32_t start)
{
    uint32_t lengths = hr_byte(in, start);
    uint32_t at = start + 1;
    uint32_t literal_length = read_length(in, &at, lengths >> 4, QUICK_LENGTH);
    at += literal_length + 2;
    uint32_t match_length = read_length(in, &at, lengths & 15, QUICK_LENGTH);
    return hr_most(literal_length, match_length) > QUICK_LENGTH ? HR_FAR : at - start;
}

HR_INLINE void measure_tokens(struct hr_bytes in, uint32_t at, const uint32_t *heads,
                              uint32_t *sizes)
{
    bool is_done = true;
    HR_UNROLL
    for (uint32_t i = 0; i < HR_SEGMENT; i++) {
        sizes[i] = quick_size(in, at + i, heads[i]);
        is_done &= sizes[i] != 0;
    }
    if (!is_done) {
        HR_UNROLL
        for (uint32_t i = 0; i < HR_SEGMENT; i++) {
            sizes[i] = sizes[i] != 0 ? sizes[i] : slow_size(in, at + i);
        }
    }
}

/* The last literals are looked for in the input, since the output's size may be only a bound. */
HR_INLINE bool may_match(uint32_t input_left, uint32_t room_left)
{
    return input_left > LAST_LITERALS && room_left >= LAST_MATCH_START;
}

/* It writes from `*position` on, and moves that past the block's bytes. */
HR_INLINE enum hr_fault decode_block(struct hr_token_room *room, struct hr_bytes in,
                                     const struct hr_coded *coded, uint32_t *position)
{
    struct hr_output_part out =
        hr_whole_output(coded->destination + *position, coded->decoded_size - *position);
    uint32_t size = 0;
    enum hr_fault fault = hr_decode_tokens(room, in, 0, out, &size);
    *position += size;
    return fault;
}

HR_KERNEL(hr_decode_lz4, HR_DECODE_THREADS, HR_RESIDENT_DECODERS, struct hr_stream_job, job)
{
    __shared__ struct hr_token_room room;
    struct hr_coded *coded = hr_coded_at(job.table, blockIdx.x);
    uint32_t position = 0;
    enum hr_fault fault = decode_block(&room, hr_source_of(coded), coded, &position);
    hr_conclude_together(coded, fault, position);
}

HR_KERNEL(hr_decode_hadoop_lz4, HR_DECODE_THREADS, HR_RESIDENT_DECODERS, struct hr_stream_job, job)
{
    __shared__ struct hr_token_room room;
    struct hr_coded *coded = hr_coded_at(job.table, blockIdx.x);
    struct hr_bytes in = hr_source_of(coded);
    struct hr_hadoop_walk walk = {in.data, in.size, 0, 0, 0, 0, HR_FAULT_NONE};
    for (uint32_t blocks = 0; hr_next_hadoop_block(&walk); blocks++) {
        struct hr_bytes block = {in.data + walk.at - walk.block_size, walk.block_size};
        walk.fault = blocks > FEW_BLOCKS + (walk.position / SMALL_BLOCK)
                         ? HR_FAULT_DECLINED
                         : decode_block(&room, block, coded, &walk.position);
    }
    if (hr_may_be_bare_lz4(&walk)) {
        walk.position = 0;
        walk.fault = decode_block(&room, in, coded, &walk.position);
    }
    hr_conclude_together(coded, walk.fault, walk.position);
}
