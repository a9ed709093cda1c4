/*
 * Zstandard. Matches cross blocks, but the entropy codes of all blocks can be decoded at once:
 *
 *   plan each stream -> each block's literals, and its chain of states -> write each stream
 *
 * One block of threads would be slow to write a long stream. So before that last step, which then
 * only checks its frames:
 *
 *   measure each block -> place them -> for each slice: write the cells -> settle them
 */
#include "codec/gpu/xxh64.cuh"
#include "codec/gpu/zstd_literals.cuh"
#include "codec/gpu/zstd_sequences.cuh"

HR_INLINE bool has_slices(const struct hr_coded *coded)
{
    return coded->decoded_size > HR_ZSTD_SLICE;
}

HR_KERNEL(hr_reset_zstd, HR_ZSTD_PLAN_THREADS, 1, struct hr_zstd_job, job)
{
    if (threadIdx.x == 0) {
        totals_of(&job)->blocks = totals_of(&job)->pool_words = 0;
    }
}

HR_KERNEL(hr_plan_zstd, HR_ZSTD_PLAN_THREADS, 1, struct hr_zstd_job, job)
{
    uint32_t stream = (blockIdx.x * HR_ZSTD_PLAN_THREADS) + threadIdx.x;
    if (stream >= job.count) {
        return;
    }
    struct hr_coded *coded = hr_coded_at(job.table, stream);
    struct walker walker = start_walk(coded, stream, first_block_of(&job, stream));
    if (has_slices(coded)) {
        walker.block.cells_start = atomicAdd(&totals_of(&job)->pool_words, HR_ZSTD_SLICE_CELLS);
    }
    *walker.link = NO_BLOCK;
    coded->fault = walk_frames(&job, &walker);
}

/* The plan will take the same steps, up to any fault, and so need just what this counts. */
HR_KERNEL(hr_survey_zstd, HR_ZSTD_PLAN_THREADS, 1, struct hr_zstd_job, job)
{
    uint32_t stream = (blockIdx.x * HR_ZSTD_PLAN_THREADS) + threadIdx.x;
    if (stream >= job.count) {
        return;
    }
    struct hr_coded *coded = hr_coded_at(job.table, stream);
    struct walker walker = start_walk(coded, stream, (uint32_t *)0);
    walk_frames(&job, &walker);
    uint32_t blocks = HR_ZSTD_BLOCK_LIMIT(coded->decoded_size) - walker.blocks_left;
    coded->block_count = (uint16_t)(blocks >> 16 == 0 ? blocks : 0);
    coded->pool_words = walker.pool_words;
}

/* Of several faults in a stream, the same one stays whatever the order. */
HR_INLINE void note_fault(struct hr_coded *coded, enum hr_fault fault)
{
    if (fault != HR_FAULT_NONE) {
        atomicMax(&coded->fault, (uint32_t)fault);
    }
}

HR_KERNEL(hr_decode_zstd_literals, HR_ZSTD_LITERAL_THREADS, 12, struct hr_zstd_job, job)
{
    __shared__ struct literal_room room;
    for (uint32_t index = blockIdx.x; index < totals_of(&job)->blocks; index += gridDim.x) {
        const struct hr_zstd_block *block = block_at(&job, index);
        struct hr_coded *coded = hr_coded_at(job.table, block->stream);
        struct hr_bytes in = hr_source_of(coded);
        if (block->literal_type == REPEATED_BYTE) {
            uint32_t *words = (uint32_t *)(void *)literals_of(&job, block);
            uint32_t word = in.data[block->literals_at] * 0x01010101U;
            for (uint32_t i = threadIdx.x; 4 * i < block->literal_count;
                 i += HR_ZSTD_LITERAL_THREADS) {
                words[i] = word;
            }
        } else if (block->literal_type != RAW) {
            note_fault(coded, decode_literals(&room, in, block, literals_of(&job, block)));
            __syncthreads();
        }
    }
}

HR_KERNEL(hr_follow_zstd_states, HR_ZSTD_CHAIN_THREADS, 1, struct hr_zstd_job, job)
{
    __shared__ struct chain_room rooms[HR_ZSTD_CHAINS];
    uint32_t count = totals_of(&job)->blocks;
    uint32_t own = threadIdx.x / CHAIN_LANES;
    for (uint32_t first = blockIdx.x * HR_ZSTD_CHAINS; first < count;
         first += gridDim.x * HR_ZSTD_CHAINS) {
        struct hr_zstd_block *block = block_at(&job, hr_least(first + own, count - 1));
        struct hr_coded *coded = hr_coded_at(job.table, block->stream);
        bool has_work = first + own < count && block->sequence_count > 0;
        note_fault(coded,
                   follow_chain(&rooms[own], &job, hr_source_of(coded), has_work ? block : NULL));
        __syncwarp();
    }
}

