/*
 * A piece of a run-length stream, for a team. One member lists runs, since each header locates the
 * next. Then a member expands each short or serial run, and a warp each of the others.
 *
 * Here and in the files beside it, a function that returns an hr_orc_fault gives every member the
 * same, and ends with a barrier if it has written anything.
 */
#ifndef HR_ORC_INTEGERS_CUH
#define HR_ORC_INTEGERS_CUH

#include "formats/orc/runs.cuh"

/* Values are counted from the start of the piece's first run. */
struct stretch {
    const uint8_t *bytes;
    uint32_t size;
    uint32_t code;
    uint32_t from;
    uint32_t to;
    uint32_t next; /* where a run must start with the value `next_value`, or HR_ORC_NO_NEXT */
    uint32_t next_value;
};

struct walk {
    uint32_t at;
    uint32_t value;
    uint32_t met; /* where the run with `next_value` starts, or HR_ORC_NO_NEXT */
    uint32_t fault;
};

HR_INLINE void pass_run(struct stretch stretch, struct walk *walk, uint32_t size, uint32_t count)
{
    walk->at += size;
    walk->value += count;
    walk->met = walk->value == stretch.next_value ? walk->at : walk->met;
}

/* Passes one run, unless there is a fault. */
HR_INLINE bool take_run(struct stretch stretch, struct walk *walk)
{
    uint32_t left = stretch.size - walk->at;
    if (left == 0) {
        walk->fault = HR_ORC_CUT_SHORT;
        return false;
    }
    struct run_extent run = measure_run(stretch.code, stretch.bytes + walk->at, left);
    if (run.size > left || run.count == 0) {
        walk->fault = run.size > left ? HR_ORC_CUT_SHORT : HR_ORC_INVALID_RUN;
        return false;
    }
    pass_run(stretch, walk, run.size, run.count);
    return true;
}

HR_INLINE struct window window_of(struct stretch stretch, uint32_t first, uint32_t end)
{
    struct window window = {first - stretch.from, hr_most(first, stretch.from) - first,
                            hr_least(end, stretch.to) - first};
    return window;
}

#ifdef HR_ON_HOST

#include "formats/orc/host_runs.h"

HR_INLINE bool expand_as(struct stretch stretch, struct walk *walk, struct sink sink,
                         uint32_t width, bool is_signed)
{
    bool is_bad = false;
    sink.width = width;
    sink.is_signed = is_signed;
    for (struct walk start = *walk; start.value < stretch.to && take_run(stretch, walk);
         start = *walk) {
        struct run run = parse_run(stretch.code, stretch.bytes + start.at, is_signed);
        struct window window = window_of(stretch, start.value, walk->value);
        uint32_t count = walk->value - start.value;
        if (count >= GROUP && window.from == 0 && window.to == count) {
            struct sink rest = sink;
            rest.values += (size_t)window.origin * width;
            is_bad |= expand_whole(stretch.code, run, stretch.bytes + walk->at, count, rest);
        } else {
            is_bad |= expand_run(run, window, sink);
        }
    }
    return is_bad;
}

HR_INLINE bool expand_to(struct stretch stretch, struct walk *walk, struct sink sink,
                         uint32_t width)
{
    return sink.is_signed ? expand_as(stretch, walk, sink, width, true)
                          : expand_as(stretch, walk, sink, width, false);
}

/* Returns whether a value is out of range. Each type gets loops of its own. */
HR_INLINE bool expand_all(struct stretch stretch, struct walk *walk, struct sink sink)
{
    switch (sink.width) {
    case 1:
        return expand_to(stretch, walk, sink, 1);
    case 2:
        return expand_to(stretch, walk, sink, 2);
    case 4:
        return expand_to(stretch, walk, sink, 4);
    default:
        return expand_to(stretch, walk, sink, 8);
    }
}

#else

/* A run of no more values is not worth a warp. */
#define SHORT_RUN 24

