/*
 * The hybrid of repeated and bit-packed runs, which levels, indexes and booleans use. Each header
 * locates the next, so one member lists some runs, and then each warp expands its share.
 */
#ifndef HR_PARQUET_PAGE_RUNS_CUH
#define HR_PARQUET_PAGE_RUNS_CUH

#include "formats/parquet/page_cursor.cuh"

#define LISTED_RUNS HR_TEAM

/* A longer run is listed in pieces, so that all warps have work. A multiple of 8. */
#define RUN_PIECE 1024U

struct listed_run {
    uint32_t first;
    uint32_t source; /* where its bits start, or its value */
    uint16_t count;
    uint16_t is_packed;
};

struct hr_runs_room {
    struct listed_run runs[LISTED_RUNS];
    uint32_t count;
    uint32_t values; /* that have been listed in all */
};

struct hr_runs_job {
    struct hr_page_cursor in;
    uint32_t bits;  /* up to 32 */
    uint32_t count; /* of the values wanted */
    uint32_t limit; /* that they must be below */
};

/* What is left of the run that is being listed. */
struct open_run {
    uint32_t left;
    uint32_t source;
    bool is_packed;
};

/* A last run may be padded, or lack its padding. */
HR_INLINE struct open_run open_run(struct hr_runs_job *job, uint32_t wanted)
{
    uint64_t header = hr_next_varint(&job->in);
    job->in.is_invalid |= header > UINT32_MAX;
    bool is_packed = header % 2 != 0;
    uint64_t length = (header / 2) << (is_packed ? 3 : 0);
    struct open_run run = {length < wanted ? (uint32_t)length : wanted, job->in.at, is_packed};
    if (is_packed) {
        hr_skip_bytes(&job->in, (((uint64_t)run.left * job->bits) + 7) / 8);
    } else {
        uint32_t size = (job->bits + 7) / 8;
        uint32_t word = hr_load32(hr_take_bytes(&job->in, size).bytes);
        run.source = size < 4 ? hr_low_bits(word, 8 * size) : word;
    }
    return run;
}

HR_INLINE void list_runs(struct hr_runs_room *room, struct hr_runs_job *job, struct open_run *run,
                         uint32_t values)
{
    uint32_t count = 0;
    while (count < LISTED_RUNS && values < job->count) {
        if (run->left == 0) {
            *run = open_run(job, job->count - values);
            if (!hr_cursor_is_sound(&job->in)) {
                count = 0;
                break;
            }
        }
        uint32_t piece = hr_least(run->left, RUN_PIECE);
        struct listed_run listed = {values, run->source, (uint16_t)piece, run->is_packed};
        room->runs[count++] = listed;
        run->source += run->is_packed ? RUN_PIECE / 8 * job->bits : 0;
        run->left -= piece;
        values += piece;
    }
    room->count = count;
    room->values = values;
}

HR_INLINE void store_unpacked(void *out, uint32_t width, uint32_t index, uint32_t value)
{
    if (width == sizeof(uint8_t)) {
        ((uint8_t *)out)[index] = (uint8_t)value;
    } else if (width == sizeof(uint16_t)) {
        ((uint16_t *)out)[index] = (uint16_t)value;
    } else {
        ((uint32_t *)out)[index] = value;
    }
}

/* Returns the largest value that this member has seen. */
HR_INLINE uint32_t expand_run(const struct hr_runs_job *job, struct listed_run run, void *out,
                              uint32_t width)
{
    uint8_t *to = (uint8_t *)out + ((uint64_t)run.first * width);
    if (!run.is_packed) {
        for (uint32_t i = HR_LANE; i < run.count; i += HR_LANES) {
            store_unpacked(to, width, i, run.source);
        }
        return run.count > 0 ? run.source : 0;
    }
    const uint8_t *from = job->in.bytes + run.source;
    uint32_t bits = job->bits;
    uint32_t mask = (uint32_t)((1ULL << bits) - 1);
    uint32_t largest = 0;
    HR_UNROLL_BY_4
    for (uint32_t i = HR_LANE; i < run.count; i += HR_LANES) {
        uint32_t value = hr_load_bits(from, i * bits) & mask;
        largest = hr_most(largest, value);
        store_unpacked(to, width, i, value);
    }
    return largest;
}

enum hr_runs_outcome {
    HR_RUNS_SOUND,
    HR_RUNS_INVALID,
    HR_RUNS_PAST_LIMIT
};

/* Each value takes `width` bytes of `out`. It ends with a barrier. */
HR_INLINE enum hr_runs_outcome hr_expand_runs(struct hr_runs_room *room, struct hr_runs_job job,
                                              void *out, uint32_t width)
{
    struct open_run open = {0, 0, false};
    bool is_past_limit = false;
    for (uint32_t values = 0; values < job.count && !is_past_limit;) {
        if (HR_MEMBER == 0) {
            list_runs(room, &job, &open, values);
        }
        hr_team_sync();
        uint32_t count = room->count;
        uint32_t largest = 0;
        values = room->values;
        for (uint32_t i = HR_OWN_WARP; i < count; i += HR_WARPS) {
            largest = hr_most(largest, expand_run(&job, room->runs[i], out, width));
        }
        is_past_limit = hr_team_any(largest >= job.limit);
        if (count == 0) {
            return HR_RUNS_INVALID;
        }
    }
    return is_past_limit ? HR_RUNS_PAST_LIMIT : HR_RUNS_SOUND;
}

/* Whether one run gives every value as `value`. */
HR_INLINE bool hr_is_one_run(struct hr_runs_job job, uint32_t value)
{
    struct open_run run = open_run(&job, job.count);
    return hr_cursor_is_sound(&job.in) && !run.is_packed && run.left == job.count &&
           run.source == value;
}

#endif
