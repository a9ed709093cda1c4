/*
 * The hybrid of repeated and bit-packed runs, which levels, indexes and booleans use. Each header
 * locates the next, so one member lists some runs, and then each warp expands its share.
 */
#ifndef HR_PARQUET_PAGE_RUNS_CUH
#define HR_PARQUET_PAGE_RUNS_CUH

#include "formats/parquet/page_bits.cuh"
#include "formats/parquet/page_cursor.cuh"

/* The whole team expands a longer run. */
#define LONG_RUN 2048U

/* The bits of so many values can be counted in 32 bits. A multiple of 8. */
#define RUN_PIECE (1U << 24)

struct run {
    uint32_t first;
    uint32_t count;
    uint32_t source; /* where its bits start, or its value */
    uint32_t is_packed;
};

struct hr_runs_room {
    struct run runs[HR_TEAM];
    uint32_t headers[HR_TEAM];
    uint32_t count;
    uint32_t next; /* the header after those */
};

struct hr_runs_job {
    struct hr_page_cursor in;
    uint32_t bits;  /* up to 32 */
    uint32_t count; /* of the values wanted */
    uint32_t limit; /* that they must be below */
};

/* This is the serial part, so it does no more than it must. */
HR_INLINE void list_headers(struct hr_runs_room *room, struct hr_page_cursor in, uint32_t bits)
{
    uint32_t value_size = (bits + 7) / 8;
    uint32_t count = 0;
    for (; count < HR_TEAM && in.at < in.size; count++) {
        room->headers[count] = in.at;
        uint32_t byte = in.bytes[in.at];
        hr_prefetch(in.bytes + in.at + HR_READ_AHEAD);
        if (byte < 0x80) {
            in.at += 1 + (byte % 2 != 0 ? byte / 2 * bits : value_size);
        } else {
            uint32_t header = (uint32_t)hr_next_varint(&in);
            hr_skip_bytes(&in, header % 2 != 0 ? (uint64_t)(header / 2) * bits : value_size);
        }
    }
    room->count = count;
    room->next = in.at;
}

/* It has at most `most` values. The cursor is left at the bits of a packed one. */
HR_INLINE struct run read_run(struct hr_page_cursor *in, uint32_t bits, uint32_t most)
{
    uint64_t header = hr_next_varint(in);
    in->is_invalid |= header > UINT32_MAX;
    uint64_t length = (header / 2) << (header % 2 != 0 ? 3 : 0);
    struct run run = {0, length < most ? (uint32_t)length : most, in->at, (uint32_t)header % 2};
    if (!run.is_packed) {
        uint32_t size = (bits + 7) / 8;
        uint32_t word = hr_load32(hr_take_bytes(in, size).bytes);
        run.source = size < 4 ? hr_low_bits(word, 8 * size) : word;
    }
    return run;
}

/*
 * Each member reads a listed header, and `*values` passes them all. A last run may be padded or
 * lack its padding, and anything may follow it.
 */
