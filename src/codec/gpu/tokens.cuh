/*
 * Parses a stream of byte-aligned tokens, as Snappy and LZ4 have, with a block of threads.
 *
 * Nothing marks where a token starts, and a guess may never rejoin the true chain, as in columns of
 * numbers. So every byte of a window is taken for a start. The window has 16 regions of 16
 * segments, and each byte learns where its chain leaves its segment and its region. A thread then
 * reaches its own segment in at most 30 hops.
 */
#ifndef HR_CODEC_GPU_TOKENS_CUH
#define HR_CODEC_GPU_TOKENS_CUH

#include "codec/gpu/runs.cuh"

#define HR_SEGMENT 16
#define HR_REGION (16 * HR_SEGMENT)

/* In place of a chain's next start, if that is far off or would take long to find. */
#define HR_FAR 0xFFFFU

/* A window that starts with a token this long holds nothing else, and needs no map. */
#define HR_LONG_TOKEN 1024

/* Such tokens end a window early. A stream that does so more often would take far too long. */
#define HR_MOST_PARSES 8

/* Literals, and then a match. Either may be empty. */
struct hr_token {
    uint32_t literal_start;
    uint32_t literal_length;
    uint32_t match_length; /* at most twice HR_MAX_CODED_SIZE, like the literals */
    uint32_t distance;
    uint32_t end; /* past the end of the stream if it is truncated */
};

/* The codec defines these three. Only a token that is read must start within the stream. */
HR_INLINE struct hr_token read_token(struct hr_bytes in, uint32_t at);
/* The sizes, or HR_FAR, of tokens at each byte of a segment, given the first four bytes of each. */
HR_INLINE void measure_tokens(struct hr_bytes in, uint32_t at, const uint32_t *heads,
                              uint32_t *sizes);
/* Whether a match may have so much input after its token, and so much room from its start on. */
HR_INLINE bool may_match(uint32_t input_left, uint32_t room_left);

/* For shared memory. */
struct hr_token_room {
    union {
        struct {
            uint16_t segment_exits[HR_TOKEN_WINDOW / HR_SEGMENT * (HR_SEGMENT + 2)];
            uint16_t region_exits[HR_TOKEN_WINDOW];
        } map;
        struct {
            struct hr_run runs[(HR_TOKEN_WINDOW / 2) + 2];
            struct hr_copy_room room;
        } copy;
    };
    uint32_t end;
};

/* Segments are padded so that a warp's threads use different banks. */
HR_INLINE uint16_t *hr_segment_exit(struct hr_token_room *room, uint32_t byte)
{
    return &room->map.segment_exits[byte + (2 * (byte / HR_SEGMENT))];
}

/* The sizes of the tokens that would start at each byte of the segment at `at`. */
HR_INLINE void hr_measure_segment(struct hr_bytes in, uint32_t at, uint32_t sizes[HR_SEGMENT])
{
    uint32_t skipped = hr_misalignment(in, at);
    uint32_t words[(HR_SEGMENT / 4) + 2];
    HR_UNROLL
    for (uint32_t i = 0; i < (HR_SEGMENT / 4) + 2; i++) {
        words[i] = hr_word(in, at - skipped + (4 * i));
    }
    HR_UNROLL
    for (uint32_t i = 0; i <= HR_SEGMENT / 4; i++) {
        words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skipped);
    }
    uint32_t heads[HR_SEGMENT];
    HR_UNROLL
    for (uint32_t i = 0; i < HR_SEGMENT; i++) {
        heads[i] = __funnelshift_r(words[i / 4], words[(i / 4) + 1], 8 * i);
    }
    measure_tokens(in, at, heads, sizes);
}

/* Fills the map for the `size` bytes at `at`. It ends with a barrier. */
HR_INLINE void hr_map_window(struct hr_token_room *room, struct hr_bytes in, uint32_t at,
                             uint32_t size)
{
    uint32_t first = threadIdx.x * HR_SEGMENT;
    uint32_t own = hr_least(size - hr_least(first, size), HR_SEGMENT);
    uint16_t *exits = hr_segment_exit(room, first);
    if (own > 0) {
        uint32_t sizes[HR_SEGMENT];
        hr_measure_segment(in, at + first, sizes);
        HR_UNROLL
        for (int i = HR_SEGMENT - 1; i >= 0; i--) {
            uint32_t next = i + sizes[i];
            exits[i] = next < own ? exits[next] : (uint16_t)hr_least(first + next, HR_FAR);
        }
    }
    __syncwarp();
    uint32_t region = threadIdx.x / HR_SEGMENT * HR_REGION;
    HR_UNROLL
    for (int segment = (HR_REGION / HR_SEGMENT) - 1; segment >= 0; segment--) {
        uint32_t byte = region + (segment * HR_SEGMENT) + (threadIdx.x % HR_SEGMENT);
        uint16_t next = byte < size ? *hr_segment_exit(room, byte) : HR_FAR;
        room->map.region_exits[byte] =
            next < hr_least(region + HR_REGION, size) ? room->map.region_exits[next] : next;
        __syncwarp();
    }
    __syncthreads();
}

