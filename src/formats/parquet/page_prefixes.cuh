/* Byte arrays whose lengths are deltas, and which may share a prefix with the one before. */
#ifndef HR_PARQUET_PAGE_PREFIXES_CUH
#define HR_PARQUET_PAGE_PREFIXES_CUH

#include "formats/parquet/page_deltas.cuh"
#include "formats/parquet/page_tasks.h"

/* Turns the lengths from `bounds[1]` on into bounds, and gives the last. It ends with a barrier. */
HR_INLINE uint64_t sum_lengths(uint32_t *bounds, uint32_t count)
{
    uint64_t sum = 0;
    if (HR_MEMBER == 0) {
        bounds[0] = 0;
    }
    for (uint32_t round = 0; round < count; round += HR_TEAM) {
        uint32_t i = round + HR_MEMBER;
        uint32_t length = i < count ? bounds[i + 1] : 0;
        uint64_t total;
        uint64_t before = sum + hr_team_sum(length, &total);
        if (i < count) {
            bounds[i + 1] = (uint32_t)(before + length);
        }
        sum += total;
    }
    hr_team_sync();
    return sum;
}

/* DELTA_LENGTH_BYTE_ARRAY. It leaves the cursor at the bytes. */
HR_INLINE enum hr_page_fault hr_decode_lengths(struct hr_deltas_room *room,
                                               struct hr_page_cursor *in, uint32_t count,
                                               uint32_t *bounds)
{
    if (!hr_decode_deltas(room, in, count, true, bounds + 1, sizeof *bounds)) {
        return HR_PAGE_BAD_DELTAS;
    }
    return sum_lengths(bounds, count) <= hr_bytes_left(in) ? HR_PAGE_SOUND : HR_PAGE_BAD_LENGTHS;
}

HR_INLINE uint32_t *hr_prefix_array(const struct hr_page *page, enum hr_prefix_array which)
{
    uint64_t count = (uint64_t)page->count + 1;
    return HR_ARRAY(uint32_t, page->scratch + (which * count * sizeof(uint32_t)), count);
}

/* Once the prefixes' lengths and the suffixes' bounds are known, finds the strings' bounds. */
HR_INLINE enum hr_page_fault hr_measure_prefixed(const struct hr_page *page, uint32_t count,
                                                 uint32_t *text_size)
{
    uint32_t *bounds = hr_prefix_array(page, HR_PREFIX_BOUNDS);
    const uint32_t *suffixes = hr_prefix_array(page, HR_PREFIX_SUFFIX_BOUNDS);
    const uint32_t *prefixes = hr_prefix_array(page, HR_PREFIX_LENGTHS);
    bool is_wrong = false;
    for (uint32_t i = HR_MEMBER; i < count; i += HR_TEAM) {
        uint64_t length = (uint64_t)prefixes[i] + (suffixes[i + 1] - suffixes[i]);
        uint64_t previous = i > 0 ? (uint64_t)prefixes[i - 1] + (suffixes[i] - suffixes[i - 1]) : 0;
        is_wrong |= prefixes[i] > previous ||
                    (page->type == HR_PARQUET_FIXED_LEN_BYTE_ARRAY && length != page->width);
        bounds[i + 1] = (uint32_t)length;
    }
    if (hr_team_any(is_wrong)) {
        return HR_PAGE_BAD_LENGTHS;
    }
    uint64_t size = sum_lengths(bounds, count);
    *text_size = (uint32_t)size;
    return size <= UINT32_MAX ? HR_PAGE_SOUND : HR_PAGE_TOO_LONG;
}

#ifdef HR_ON_HOST

/* One move of a fixed size is faster. Its excess is overwritten, or else lies in the slack. */
HR_INLINE void copy_with_excess(uint8_t *to, const uint8_t *from, uint32_t size)
{
    if (size <= HR_SLACK / 2) {
        memmove(to, from, HR_SLACK / 2);
    } else {
        memcpy(to, from, size);
    }
}

#else

/*
 * Links each string to the last before it that has a shorter prefix, and so holds the end of this
 * one's in its suffix. A link that another member has not finished still skips only longer ones.
 */
HR_INLINE void link_prefixes(const uint32_t *prefixes, volatile uint32_t *links, uint32_t count)
{
    for (uint32_t i = HR_MEMBER; i < count; i += HR_TEAM) {
        links[i] = i - 1;
    }
    hr_team_sync();
    for (uint32_t i = HR_MEMBER; i < count; i += HR_TEAM) {
        for (uint32_t link = i - 1; prefixes[i] > 0 && prefixes[link] >= prefixes[i];) {
            link = links[link];
            links[i] = link;
        }
    }
    hr_team_sync();
}

#endif

/* Writes the strings of DELTA_BYTE_ARRAY, a warp for each. The host writes them in turn. */
HR_INLINE void hr_unfold_prefixed(const struct hr_page *page)
{
    const uint32_t *bounds = hr_prefix_array(page, HR_PREFIX_BOUNDS);
    const uint32_t *suffix_bounds = hr_prefix_array(page, HR_PREFIX_SUFFIX_BOUNDS);
    const uint32_t *prefixes = hr_prefix_array(page, HR_PREFIX_LENGTHS);
    uint32_t count = page->value_count;
    const uint8_t *suffixes = HR_ARRAY(const uint8_t, page->suffixes, suffix_bounds[count]);
    uint8_t *text = HR_ARRAY(uint8_t, page->text, page->text_size);
#ifdef HR_ON_HOST
    for (uint32_t i = 0; i < count; i++) {
        uint8_t *to = text + bounds[i];
        copy_with_excess(to, text + bounds[i - (i > 0)], prefixes[i]);
        copy_with_excess(to + prefixes[i], suffixes + suffix_bounds[i],
                         suffix_bounds[i + 1] - suffix_bounds[i]);
    }
#else
    uint32_t *links = hr_prefix_array(page, HR_PREFIX_LINKS);
    link_prefixes(prefixes, links, count);
    for (uint32_t i = HR_OWN_WARP; i < count; i += HR_WARPS) {
        uint8_t *to = text + bounds[i];
        for (uint32_t owner = i, end = bounds[i + 1] - bounds[i]; end > 0; owner = links[owner]) {
            uint32_t start = prefixes[owner];
            const uint8_t *from = suffixes + suffix_bounds[owner];
            for (uint32_t at = HR_LANE; at < end - start; at += HR_LANES) {
                to[start + at] = from[at];
            }
            end = start;
        }
    }
#endif
}

#endif
