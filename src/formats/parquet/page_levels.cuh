/* A data page's repetition and definition levels, as a byte each. */
#ifndef HR_PARQUET_PAGE_LEVELS_CUH
#define HR_PARQUET_PAGE_LEVELS_CUH

#include "formats/parquet/page_runs.cuh"
#include "formats/parquet/page_tasks.h"

struct hr_levels {
    struct hr_runs_job job;
    uint32_t encoding;
};

/* Takes them off the start of a page of version 1, or else `size` bytes of one of version 2. */
HR_INLINE struct hr_levels hr_take_levels(const struct hr_page *page, struct hr_page_cursor *in,
                                          uint32_t max_level, uint32_t encoding, uint32_t size)
{
    uint32_t bits = max_level > 0 ? 64 - (uint32_t)hr_leading_zeros(max_level) : 0;
    uint64_t packed_size = (((uint64_t)page->count * bits) + 7) / 8;
    struct hr_levels levels = {{page->page_type == HR_DATA_PAGE_V2 ? hr_take_bytes(in, size)
                                : max_level > 0 && encoding == HR_RLE
                                    ? hr_take_counted(in)
                                    : hr_take_bytes(in, packed_size),
                                bits, page->count, max_level + 1},
                               encoding};
    return levels;
}

/* Their bytes must all be there. It ends with a barrier. */
HR_INLINE bool hr_expand_levels(struct hr_runs_room *room, struct hr_levels levels, uint8_t *out)
{
    const struct hr_runs_job *job = &levels.job;
    if (levels.encoding == HR_RLE) {
        return hr_expand_runs(room, *job, out, 1) == HR_RUNS_SOUND;
    }
    /* BIT_PACKED starts at a byte's highest bit. */
    uint32_t largest = 0;
    for (uint32_t i = HR_MEMBER; i < job->count; i += HR_TEAM) {
        uint64_t bit = (uint64_t)i * job->bits;
        uint32_t pair = (uint32_t)job->in.bytes[bit / 8] << 8 | job->in.bytes[(bit / 8) + 1];
        out[i] = (uint8_t)hr_low_bits(pair >> (16 - job->bits - (bit % 8)), job->bits);
        largest = hr_most(largest, out[i]);
    }
    return !hr_team_any(largest >= job->limit);
}

HR_INLINE uint32_t hr_count_level(const uint8_t *levels, uint32_t first, uint32_t end,
                                  uint32_t level)
{
    uint32_t own = 0;
    HR_UNROLL_BY_4
    for (uint32_t i = first + HR_MEMBER; i < end; i += HR_TEAM) {
        own += levels[i] == level;
    }
    uint64_t total;
    hr_team_sum(own, &total);
    return (uint32_t)total;
}

/* Where that row starts, or `count` if the page has too few. */
HR_INLINE uint32_t hr_find_row(const uint8_t *repetitions, uint32_t count, uint32_t row)
{
    uint64_t rows = 0;
    for (uint32_t round = 0; round < count; round += HR_TEAM) {
        uint32_t at = round + HR_MEMBER;
        bool starts = at < count && repetitions[at] == 0;
        uint64_t total;
        uint64_t before = rows + hr_team_sum(starts, &total);
        rows += total;
        if (rows > row) {
            hr_team_sum(starts && before == row ? at : 0, &total);
            return (uint32_t)total;
        }
    }
    return count;
}

#endif
