/*
 * Snappy's bare blocks. One block of threads decodes a short stream. A long one is cut into windows
 * and pieces, with a block for each:
 *
 *   map windows -> join them -> measure their output -> place them -> decode the pieces
 *
 * If a piece turns out not to stand alone, or anything is wrong, the stream is decoded again as a
 * short one is, which also finds the fault.
 */
#include "codec/gpu/tokens.cuh"

#define LITERAL 0
#define SHORT_MATCH 1
#define LONG_MATCH 3
#define LONGEST_IN_TAG 60

/* In a stream's `fault`, until the last kernel. */
#define IN_PIECES UINT32_MAX

HR_INLINE struct hr_token read_token(struct hr_bytes in, uint32_t at)
{
    uint32_t tag = in.data[at];
    uint32_t next = hr_byte(in, at + 1);
    uint32_t after_next = hr_byte(in, at + 2);
    uint32_t operand = next | (tag % 4 == SHORT_MATCH ? tag / 32 : after_next) << 8;
    uint32_t length = tag % 4 == SHORT_MATCH ? 4 + (tag / 4 % 8) : 1 + (tag / 4);
    uint32_t size = 1U << (tag % 4) >> 1;
    if (tag % 4 == LONG_MATCH || (tag % 4 == LITERAL && length > LONGEST_IN_TAG)) {
        size = tag % 4 == LITERAL ? length - LONGEST_IN_TAG : size;
        operand = hr_number(in, at + 1, size);
        length = tag % 4 == LITERAL ? 1 + hr_least(operand, HR_MAX_CODED_SIZE) : length;
    }
    uint32_t literals = tag % 4 == LITERAL ? length : 0;
    struct hr_token token = {at + 1 + size, literals, length - literals, operand,
                             at + 1 + size + literals};
    return token;
}

HR_INLINE uint32_t token_size(uint32_t head)
{
    uint32_t short_length = 1 + (head >> 2 & 63);
    uint32_t literal = short_length <= LONGEST_IN_TAG       ? 1 + short_length
                       : short_length == LONGEST_IN_TAG + 1 ? 3 + (head >> 8 & 0xFF)
                       : short_length == LONGEST_IN_TAG + 2 ? 4 + (head >> 8 & 0xFFFF)
                                                            : HR_FAR;
    return head % 4 == LITERAL ? literal : __byte_perm(0x05030200, 0, 0x4440 | (head % 4));
}

HR_INLINE void measure_tokens(struct hr_bytes in, uint32_t at, const uint32_t *heads,
                              uint32_t *sizes)
{
    (void)in, (void)at;
    HR_UNROLL
    for (uint32_t i = 0; i < HR_SEGMENT; i++) {
        sizes[i] = token_size(heads[i]);
    }
}

HR_INLINE bool may_match(uint32_t input_left, uint32_t room_left)
{
    (void)input_left, (void)room_left;
    return true;
}

/* Checks the size that the stream starts with, gives it, and sets `*at` to the first token. */
HR_INLINE enum hr_fault read_header(const struct hr_coded *coded, uint32_t *size, uint32_t *at)
{
    struct hr_bytes in = hr_source_of(coded);
    uint64_t claimed = 0;
    uint32_t byte = 0x80;
    for (*at = 0; byte >= 0x80 && *at < 5; ++*at) {
        byte = hr_byte(in, *at);
        claimed |= (uint64_t)(byte & 0x7F) << (7 * *at);
    }
    *size =
        coded->is_bound && claimed < coded->decoded_size ? (uint32_t)claimed : coded->decoded_size;
    if (*at > in.size && in.size + *size > 0) {
        return HR_FAULT_TRUNCATED;
    }
    if (byte >= 0x80) {
        return HR_FAULT_HEADER;
    }
    return claimed == *size  ? HR_FAULT_NONE
           : claimed > *size ? HR_FAULT_TOO_LONG
                             : HR_FAULT_TOO_SHORT;
}

HR_INLINE uint32_t output_size(const struct hr_coded *coded)
{
    uint32_t size = coded->decoded_size;
    uint32_t at;
    if (coded->is_bound) {
        read_header(coded, &size, &at);
    }
    return size;
}

HR_KERNEL(hr_decode_snappy, HR_DECODE_THREADS, HR_RESIDENT_DECODERS, struct hr_stream_job, job)
{
    __shared__ struct hr_token_room room;
    struct hr_coded *coded = hr_coded_at(job.table, blockIdx.x);
    uint32_t size;
    uint32_t at;
    enum hr_fault fault = read_header(coded, &size, &at);
    if (!__syncthreads_or(coded->fault == IN_PIECES) && fault == HR_FAULT_NONE) {
        uint32_t position = 0;
        fault = hr_decode_tokens(&room, hr_source_of(coded), at,
                                 hr_whole_output(coded->destination, size), &position);
        fault = fault == HR_FAULT_NONE && position < size ? HR_FAULT_TOO_SHORT : fault;
    }
    hr_conclude_together(coded, fault, size);
}

struct long_stream {
    struct hr_coded *coded;
    struct hr_bytes in;
    struct hr_snappy_window *windows;
    uint32_t window_count;
};

HR_INLINE struct long_stream long_stream_at(const struct hr_snappy_job *job, uint32_t index)
{
    struct hr_coded *coded = hr_coded_at(job->table, job->streams[index]);
    uint32_t count = job->window_sums[index + 1] - job->window_sums[index];
    uint64_t windows = job->windows + (job->window_sums[index] * sizeof(struct hr_snappy_window));
    struct long_stream stream = {
        coded, hr_source_of(coded),
        (struct hr_snappy_window *)hr_reach(windows, count * sizeof(struct hr_snappy_window)),
        count};
    return stream;
}

