/* Timestamps: seconds from 2015 in the writer's zone, and nanoseconds with their zeros folded. */
#ifndef HR_ORC_TIMESTAMPS_CUH
#define HR_ORC_TIMESTAMPS_CUH

#include "compute/team.cuh"
#include "formats/orc/tasks.h"

#define NANOSECONDS 1000000000

/* Within this many seconds of 2015, no sum overflows. */
#define MOST_SECONDS (1LL << 62)

HR_CONSTANT uint32_t powers_of_ten[10] = {1,      10,      100,      1000,      10000,
                                          100000, 1000000, 10000000, 100000000, NANOSECONDS};

HR_INLINE int32_t offset_at(const struct hr_orc_clock *clock, int64_t moment)
{
    const int64_t *times = (const int64_t *)(clock + 1);
    if (moment > clock->cycle_start) {
        uint64_t later = (uint64_t)moment - (uint64_t)clock->cycle_start;
        moment = clock->cycle_start + (int64_t)(later % HR_ORC_CYCLE);
    }
    uint32_t index = 0;
    for (uint32_t count = (uint32_t)clock->count; count > 1; count -= count / 2) {
        index += times[index + (count / 2)] <= moment ? count / 2 : 0;
    }
    return ((const int32_t *)(times + clock->count))[index];
}

/* Those of a time before 1970 are negative in files from Arrow. NANOSECONDS if it is invalid. */
HR_INLINE int32_t unfold(int64_t folded)
{
    int64_t digits = folded >> 3;
    if (digits <= -NANOSECONDS || digits >= NANOSECONDS) {
        return NANOSECONDS;
    }
    digits *= (folded & 7) != 0 ? powers_of_ten[(folded & 7) + 1] : 1;
    return digits > -NANOSECONDS && digits < NANOSECONDS ? (int32_t)digits : NANOSECONDS;
}

HR_INLINE int32_t divide_down(int32_t number, int32_t divisor)
{
    return divisor == 1 ? number : (number - (number < 0 ? divisor - 1 : 0)) / divisor;
}

HR_INLINE const struct hr_orc_clock *clock_of(const struct hr_orc_task *task)
{
    if (task->clock == 0) {
        return 0;
    }
    return HR_ARRAY(const struct hr_orc_clock, task->clock, 1);
}

/* Turns the seconds in the task's `values` into times, given the nanoseconds in its `spare`. */
HR_INLINE uint32_t join_timestamps(const struct hr_orc_task *task, uint32_t count)
{
    int64_t *values = HR_ARRAY(int64_t, task->values, count);
    const int64_t *folded = HR_ARRAY(const int64_t, task->spare, count);
    const struct hr_orc_clock *clock = clock_of(task);
    const int64_t epoch = clock != 0 ? clock->epoch : HR_ORC_EPOCH;
    const int64_t per_second = powers_of_ten[task->scale];
    const int32_t tick = (int32_t)powers_of_ten[9 - task->scale];
    bool is_invalid = false;
    bool is_beyond = false;
    for (uint32_t i = HR_MEMBER; i < count; i += HR_TEAM) {
        int32_t nanoseconds = unfold(folded[i]);
        int64_t seconds = values[i];
        if (nanoseconds == NANOSECONDS || seconds < -MOST_SECONDS || seconds > MOST_SECONDS) {
            is_invalid = true;
            continue;
        }
        /* Writers cut milliseconds towards zero to get the seconds. */
        seconds += epoch;
        seconds -= seconds < 0 && nanoseconds >= NANOSECONDS / 1000;
        seconds += clock != 0 ? offset_at(clock, seconds) : 0;
        __int128 time = ((__int128)seconds * per_second) + divide_down(nanoseconds, tick);
        values[i] = (int64_t)time;
        is_beyond |= (int64_t)time != time;
    }
    if (hr_team_any(is_invalid)) {
        return HR_ORC_OUT_OF_RANGE;
    }
    return hr_team_any(is_beyond) ? HR_ORC_BEYOND_UNIT : HR_ORC_SOUND;
}

#endif