HR_INLINE enum hr_fault execute_block(struct sequence_room *room, struct executor *state,
                                      enum product product, const struct hr_zstd_job *job,
                                      const struct hr_zstd_block *block)
{
    state->literals =
        block->literal_type == RAW ? state->in.data + block->literals_at : literals_of(job, block);
    state->literal_count = block->literal_count;
    state->bits = block->sequence_bits;
    uint32_t start = state->position;
    for (uint32_t first = 0; first < block->sequence_count; first += BATCH_SEQUENCES) {
        enum hr_fault fault = execute_batch(
            room, state, product, block->sequences_at, sequences_of(job, block) + first,
            hr_least(block->sequence_count - first, BATCH_SEQUENCES));
        if (fault != HR_FAULT_NONE) {
            return fault;
        }
    }
    uint32_t end = state->position + state->literal_count;
    if (end > state->decoded_size || end - start > HR_ZSTD_MAX_BLOCK) {
        return end > state->decoded_size ? HR_FAULT_TOO_LONG : HR_FAULT_DATA;
    }
    if (product == BYTES) {
        hr_copy_apart(state->slice.out + state->position, state->literals, state->literal_count);
    } else if (product == CELLS) {
        write_literal_cells(state->literals, state->slice, state->position, state->literal_count);
    }
    state->position = end;
    return HR_FAULT_NONE;
}

HR_INLINE void list_all_lengths(struct sequence_room *room)
{
    list_lengths(room->literal_lengths, &alphabets[LITERAL_LENGTHS], 0);
    list_lengths(room->match_lengths, &alphabets[MATCH_LENGTHS], MIN_MATCH);
}

/* Another block of threads may be noting a fault, so all of these must go by one look. */
HR_INLINE bool is_sound(const volatile struct hr_coded *coded)
{
    return !__syncthreads_or(coded->fault != HR_FAULT_NONE);
}

HR_INLINE void start_frame(struct executor *state)
{
    struct recent first = {{1, 4, 8}};
    state->recent = first;
    state->frame_start = state->position;
}

HR_INLINE struct executor start_stream(const struct hr_coded *coded)
{
    uint8_t *out = (uint8_t *)hr_reach(coded->destination, coded->decoded_size);
    struct executor state = {
        hr_source_of(coded), {out, NULL, 0, 0}, coded->decoded_size, 0, 0, {{0}}, NULL, 0, 0};
    start_frame(&state);
    return state;
}

HR_INLINE struct recent offsets_of(const struct hr_zstd_block *block)
{
    struct recent recent = {{block->offsets[0], block->offsets[1], block->offsets[2]}};
    return recent;
}

HR_INLINE void set_offsets(struct hr_zstd_block *block, struct recent recent)
{
    HR_UNROLL
    for (int i = 0; i < 3; i++) {
        block->offsets[i] = recent.offsets[i];
    }
}

HR_KERNEL(hr_measure_zstd, HR_DECODE_THREADS, 4, struct hr_zstd_job, job)
{
    __shared__ struct sequence_room room;
    list_all_lengths(&room);
    for (uint32_t index = blockIdx.x; index < totals_of(&job)->blocks; index += gridDim.x) {
        struct hr_zstd_block *block = block_at(&job, index);
        struct hr_coded *coded = hr_coded_at(job.table, block->stream);
        if (has_slices(coded) && is_sound(coded)) {
            struct executor state = start_stream(coded);
            state.recent = no_change();
            enum hr_fault fault = execute_block(&room, &state, SIZE, &job, block);
            if (threadIdx.x == 0) {
                note_fault(coded, fault);
                block->decoded_size = state.position;
                set_offsets(block, state.recent);
            }
        }
    }
}

HR_KERNEL(hr_place_zstd, HR_ZSTD_PLAN_THREADS, 1, struct hr_zstd_job, job)
{
    uint32_t stream = (blockIdx.x * HR_ZSTD_PLAN_THREADS) + threadIdx.x;
    if (stream >= job.count || !has_slices(hr_coded_at(job.table, stream))) {
        return;
    }
    struct hr_coded *coded = hr_coded_at(job.table, stream);
    struct executor state = start_stream(coded);
    uint32_t slice_start = 0;
    uint32_t next = coded->fault == HR_FAULT_NONE ? *first_block_of(&job, stream) : NO_BLOCK;
    while (next != NO_BLOCK && state.position <= state.decoded_size) {
        struct hr_zstd_block *block = block_at(&job, next);
        bool starts_slice = state.position / HR_ZSTD_SLICE != slice_start / HR_ZSTD_SLICE;
        slice_start = starts_slice ? state.position : slice_start;
        struct recent after = compose(state.recent, offsets_of(block));
        set_offsets(block, state.recent);
        block->position = state.position;
        block->slice_start = slice_start;
        block->frame_start = state.frame_start;
        state.recent = after;
        state.position += block->decoded_size;
        if ((block->flags & ENDS_FRAME) != 0) {
            start_frame(&state);
        }
        next = block->next;
    }
    if (coded->fault == HR_FAULT_NONE && state.position > state.decoded_size) {
        coded->fault = HR_FAULT_TOO_LONG;
    }
}