/*
 * One member takes hundreds of cycles to measure a run. So where they are dense, the team first
 * measures one at every byte of a window, and that member only follows the sizes.
 */
#define DENSE_RUN_SIZE 32
#define RUNS_TO_JUDGE 16
#define SURVEYED_BYTES (8 * HR_TEAM)
#define LISTED_RUNS (SURVEYED_BYTES / 2)

struct run_list {
    struct walk walk;
    uint32_t count;
    uint32_t starts[LISTED_RUNS];
    uint32_t values[LISTED_RUNS + 1];
    uint32_t survey[SURVEYED_BYTES]; /* count << 16 | size, or 0 if no sound run starts there */
};

HR_INLINE bool are_dense(uint32_t runs, uint32_t size)
{
    return runs >= RUNS_TO_JUDGE && size <= runs * DENSE_RUN_SIZE;
}

HR_INLINE void list_runs(struct stretch stretch, struct walk walk, struct run_list *list)
{
    uint32_t start = walk.at;
    uint32_t count = 0;
    list->values[0] = walk.value;
    while (count < LISTED_RUNS && walk.value < stretch.to && !are_dense(count, walk.at - start)) {
        list->starts[count] = walk.at;
        if (!take_run(stretch, &walk)) {
            break;
        }
        list->values[++count] = walk.value;
    }
    list->count = count;
    list->walk = walk;
}

HR_INLINE void survey_runs(struct stretch stretch, uint32_t start, struct run_list *list)
{
    HR_NO_UNROLL
    for (uint32_t i = HR_MEMBER; i < SURVEYED_BYTES; i += HR_TEAM) {
        struct walk walk = {start + i, 0, 0, HR_ORC_SOUND};
        bool is_sound = walk.at < stretch.size && take_run(stretch, &walk);
        list->survey[i] = is_sound ? walk.value << 16 | (walk.at - start - i) : 0;
    }
    hr_team_sync();
}

/* It stops before a run that has a fault, and leaves that to list_runs. */
HR_INLINE void list_surveyed(struct stretch stretch, struct walk walk, struct run_list *list)
{
    uint32_t start = walk.at;
    uint32_t count = 0;
    list->values[0] = walk.value;
    for (uint32_t run = list->survey[0]; run != 0 && walk.value < stretch.to;) {
        list->starts[count] = walk.at;
        pass_run(stretch, &walk, run & 0xFFFF, run >> 16);
        list->values[++count] = walk.value;
        run = walk.at - start < SURVEYED_BYTES ? list->survey[walk.at - start] : 0;
    }
    list->count = count;
    list->walk = walk;
}

HR_INLINE bool expand_listed(struct stretch stretch, const struct run_list *list, struct sink sink)
{
    bool is_bad = false;
    for (uint32_t i = HR_MEMBER; i < list->count; i += HR_TEAM) {
        struct run run = parse_run(stretch.code, stretch.bytes + list->starts[i], sink.is_signed);
        if (list->values[i + 1] - list->values[i] <= SHORT_RUN || run.shape > PACKED) {
            is_bad |=
                expand_run(run, window_of(stretch, list->values[i], list->values[i + 1]), sink);
        }
    }
    for (uint32_t i = HR_OWN_WARP; i < list->count; i += HR_WARPS) {
        if (list->values[i + 1] - list->values[i] <= SHORT_RUN) {
            continue;
        }
        struct run run = parse_run(stretch.code, stretch.bytes + list->starts[i], sink.is_signed);
        if (run.shape <= PACKED) {
            struct window window = window_of(stretch, list->values[i], list->values[i + 1]);
            window.from += HR_LANE;
            is_bad |= expand_spaced(run, window, HR_LANES, sink);
        }
    }
    return is_bad;
}