HR_INLINE uint32_t window_end(struct hr_bytes in, uint32_t window)
{
    return hr_least((window + 1) * HR_TOKEN_WINDOW, in.size);
}

HR_KERNEL(hr_map_snappy, HR_DECODE_THREADS, HR_RESIDENT_DECODERS, struct hr_snappy_job, job)
{
    __shared__ struct hr_token_room room;
    uint32_t index = hr_last_at_most(job.window_sums, job.count, blockIdx.x);
    struct long_stream stream = long_stream_at(&job, index);
    uint32_t window = blockIdx.x - job.window_sums[index];
    uint32_t at = window * HR_TOKEN_WINDOW;
    uint32_t size = window_end(stream.in, window) - at;
    hr_map_window(&room, stream.in, at, size);
    stream.windows[window].exits[threadIdx.x] = (uint16_t)hr_follow_chain(&room, threadIdx.x, size);
}

/* Follows the true chain. Only one that enters a window late, after a long literal, is parsed. */
HR_KERNEL(hr_join_snappy, HR_DECODE_THREADS, 1, struct hr_snappy_job, job)
{
    __shared__ struct hr_token_room room;
    struct long_stream stream = long_stream_at(&job, blockIdx.x);
    uint32_t size;
    uint32_t at;
    bool is_sound = read_header(stream.coded, &size, &at) == HR_FAULT_NONE;
    for (uint32_t window = 0; window < stream.window_count; window++) {
        if (threadIdx.x == 0) {
            stream.windows[window].start = at;
        }
        uint32_t end = window_end(stream.in, window);
        uint32_t entry = at % HR_TOKEN_WINDOW;
        if (at < end) {
            uint32_t exit =
                entry < HR_SNAPPY_ENTRIES ? stream.windows[window].exits[entry] : HR_FAR;
            at = exit != HR_FAR ? at - entry + exit : at;
        }
        for (uint32_t parses = 0; at < end; parses++) {
            at = parses < HR_MOST_PARSES ? hr_parse_window(&room, stream.in, at, end).end
                                         : UINT32_MAX;
        }
    }
    if (threadIdx.x == 0 && is_sound && at == stream.in.size) {
        stream.coded->fault = IN_PIECES;
    }
}

HR_KERNEL(hr_measure_snappy, HR_DECODE_THREADS, HR_RESIDENT_DECODERS, struct hr_snappy_job, job)
{
    __shared__ struct hr_token_room room;
    uint32_t index = hr_last_at_most(job.window_sums, job.count, blockIdx.x);
    struct long_stream stream = long_stream_at(&job, index);
    uint32_t window = blockIdx.x - job.window_sums[index];
    uint32_t end = window_end(stream.in, window);
    uint64_t decoded_size = 0;
    for (uint32_t at = stream.windows[window].start; at < end;) {
        struct hr_window parsed = hr_parse_window(&room, stream.in, at, end);
        decoded_size += parsed.decoded_size;
        at = parsed.end;
    }
    if (threadIdx.x == 0) {
        stream.windows[window].position =
            decoded_size < UINT32_MAX ? (uint32_t)decoded_size : UINT32_MAX;
    }
}

HR_KERNEL(hr_place_snappy, HR_DECODE_THREADS, 1, struct hr_snappy_job, job)
{
    struct long_stream stream = long_stream_at(&job, blockIdx.x);
    uint64_t position = 0;
    for (uint32_t first = 0; first < stream.window_count; first += HR_DECODE_THREADS) {
        uint32_t window = first + threadIdx.x;
        bool exists = window < stream.window_count;
        uint64_t total;
        uint64_t before =
            hr_block_sum(exists ? stream.windows[window].position : 0, HR_DECODE_THREADS, &total);
        if (exists) {
            stream.windows[window].position = (uint32_t)(position + before);
        }
        position += total;
    }
    if (threadIdx.x == 0 && position != output_size(stream.coded)) {
        stream.coded->fault = HR_FAULT_NONE;
    }
}

HR_KERNEL(hr_decode_snappy_pieces, HR_DECODE_THREADS, HR_RESIDENT_DECODERS, struct hr_snappy_job,
          job)
{
    __shared__ struct hr_token_room room;
    uint32_t index = hr_last_at_most(job.piece_sums, job.count, blockIdx.x);
    struct long_stream stream = long_stream_at(&job, index);
    volatile uint32_t *fault = &stream.coded->fault;
    if (__syncthreads_or(*fault != IN_PIECES)) {
        return;
    }
    struct hr_output_part out =
        hr_whole_output(stream.coded->destination, output_size(stream.coded));
    out.low = (blockIdx.x - job.piece_sums[index]) * HR_SNAPPY_PIECE;
    out.high = hr_least(out.low + HR_SNAPPY_PIECE, out.size);
    if (out.low >= out.size) {
        return;
    }
    const struct hr_snappy_window *window = stream.windows;
    for (uint32_t count = stream.window_count; count > 1; count -= count / 2) {
        window += window[count / 2].position <= out.low ? count / 2 : 0;
    }
    uint32_t position = window->position;
    if (hr_decode_tokens(&room, stream.in, window->start, out, &position) != HR_FAULT_NONE) {
        *fault = HR_FAULT_NONE;
    }
}