HR_INLINE bool is_in_slice(const struct hr_zstd_job *job, const struct hr_zstd_block *block)
{
    const struct hr_coded *coded = hr_coded_at(job->table, block->stream);
    return block->position / HR_ZSTD_SLICE == job->slice && has_slices(coded) && is_sound(coded);
}

HR_INLINE struct executor start_block(const struct hr_zstd_job *job,
                                      const struct hr_zstd_block *block)
{
    struct executor state = start_stream(hr_coded_at(job->table, block->stream));
    state.slice.cells =
        (uint32_t *)hr_reach(job->pool + (4ULL * block->cells_start), 4ULL * HR_ZSTD_SLICE_CELLS);
    state.slice.start = block->slice_start;
    state.slice.block_start = state.position = block->position;
    state.frame_start = block->frame_start;
    state.recent = offsets_of(block);
    return state;
}

HR_KERNEL(hr_write_zstd_cells, HR_DECODE_THREADS, 4, struct hr_zstd_job, job)
{
    __shared__ struct sequence_room room;
    for (uint32_t index = blockIdx.x; index < totals_of(&job)->blocks; index += gridDim.x) {
        const struct hr_zstd_block *block = block_at(&job, index);
        if (is_in_slice(&job, block)) {
            list_all_lengths(&room);
            struct executor state = start_block(&job, block);
            note_fault(hr_coded_at(job.table, block->stream),
                       execute_block(&room, &state, CELLS, &job, block));
        }
    }
}

HR_KERNEL(hr_settle_zstd_cells, HR_DECODE_THREADS, 6, struct hr_zstd_job, job)
{
    const uint32_t share = HR_ZSTD_MAX_BLOCK / HR_ZSTD_SETTLERS;
    for (uint32_t index = blockIdx.x; index / HR_ZSTD_SETTLERS < totals_of(&job)->blocks;
         index += gridDim.x) {
        const struct hr_zstd_block *block = block_at(&job, index / HR_ZSTD_SETTLERS);
        if (is_in_slice(&job, block)) {
            uint32_t start = index % HR_ZSTD_SETTLERS * share;
            settle_cells(start_block(&job, block).slice, block->position + start,
                         block->position + hr_least(start + share, block->decoded_size));
        }
    }
}

HR_INLINE enum hr_fault end_frame(struct hr_xxh64_room *room, struct executor *state,
                                  const struct hr_zstd_block *block)
{
    struct hr_bytes frame = {state->slice.out + state->frame_start,
                             state->position - state->frame_start};
    start_frame(state);
    if (block->frame_size != NO_SIZE && block->frame_size != frame.size) {
        return HR_FAULT_DATA;
    }
    return (block->flags & HAS_CHECKSUM) == 0 ||
                   (uint32_t)hr_block_xxh64(room, frame) == hr_number(state->in, block->end, 4)
               ? HR_FAULT_NONE
               : HR_FAULT_CHECKSUM;
}

HR_KERNEL(hr_write_zstd, HR_DECODE_THREADS, 4, struct hr_zstd_job, job)
{
    __shared__ union {
        struct sequence_room sequences;
        struct hr_xxh64_room hash; /* it ends before the tables of lengths */
    } room;
    struct hr_coded *coded = hr_coded_at(job.table, blockIdx.x);
    list_all_lengths(&room.sequences);
    if (!is_sound(coded)) {
        return;
    }
    struct executor state = start_stream(coded);
    enum hr_fault fault = HR_FAULT_NONE;
    for (uint32_t next = *first_block_of(&job, blockIdx.x);
         fault == HR_FAULT_NONE && next != NO_BLOCK;) {
        const struct hr_zstd_block *block = block_at(&job, next);
        if (has_slices(coded)) {
            state.position += block->decoded_size;
        } else {
            fault = execute_block(&room.sequences, &state, BYTES, &job, block);
        }
        if (fault == HR_FAULT_NONE && (block->flags & ENDS_FRAME) != 0) {
            fault = end_frame(&room.hash, &state, block);
        }
        next = block->next;
    }
    hr_conclude_together(coded, fault, state.position);
}