/* Returns whether this member met a value that is out of range. */
HR_INLINE bool expand_all(struct stretch stretch, struct walk *walk, struct sink sink)
{
    HR_SHARED struct run_list list;
    bool is_bad = false;
    bool is_dense = false;
    while (walk->value < stretch.to && walk->fault == HR_ORC_SOUND) {
        if (is_dense) {
            survey_runs(stretch, walk->at, &list);
        }
        if (HR_MEMBER == 0 && is_dense) {
            list_surveyed(stretch, *walk, &list);
        } else if (HR_MEMBER == 0) {
            list_runs(stretch, *walk, &list);
        }
        hr_team_sync();
        is_dense = are_dense(list.count, list.walk.at - walk->at);
        *walk = list.walk;
        is_bad |= expand_listed(stretch, &list, sink);
        hr_team_sync();
    }
    return is_bad;
}

#endif

HR_OUTLINE uint32_t decode_stretch(struct stretch stretch, struct sink sink)
{
    struct walk walk = {0, 0, stretch.next_value == 0 ? 0 : HR_ORC_NO_NEXT, HR_ORC_SOUND};
    bool is_bad = hr_team_any(expand_all(stretch, &walk, sink));
    if (walk.fault != HR_ORC_SOUND) {
        return walk.fault;
    }
    if (stretch.next != HR_ORC_NO_NEXT && walk.met != stretch.next) {
        return HR_ORC_MISPLACED;
    }
    return is_bad ? HR_ORC_OUT_OF_RANGE : HR_ORC_SOUND;
}

HR_INLINE const uint8_t *bytes_of(const struct hr_orc_cursor *cursor)
{
    return cursor->size != 0 ? HR_ARRAY(const uint8_t, cursor->address, cursor->size) : 0;
}

/* A sink for the numbers from 0 to `most`. */
HR_INLINE struct sink unsigned_sink(uint64_t address, uint32_t count, uint32_t width, uint64_t most)
{
    struct sink sink = {HR_ARRAY(uint8_t, address, (uint64_t)count *width), 0, most, width, false};
    return sink;
}

HR_INLINE struct sink signed_sink(uint64_t address, uint32_t count, uint32_t width)
{
    struct sink sink = unsigned_sink(address, count, width, ~0ULL >> (64 - (8 * width)));
    sink.least = ~(sink.span / 2);
    sink.is_signed = true;
    return sink;
}

HR_INLINE uint32_t decode_runs(const struct hr_orc_cursor *cursor, uint32_t code, uint32_t count,
                               struct sink sink)
{
    uint32_t to = cursor->skip + count;
    struct stretch stretch = {bytes_of(cursor), cursor->size,          code, cursor->skip, to,
                              cursor->next,     to - cursor->next_skip};
    return decode_stretch(stretch, sink);
}

/* Decodes the bytes that hold `count` booleans, the first of which is bit `skip % 8`. */
HR_INLINE uint32_t decode_bits(const struct hr_orc_cursor *cursor, uint32_t count, uint64_t bits)
{
    uint32_t end = cursor->skip + count;
    struct stretch stretch = {bytes_of(cursor),
                              cursor->size,
                              BYTE_RLE,
                              cursor->skip / 8U,
                              (end + 7) / 8,
                              cursor->next,
                              (end - cursor->next_skip) / 8};
    if (cursor->next != HR_ORC_NO_NEXT && (end - cursor->next_skip) % 8 != 0) {
        return HR_ORC_MISPLACED;
    }
    return decode_stretch(stretch, unsigned_sink(bits, stretch.to - stretch.from, 1, 0xFF));
}

/* For a stream without runs, of which the piece takes `size` bytes. */
HR_INLINE uint32_t check_plain(const struct hr_orc_cursor *cursor, uint64_t size)
{
    if (size > cursor->size) {
        return HR_ORC_CUT_SHORT;
    }
    return cursor->next == HR_ORC_NO_NEXT || cursor->next == size ? HR_ORC_SOUND : HR_ORC_MISPLACED;
}

#endif