HR_INLINE bool read_runs(struct hr_runs_room *room, struct hr_runs_job job, uint32_t *values)
{
    struct run run = {0, 0, 0, 0};
    if (HR_MEMBER < room->count) {
        job.in.at = room->headers[HR_MEMBER];
        run = read_run(&job.in, job.bits, job.count);
    }
    uint64_t total;
    uint64_t first = *values + hr_team_sum(run.count, &total);
    run.first = first < job.count ? (uint32_t)first : job.count;
    run.count = hr_least(run.count, job.count - run.first);
    hr_skip_bytes(&job.in, run.is_packed ? (((uint64_t)run.count * job.bits) + 7) / 8 : 0);
    room->runs[HR_MEMBER] = run;
    *values = *values + total < job.count ? *values + (uint32_t)total : job.count;
    return !hr_team_any(first < job.count && !hr_cursor_is_sound(&job.in));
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

#ifdef HR_ON_HOST
#define GROUPS_AT_ONCE 64U

/* Expands the whole groups of a packed run, and returns their largest value. */
HR_INLINE uint32_t expand_groups(const uint8_t *from, uint32_t bits, uint32_t groups, uint8_t *to,
                                 uint32_t width)
{
    if (width == 1 && bits <= 8) {
        hr_unpack_bytes(from, bits, groups, to);
        uint8_t largest = 0;
        for (size_t i = 0; i < 8 * (size_t)groups; i++) {
            largest = to[i] > largest ? to[i] : largest;
        }
        return largest;
    }
    uint32_t largest = 0;
    for (size_t done = 0; done < groups; done += GROUPS_AT_ONCE) {
        uint32_t values[8 * GROUPS_AT_ONCE];
        uint32_t count = hr_least(groups - (uint32_t)done, GROUPS_AT_ONCE);
        hr_unpack_words(from + (done * bits), bits, count, values);
        for (uint32_t i = 0; i < 8 * count; i++) {
            largest = hr_most(largest, values[i]);
            store_unpacked(to + (8 * done * width), width, i, values[i]);
        }
    }
    return largest;
}
#endif

/* By `members`, of which this is number `own`. Returns the largest value that it has seen. */
HR_INLINE uint32_t expand_run(const struct hr_runs_job *job, struct run run, uint32_t own,
                              uint32_t members, void *out, uint32_t width)
{
    if (!run.is_packed) {
        uint8_t *to = (uint8_t *)out + ((uint64_t)run.first * width);
        for (uint32_t i = own; i < run.count; i += members) {
            store_unpacked(to, width, i, run.source);
        }
        return run.count > 0 ? run.source : 0;
    }
    uint32_t bits = job->bits;
    uint32_t mask = (uint32_t)((1ULL << bits) - 1);
    uint32_t largest = 0;
    uint32_t done = 0;
#ifdef HR_ON_HOST
    done = run.count / 8 * 8;
    largest = expand_groups(job->in.bytes + run.source, bits, done / 8,
                            (uint8_t *)out + ((uint64_t)run.first * width), width);
#endif
    for (; done < run.count; done += RUN_PIECE) {
        const uint8_t *from = job->in.bytes + run.source + ((uint64_t)done / 8 * bits);
        uint8_t *to = (uint8_t *)out + ((uint64_t)(run.first + done) * width);
        uint32_t count = hr_least(run.count - done, RUN_PIECE);
        HR_UNROLL_BY_4
        for (uint32_t i = own; i < count; i += members) {
            uint32_t value = hr_load_bits(from, i * bits) & mask;
            largest = hr_most(largest, value);
            store_unpacked(to, width, i, value);
        }
    }
    return largest;
}

HR_INLINE uint32_t expand_runs(const struct hr_runs_room *room, const struct hr_runs_job *job,
                               uint32_t count, void *out, uint32_t width)
{
    bool has_long = HR_TEAM > 1 && hr_team_any(room->runs[HR_MEMBER].count > LONG_RUN);
    uint32_t largest = 0;
    for (uint32_t i = has_long ? 0 : HR_OWN_WARP; i < count; i += has_long ? 1 : HR_WARPS) {
        struct run run = room->runs[i];
        bool is_long = run.count > LONG_RUN;
        if (is_long || i % HR_WARPS == HR_OWN_WARP) {
            /* NOLINTNEXTLINE(bugprone-branch-clone): they are alike only on the host. */
            uint32_t members = is_long ? HR_TEAM : HR_LANES;
            largest = hr_most(
                largest, expand_run(job, run, is_long ? HR_MEMBER : HR_LANE, members, out, width));
        }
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
    for (uint32_t values = 0; values < job.count;) {
        if (HR_MEMBER == 0) {
            list_headers(room, job.in, job.bits);
        }
        hr_team_sync();
        uint32_t count = room->count;
        uint32_t next = room->next;
        if (!read_runs(room, job, &values) || count == 0) {
            return HR_RUNS_INVALID;
        }
        if (hr_team_any(expand_runs(room, &job, count, out, width) >= job.limit)) {
            return HR_RUNS_PAST_LIMIT;
        }
        job.in.at = next;
    }
    return HR_RUNS_SOUND;
}

/* Whether one run gives every value as `value`. */
HR_INLINE bool hr_is_one_run(struct hr_runs_job job, uint32_t value)
{
    struct run run = read_run(&job.in, job.bits, job.count);
    return hr_cursor_is_sound(&job.in) && !run.is_packed && run.count == job.count &&
           run.source == value;
}

#endif
