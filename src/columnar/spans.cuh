/* Places the offsets of strings and lists, and copies the strings so that they abut. */
#ifndef HR_COLUMNAR_SPANS_CUH
#define HR_COLUMNAR_SPANS_CUH

#include "columnar/tile.cuh"

/* Places count from the start of `to`. Only the bytes from `low` up to `high` are this team's. */
struct text_job {
    uint8_t *to;
    const uint8_t *from;
    uint64_t low;
    uint64_t high;
};

HR_INLINE struct text_job share_text(const struct hr_source_view *source, const struct tile *tile,
                                     uint32_t share)
{
    const struct hr_segment *segment = &source->segment;
    struct text_job job = {(uint8_t *)0, source->values, 0, 0};
    if (segment->target_text != 0 && tile->items > 0) {
        uint64_t end = tile->first_item + tile->items;
        uint64_t size = segment->spread > 1 ? (tile->items / segment->spread) + 1 : tile->items;
        job.to = (uint8_t *)hr_reach(segment->target_text, end);
        job.low = tile->first_item + (share * size);
        job.high = job.low + size < end ? job.low + size : end;
    }
    return job;
}

HR_INLINE struct hr_span span_of(const struct hr_source_view *source, struct slot slot)
{
    struct hr_span none = {0, 0};
    return slot.position.has_value ? hr_span_at(source, hr_value_index(source, slot.rank)) : none;
}

#ifdef HR_ON_HOST

HR_INLINE void copy_string(struct text_job job, struct hr_span span, uint64_t place)
{
    /* One move of a fixed size is faster, and the next string overwrites its excess. */
    if (span.size <= HR_SLACK && place >= job.low && place + HR_SLACK <= job.high) {
        memcpy(job.to + place, job.from + span.start, HR_SLACK);
        return;
    }
    uint64_t start = place > job.low ? place : job.low;
    uint64_t end = place + span.size < job.high ? place + span.size : job.high;
    if (start < end) {
        memcpy(job.to + start, job.from + span.start + (start - place), end - start);
    }
}

HR_INLINE void place_spans(const struct hr_source_view *source, const struct tile *tile,
                           uint32_t share)
{
    uint32_t width = source->segment.target_width;
    uint8_t *offsets = tile_values(source, tile, width);
    struct text_job job = share_text(source, tile, share);
    uint64_t counts = 0;
    uint64_t place = tile->first_item;
    for (uint32_t at = tile->first; at < tile->end; at++) {
        struct slot slot = next_slot(source, tile, at, &counts);
        struct hr_span span = span_of(source, slot);
        if (slot.position.is_entry && share == 0) {
            store_offset(offsets, width, slot.entry, place);
        }
        copy_string(job, span, place);
        place += span.size;
    }
}

#else

#define CHUNK_SIZE 16U
#define SPANS_A_MEMBER (HR_TILE / HR_TEAM)

/* For each entry of the tile. At first they hold its size and where its source starts. */
struct spans_room {
    uint64_t ends[HR_TILE];
    uint64_t shifts[HR_TILE]; /* from a byte's place to its source */
};

struct __attribute__((aligned(16))) chunk {
    uint32_t words[CHUNK_SIZE / 4];
};

HR_INLINE void list_spans(const struct hr_source_view *source, const struct tile *tile,
                          struct spans_room *room)
{
    if (tile->is_full) {
        for (uint32_t i = HR_MEMBER; i < tile->entries; i += HR_AT_ONCE * HR_TEAM) {
            struct hr_span spans[HR_AT_ONCE];
            hr_value_spans(source, tile->first_rank, i, tile->entries, spans);
            HR_UNROLL
            for (uint32_t k = 0; k < HR_AT_ONCE; k++) {
                room->ends[i + (k * HR_TEAM)] = spans[k].size;
                room->shifts[i + (k * HR_TEAM)] = spans[k].start;
            }
        }
        return;
    }
    uint64_t counts = 0;
    for (uint32_t round = tile->first; round < tile->end; round += HR_TEAM) {
        struct slot slot = next_slot(source, tile, round, &counts);
        struct hr_span span = span_of(source, slot);
        if (slot.position.is_entry) {
            room->ends[slot.entry] = span.size;
            room->shifts[slot.entry] = span.start;
        }
    }
}

