/*
 * Finds the bounds of PLAIN byte arrays, where each length locates the next. Each member takes a
 * stretch of the page, guesses where its first length is, and follows that chain. One member then
 * joins the chains, and follows the true one itself through any stretch that was guessed wrong.
 */
#ifndef HR_PARQUET_PAGE_STRINGS_CUH
#define HR_PARQUET_PAGE_STRINGS_CUH

#include "formats/parquet/page_cursor.cuh"

#define LENGTH_SIZE 4U
#define NO_CHAIN UINT32_MAX

/* Among longer strings a member gives up, since there are then few to follow. */
#define LONGEST_GUESS 2048U

struct chain {
    uint32_t start; /* in its stretch, or NO_CHAIN */
    uint32_t end;   /* the first length past the stretch, or NO_CHAIN if it breaks */
    uint32_t count; /* of its whole strings */
};

struct hr_strings_room {
    struct chain chains[HR_TEAM];
};

/* Where the next length is, or NO_CHAIN if the page cannot hold this string. */
HR_INLINE uint32_t after_string(struct hr_page_cursor page, uint32_t at)
{
    uint32_t length = hr_load32(page.bytes + at);
    return (uint64_t)at + LENGTH_SIZE + length <= page.size ? at + LENGTH_SIZE + length : NO_CHAIN;
}

/* Writes where up to `most` of its strings end, unless `ends` is NULL. */
HR_INLINE struct chain follow_chain(struct hr_page_cursor page, uint32_t start, uint32_t limit,
                                    uint32_t *ends, uint32_t most)
{
    struct chain chain = {start, start, 0};
    while (chain.end < limit && chain.count < most) {
        hr_prefetch(page.bytes + chain.end + HR_READ_AHEAD);
        chain.end = after_string(page, chain.end);
        if (chain.end != NO_CHAIN && ends != (uint32_t *)0) {
            ends[chain.count] = chain.end;
        }
        chain.count += chain.end != NO_CHAIN;
    }
    return chain;
}

/*
 * The byte before a length and its first three also look like one, so the guess is the last of
 * several neighbours. The second string must fit too.
 */
HR_INLINE uint32_t guess_start(struct hr_page_cursor page, uint32_t first, uint32_t limit)
{
    uint32_t word = hr_load32(page.bytes + first);
    for (uint32_t at = first; at < hr_least(limit, first + LONGEST_GUESS); at++) {
        uint32_t next_word = word >> 8 | (uint32_t)page.bytes[at + LENGTH_SIZE] << 24;
        if (word <= page.size - at && (word == 0 || next_word > page.size - at)) {
            uint32_t next = after_string(page, at);
            if (next == page.size || (next != NO_CHAIN && after_string(page, next) != NO_CHAIN)) {
                return at;
            }
        }
        word = next_word;
    }
    return NO_CHAIN;
}

HR_INLINE void join_chains(struct hr_strings_room *room, struct hr_page_cursor page,
                           uint32_t stretch)
{
    uint32_t at = 0;
    for (uint32_t i = 0; i < HR_TEAM; i++) {
        if (room->chains[i].start != at) {
            room->chains[i] = follow_chain(page, at, hr_least((i + 1) * stretch, page.size),
                                           (uint32_t *)0, UINT32_MAX);
        }
        at = room->chains[i].end;
    }
}

/* Bytes may follow the last string. It ends with a barrier. */
HR_INLINE bool hr_find_strings(struct hr_strings_room *room, struct hr_page_cursor page,
                               uint32_t count, uint32_t *bounds)
{
    if (HR_MEMBER == 0) {
        bounds[0] = 0;
    }
    if (HR_TEAM == 1) {
        return follow_chain(page, 0, page.size, bounds + 1, count).count == count;
    }
    uint32_t stretch = (page.size / HR_TEAM) + 1;
    uint32_t first = hr_least(HR_MEMBER * stretch, page.size);
    uint32_t limit = hr_least(first + stretch, page.size);
    uint32_t start = HR_MEMBER == 0 ? 0 : guess_start(page, first, limit);
    room->chains[HR_MEMBER] = follow_chain(page, start, limit, (uint32_t *)0, UINT32_MAX);
    hr_team_sync();
    if (HR_MEMBER == 0) {
        join_chains(room, page, stretch);
    }
    hr_team_sync();
    struct chain chain = room->chains[HR_MEMBER];
    uint64_t total;
    uint32_t before = hr_least((uint32_t)hr_team_sum(chain.count, &total), count);
    follow_chain(page, chain.start, limit, bounds + 1 + before, count - before);
    hr_team_sync();
    return total >= count;
}

#endif
