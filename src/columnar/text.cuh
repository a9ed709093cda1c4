/* Copies the strings of one round, in which each member has one, so that they abut. */
#ifndef HR_COLUMNAR_TEXT_CUH
#define HR_COLUMNAR_TEXT_CUH

#include "columnar/source.cuh"

/* Places count from the start of `to`. Only the bytes from `low` up to `high` are this team's. */
struct hr_text_job {
    uint8_t *to;
    const uint8_t *from;
    uint64_t low;
    uint64_t high;
};

#ifdef HR_ON_HOST

HR_INLINE void hr_copy_strings(struct hr_text_job job, struct hr_span own, uint64_t place,
                               uint64_t round_start, uint64_t round_end)
{
    (void)round_start, (void)round_end;
    /* One move of a fixed size is faster, and the next string overwrites its excess. */
    if (own.size <= HR_SLACK && place >= job.low && place + HR_SLACK <= job.high) {
        memcpy(job.to + place, job.from + own.start, HR_SLACK);
        return;
    }
    uint64_t start = place > job.low ? place : job.low;
    uint64_t end = place + own.size < job.high ? place + own.size : job.high;
    if (start < end) {
        memcpy(job.to + start, job.from + own.start + (start - place), end - start);
    }
}

#else

/* A member takes four words at a time if a round has more bytes than this. */
#define HR_LONG_ROUND (64 * HR_TEAM)

struct hr_text_room {
    uint64_t ends[HR_TEAM_THREADS];
    uint64_t shifts[HR_TEAM_THREADS]; /* from a byte's place to its source */
};

struct __attribute__((aligned(16))) hr_four_words {
    uint32_t words[4];
};

HR_INLINE uint32_t find_string(const struct hr_text_room *room, uint64_t place)
{
    uint32_t index = 0;
    HR_UNROLL
    for (uint32_t step = HR_TEAM / 2; step > 0; step /= 2) {
        index += room->ends[index + step - 1] <= place ? step : 0;
    }
    return index;
}

HR_INLINE uint32_t next_byte(struct hr_text_job job, const struct hr_text_room *room,
                             uint32_t *index, uint64_t place)
{
    while (room->ends[*index] <= place) {
        ++*index;
    }
    return job.from[place + room->shifts[*index]];
}

HR_INLINE uint32_t next_word(struct hr_text_job job, const struct hr_text_room *room,
                             uint32_t *index, uint64_t place)
{
    if (place + 4 <= room->ends[*index]) {
        return hr_load32(job.from + (place + room->shifts[*index]));
    }
    uint32_t word = 0;
    HR_UNROLL
    for (uint32_t i = 0; i < 4; i++) {
        word |= next_byte(job, room, index, place + i) << (8 * i);
    }
    return word;
}

/* Each member makes aligned words of the result, so that the stores join whatever the lengths. */
HR_INLINE void copy_words(struct hr_text_job job, const struct hr_text_room *room, uint32_t size)
{
    uint64_t first = (job.low + size - 1) / size * size;
    uint64_t end = job.high / size * size;
    first = first < job.high ? first : job.high;
    end = end > first ? end : first;
    for (uint64_t place = first + (HR_MEMBER * size); place < end; place += HR_TEAM * size) {
        uint32_t index = find_string(room, place);
        if (size == sizeof(uint32_t)) {
            *(uint32_t *)(void *)(job.to + place) = next_word(job, room, &index, place);
        } else {
            struct hr_four_words four;
            HR_UNROLL
            for (uint32_t i = 0; i < 4; i++) {
                four.words[i] = next_word(job, room, &index, place + (4 * i));
            }
            *(struct hr_four_words *)(void *)(job.to + place) = four;
        }
    }
    uint32_t edge = HR_TEAM - 1 - HR_MEMBER;
    uint64_t place = edge < size ? job.low + edge : end + (edge - size);
    if (edge < 2 * size && place < (edge < size ? first : job.high)) {
        uint32_t index = find_string(room, place);
        job.to[place] = (uint8_t)next_byte(job, room, &index, place);
    }
}

/* A barrier must come between two calls. */
HR_INLINE void hr_copy_strings(struct hr_text_job job, struct hr_span own, uint64_t place,
                               uint64_t round_start, uint64_t round_end)
{
    __shared__ struct hr_text_room room;
    job.low = job.low > round_start ? job.low : round_start;
    job.high = job.high < round_end ? job.high : round_end;
    if (job.low >= job.high) {
        return;
    }
    room.ends[HR_MEMBER] = place + own.size;
    room.shifts[HR_MEMBER] = own.start - place;
    __syncthreads();
    if (job.high - job.low > HR_LONG_ROUND) {
        copy_words(job, &room, sizeof(struct hr_four_words));
    } else {
        copy_words(job, &room, sizeof(uint32_t));
    }
}

#endif

#endif
