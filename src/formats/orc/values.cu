/* Decodes pieces of ORC's nodes into what their segments refer to. */
#include "columnar/segment.h"
#include "formats/orc/decimals.cuh"
#include "formats/orc/marks.cuh"
#include "formats/orc/timestamps.cuh"

/* Records a stream's fault, and returns whether it has none. */
HR_INLINE bool passes(struct hr_orc_outcome *outcome, const struct hr_orc_cursor *cursor,
                      uint32_t fault)
{
    outcome->fault = (uint16_t)fault;
    outcome->role = (uint16_t)cursor->role;
    return fault == HR_ORC_SOUND;
}

HR_INLINE uint64_t *marks_at(uint64_t address, uint32_t count)
{
    return address != 0 ? HR_ARRAY(uint64_t, address, (count + 7) / 8) : 0;
}

HR_INLINE uint32_t integer_code(const struct hr_orc_task *task)
{
    return task->has_rle_v2 ? RLE_V2 : RLE_V1;
}

HR_INLINE uint32_t decode_marks(const struct hr_orc_task *task)
{
    const uint64_t *parent = marks_at(task->parent_marks, task->count);
    const uint8_t *bits = 0;
    if (task->has_present) {
        uint32_t entries = count_marks(parent, task->mark, task->count);
        uint32_t fault = decode_bits(&task->present, entries, task->spare);
        if (fault != HR_ORC_SOUND) {
            return fault;
        }
        bits = HR_ARRAY(const uint8_t, task->spare, entries / 8);
    }
    spread_bits(bits, task->present.skip % 8U, parent, task->mark, task->count,
                marks_at(task->marks, task->count));
    return HR_ORC_SOUND;
}

HR_INLINE uint32_t decode_booleans(const struct hr_orc_task *task, uint32_t count)
{
    uint32_t fault = decode_bits(&task->data, count, task->spare);
    if (fault == HR_ORC_SOUND) {
        spread_bits(HR_ARRAY(const uint8_t, task->spare, count / 8), task->data.skip % 8U, 0, 0,
                    count, marks_at(task->values, count));
    }
    return fault;
}

/* Dictionary indexes, or a union's tags. */
HR_INLINE uint32_t decode_choices(const struct hr_orc_task *task, uint32_t code, uint32_t count,
                                  uint64_t address)
{
    if (task->choices == 0 && count > 0) {
        return HR_ORC_OUT_OF_RANGE;
    }
    return decode_runs(&task->data, code, count,
                       unsigned_sink(address, count, task->width, task->choices - 1));
}

HR_INLINE uint32_t decode_union(const struct hr_orc_task *task, uint32_t count)
{
    uint32_t fault = decode_choices(task, BYTE_RLE, count, task->spare);
    if (fault == HR_ORC_SOUND) {
        spread_tags(HR_ARRAY(const uint8_t, task->spare, count), task->count,
                    marks_at(task->marks, task->count), marks_at(task->values, task->count));
    }
    return fault;
}

HR_INLINE uint32_t decode_numbers(const struct hr_orc_task *task, uint32_t count)
{
    switch (task->layout) {
    case HR_ORC_AS_BOOLEAN:
        return decode_booleans(task, count);
    case HR_ORC_AS_INT8:
        return decode_runs(&task->data, BYTE_RLE, count,
                           unsigned_sink(task->values, count, 1, 0xFF));
    case HR_ORC_AS_FLOAT:
    case HR_ORC_AS_DOUBLE:
        return check_plain(&task->data, (uint64_t)count * task->width);
    case HR_ORC_AS_DICTIONARY:
        return decode_choices(task, integer_code(task), count, task->values);
    case HR_ORC_AS_UNION:
        return decode_union(task, count);
    default:
        return decode_runs(&task->data, integer_code(task), count,
                           signed_sink(task->values, count, task->width));
    }
}

#define SUMMED_LENGTHS (HR_TEAM == 1 ? 1 : 8)

/* Turns the lengths that follow bounds[0] into bounds, and returns their true sum. */
HR_INLINE uint64_t sum_lengths(uint32_t *bounds, uint32_t count)
{
    uint64_t before = 0;
    if (HR_MEMBER == 0) {
        bounds[0] = 0;
    }
    for (uint32_t tile = 0; tile < count; tile += HR_TEAM * SUMMED_LENGTHS) {
        uint32_t first = tile + (HR_MEMBER * SUMMED_LENGTHS);
        uint32_t lengths[SUMMED_LENGTHS];
        uint64_t sum = 0;
        HR_UNROLL
        for (uint32_t i = 0; i < SUMMED_LENGTHS; i++) {
            lengths[i] = first + i < count ? bounds[1 + first + i] : 0;
            sum += lengths[i];
        }
        uint64_t total;
        uint32_t bound = (uint32_t)(before + hr_team_sum(sum, &total));
        HR_UNROLL
        for (uint32_t i = 0; i < SUMMED_LENGTHS; i++) {
            bound += lengths[i];
            if (first + i < count) {
                bounds[1 + first + i] = bound;
            }
        }
        before += total;
    }
    hr_team_sync();
    return before;
}