/* The first start from `target` on, in the chain from `byte`. The map must reach `target`. */
HR_INLINE uint32_t hr_follow_chain(struct hr_token_room *room, uint32_t byte, uint32_t target)
{
    while (byte < target - (target % HR_REGION)) {
        byte = room->map.region_exits[byte];
    }
    while (byte < target) {
        byte = *hr_segment_exit(room, byte);
    }
    return byte;
}

/* The tokens that start in a window. */
struct hr_window {
    uint32_t end; /* of the last one */
    uint32_t run_count;
    uint64_t decoded_size;

    /* Those that start from `own_start` up to `own_end` are this thread's. */
    uint32_t own_start;
    uint32_t own_end;
    uint32_t runs_before;
    uint32_t decoded_before;
};

/* A token starts at `at`. It takes those that start before `limit`, or as many as it can. */
HR_INLINE struct hr_window hr_parse_window(struct hr_token_room *room, struct hr_bytes in,
                                           uint32_t at, uint32_t limit)
{
    uint32_t size = hr_least(limit - at, HR_TOKEN_WINDOW);
    uint32_t entry = 0;
    uint32_t end = threadIdx.x == 0 ? 1 : 0;
    bool is_last = threadIdx.x == 0;
    if (read_token(in, at).end - at < HR_LONG_TOKEN) {
        hr_map_window(room, in, at, size);
        entry = hr_follow_chain(room, 0, hr_least(threadIdx.x * HR_SEGMENT, size));
        end = hr_least((threadIdx.x + 1) * HR_SEGMENT, size);
        is_last = entry < end && *hr_segment_exit(room, entry) >= size;
    }
    struct hr_window window = {0, 0, 0, at + entry, at + end, 0, 0};
    const int run_shift = 48;
    uint64_t sums = 0;
    uint32_t next = window.own_start;
    while (next < window.own_end) {
        struct hr_token token = read_token(in, next);
        uint64_t runs = (token.literal_length > 0) + (token.match_length > 0);
        sums += (runs << run_shift) + token.literal_length + token.match_length;
        next = token.end;
    }
    if (is_last) {
        room->end = next;
    }
    uint64_t totals;
    sums = hr_block_sum(sums, HR_DECODE_THREADS, &totals);
    window.end = room->end;
    window.run_count = (uint32_t)(totals >> run_shift);
    window.decoded_size = totals & ((1ULL << run_shift) - 1);
    window.runs_before = (uint32_t)(sums >> run_shift);
    window.decoded_before = (uint32_t)sums;
    __syncthreads();
    return window;
}

/* A stream's output, of which one block writes the part from `low` up to `high`. */
struct hr_output_part {
    uint8_t *bytes;
    uint32_t size;
    uint32_t low;
    uint32_t high;
};

/* Lists this thread's runs. False if a match that touches the part starts outside it. */
HR_INLINE bool hr_list_runs(struct hr_run *runs, struct hr_bytes in, struct hr_window window,
                            struct hr_output_part out, uint32_t position)
{
    bool is_sound = true;
    runs += window.runs_before;
    position += window.decoded_before;
    for (uint32_t at = window.own_start; at < window.own_end;) {
        struct hr_token token = read_token(in, at);
        if (token.literal_length > 0) {
            *runs++ = hr_literal_run(position, token.literal_start);
            position += token.literal_length;
        }
        if (token.match_length > 0) {
            *runs++ = hr_match_run(position, token.distance);
            bool is_outside = position >= out.high || position + token.match_length <= out.low;
            is_sound &= is_outside || token.distance - 1 < hr_most(position, out.low) - out.low;
            is_sound &= may_match(in.size - token.end, out.size - position);
            position += token.match_length;
        }
        at = token.end;
    }
    return is_sound;
}

/*
 * Decodes from the token at `at`, whose output starts at `*reached`, which is not past `low`. It
 * moves that on to the end of the last token, which falls short of `high` if the stream does.
 */
HR_INLINE enum hr_fault hr_decode_tokens(struct hr_token_room *room, struct hr_bytes in,
                                         uint32_t at, struct hr_output_part out, uint32_t *reached)
{
    uint32_t position = *reached;
    for (uint32_t windows = 0; at < in.size && (position < out.high || out.high == out.size);
         windows++) {
        if (windows > HR_MOST_PARSES + ((at + position) / (HR_TOKEN_WINDOW / HR_MOST_PARSES))) {
            return HR_FAULT_DECLINED;
        }
        struct hr_window window = hr_parse_window(room, in, at, in.size);
        if (window.end > in.size) {
            return HR_FAULT_TRUNCATED;
        }
        if (window.decoded_size > out.size - position) {
            return HR_FAULT_TOO_LONG;
        }
        if (__syncthreads_or(!hr_list_runs(room->copy.runs, in, window, out, position))) {
            return HR_FAULT_DISTANCE;
        }
        uint32_t end = position + (uint32_t)window.decoded_size;
        struct hr_runs runs = {room->copy.runs, window.run_count, in.data};
        hr_copy_runs(runs, &room->copy.room, out.bytes, hr_most(position, out.low),
                     hr_least(end, out.high));
        at = window.end;
        position = end;
    }
    *reached = position;
    return HR_FAULT_NONE;
}

HR_INLINE struct hr_output_part hr_whole_output(uint64_t address, uint32_t size)
{
    struct hr_output_part out = {(uint8_t *)hr_reach(address, size), size, 0, size};
    return out;
}

#endif