/* Each member sums neighbours. They start at different ones, so as to use different banks. */
HR_INLINE void sum_spans(const struct tile *tile, struct spans_room *room)
{
    uint32_t first = HR_MEMBER * SPANS_A_MEMBER;
    uint32_t turn = HR_MEMBER / 2 % SPANS_A_MEMBER;
    uint64_t own = 0;
    uint64_t skipped = 0;
    HR_UNROLL
    for (uint32_t step = 0; step < SPANS_A_MEMBER; step++) {
        uint32_t i = first + ((turn + step) % SPANS_A_MEMBER);
        uint64_t size = i < tile->entries ? room->ends[i] : 0;
        own += size;
        skipped += i < first + turn ? size : 0;
    }
    uint64_t total;
    uint64_t start = tile->first_item + hr_team_sum(own, &total);
    uint64_t place = start + skipped;
    HR_UNROLL
    for (uint32_t step = 0; step < SPANS_A_MEMBER; step++) {
        uint32_t i = first + ((turn + step) % SPANS_A_MEMBER);
        place = i == first ? start : place;
        room->shifts[i] -= place;
        place += i < tile->entries ? room->ends[i] : 0;
        room->ends[i] = place;
    }
}

HR_INLINE uint32_t find_span(const struct spans_room *room, uint64_t place)
{
    uint32_t index = 0;
    HR_UNROLL
    for (uint32_t step = HR_TILE / 2; step > 0; step /= 2) {
        index += room->ends[index + step - 1] <= place ? step : 0;
    }
    return index;
}

/* Sets the chunk's bytes from `first` on to those of `from`, which are there up to `end`. */
HR_INLINE void overlay(struct chunk *chunk, const uint8_t *from, uint32_t first, uint32_t end)
{
    uint32_t skew = (uint32_t)(uintptr_t)from % 4;
    const uint32_t *words = (const uint32_t *)(const void *)(from - skew);
    uint32_t low = first + skew < 4 ? words[0] : 0;
    HR_UNROLL
    for (uint32_t i = 0; i < CHUNK_SIZE / 4; i++) {
        uint32_t next = 4 * (i + 1);
        uint32_t high = first + skew < next + 4 && next < end + skew ? words[i + 1] : 0;
        uint32_t kept = first >= next   ? UINT32_MAX
                        : first > 4 * i ? (1U << (8 * (first % 4))) - 1
                                        : 0;
        chunk->words[i] = (chunk->words[i] & kept) | (__funnelshift_r(low, high, 8 * skew) & ~kept);
        low = high;
    }
}

/* Each member makes aligned chunks of the result, so that the stores join whatever the lengths. */
HR_INLINE void copy_strings(struct text_job job, const struct spans_room *room)
{
    for (uint64_t place = (job.low / CHUNK_SIZE + HR_MEMBER) * CHUNK_SIZE; place < job.high;
         place += HR_TEAM * CHUNK_SIZE) {
        uint32_t first = place < job.low ? (uint32_t)(job.low - place) : 0;
        uint32_t end = job.high - place < CHUNK_SIZE ? (uint32_t)(job.high - place) : CHUNK_SIZE;
        struct chunk chunk = {{0, 0, 0, 0}};
        for (uint32_t at = first, index = find_span(room, place + first); at < end; index++) {
            uint64_t left = room->ends[index] - place;
            uint32_t stop = left < end ? (uint32_t)left : end;
            if (stop > at) {
                overlay(&chunk, job.from + (int64_t)(place + room->shifts[index]), at, stop);
            }
            at = stop;
        }
        if (end - first == CHUNK_SIZE) {
            *(struct chunk *)(void *)(job.to + place) = chunk;
            continue;
        }
        HR_UNROLL
        for (uint32_t i = 0; i < CHUNK_SIZE; i++) {
            if (i >= first && i < end) {
                job.to[place + i] = (uint8_t)(chunk.words[i / 4] >> (8 * (i % 4)));
            }
        }
    }
}

/* Of the teams that share a tile's text, the first also writes its offsets. */
HR_INLINE void place_spans(const struct hr_source_view *source, const struct tile *tile,
                           uint32_t share)
{
    __shared__ struct spans_room room;
    list_spans(source, tile, &room);
    __syncthreads();
    sum_spans(tile, &room);
    __syncthreads();
    uint32_t width = source->segment.target_width;
    uint8_t *offsets = tile_values(source, tile, width);
    for (uint32_t i = HR_MEMBER; i < tile->entries && share == 0; i += HR_TEAM) {
        store_offset(offsets, width, i, i > 0 ? room.ends[i - 1] : tile->first_item);
    }
    struct text_job job = share_text(source, tile, share);
    if (job.low < job.high) {
        copy_strings(job, &room);
    }
}

#endif

#endif