/* Of strings, of lists, or of a dictionary's words. */
HR_INLINE void decode_bounds(const struct hr_orc_task *task, uint32_t count,
                             struct hr_orc_outcome *outcome)
{
    uint32_t *bounds = HR_ARRAY(uint32_t, task->values, count + 1);
    struct sink lengths = unsigned_sink(task->values + 4, count, 4, HR_ORC_MAX_STREAM_SIZE);
    if (!passes(outcome, &task->other,
                decode_runs(&task->other, integer_code(task), count, lengths))) {
        return;
    }
    uint64_t sum = sum_lengths(bounds, count);
    bool is_list = task->layout == HR_ORC_AS_LIST;
    if (sum > (is_list ? HR_MAX_POSITIONS : HR_ORC_MAX_STREAM_SIZE)) {
        outcome->fault = HR_ORC_TOO_LARGE;
    } else if (is_list) {
        const uint64_t *marks = marks_at(task->marks, task->count);
        outcome->items = (uint32_t)sum;
        outcome->first_item = bounds[count_marks(marks, 1, task->first)];
        outcome->end_item = bounds[count_marks(marks, 1, task->end)];
    } else {
        passes(outcome, &task->data, check_plain(&task->data, sum));
    }
}

HR_INLINE void decode_timestamps(const struct hr_orc_task *task, uint32_t count,
                                 struct hr_orc_outcome *outcome)
{
    uint32_t code = integer_code(task);
    if (passes(outcome, &task->data,
               decode_runs(&task->data, code, count, signed_sink(task->values, count, 8))) &&
        passes(
            outcome, &task->other,
            decode_runs(&task->other, code, count, unsigned_sink(task->spare, count, 8, ~0ULL)))) {
        passes(outcome, &task->other, join_timestamps(task, count));
    }
}

HR_INLINE void decode_values(const struct hr_orc_task *task, struct hr_orc_outcome *outcome)
{
    uint32_t count = count_marks(marks_at(task->marks, task->count), 1, task->count);
    if (count > task->capacity) {
        passes(outcome, hr_orc_has_bounds(task->layout) ? &task->other : &task->data,
               HR_ORC_CUT_SHORT);
        return;
    }
    switch (task->layout) {
    case HR_ORC_AS_TEXT:
    case HR_ORC_AS_LIST:
    case HR_ORC_AS_WORDS:
        decode_bounds(task, count, outcome);
        break;
    case HR_ORC_AS_TIMESTAMP:
        decode_timestamps(task, count, outcome);
        break;
    case HR_ORC_AS_DECIMAL:
        if (passes(outcome, &task->other,
                   decode_runs(&task->other, integer_code(task), count,
                               signed_sink(task->spare, count, 1)))) {
            passes(outcome, &task->data, decode_decimals(task, count));
        }
        break;
    default:
        passes(outcome, &task->data, decode_numbers(task, count));
    }
}

/* Measuring is queued before anyone has seen the fault. */
HR_INLINE void make_harmless(const struct hr_orc_task *task)
{
    if (task->layout == HR_ORC_AS_WORDS) {
        uint32_t *bounds = HR_ARRAY(uint32_t, task->values, task->count + 1);
        for (uint32_t i = HR_MEMBER; i <= task->count; i += HR_TEAM) {
            bounds[i] = 0;
        }
    } else if (task->segment != 0 && HR_MEMBER == 0) {
        struct hr_segment *segment = HR_ARRAY(struct hr_segment, task->segment, 1);
        segment->end = segment->first;
    }
}

HR_INLINE void decode_piece(const struct hr_orc_task *task, uint32_t part)
{
    (void)part;
    struct hr_orc_outcome outcome = {HR_ORC_SOUND, 0, 0, 0, 0};
    if ((task->marks == 0 || passes(&outcome, &task->present, decode_marks(task))) &&
        task->layout != HR_ORC_AS_STRUCT) {
        decode_values(task, &outcome);
    }
    if (outcome.fault != HR_ORC_SOUND) {
        make_harmless(task);
    }
    if (HR_MEMBER == 0) {
        *HR_ARRAY(struct hr_orc_outcome, task->outcome, 1) = outcome;
    }
}

HR_TASK_KERNEL(hr_orc_decode_piece, 4, const struct hr_orc_task, decode_piece)
