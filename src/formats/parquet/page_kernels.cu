/* Finds a unit's pages, checks them, and decodes each as far as its segments need. */
#include "columnar/segment.h"
#include "formats/parquet/page_header.cuh"
#include "formats/parquet/page_levels.cuh"
#include "formats/parquet/page_prefixes.cuh"
#include "formats/parquet/page_strings.cuh"

#ifdef HR_ON_HOST
#include "base/crc32.h"
#else
#include "codec/gpu/crc32.cuh"
#endif

HR_INLINE enum hr_header_outcome walk_range(struct hr_page_walk *walk, uint64_t start,
                                            uint64_t size)
{
    const uint8_t *bytes = HR_ARRAY(const uint8_t, start, size);
    struct hr_found_page *pages = HR_ARRAY(struct hr_found_page, walk->pages, walk->capacity);
    for (uint64_t at = 0;
         at < size && (walk->wanted_values == 0 || walk->values < walk->wanted_values);) {
        struct hr_found_page page;
        enum hr_header_outcome outcome = hr_parse_page_header(
            bytes + at, size - at < INT32_MAX ? (uint32_t)(size - at) : INT32_MAX, &page.header);
        page.body = start + at + page.header.header_size;
        at += (uint64_t)page.header.header_size + page.header.size;
        if (outcome != HR_HEADER_SOUND || at > size) {
            return outcome != HR_HEADER_SOUND ? outcome : HR_HEADER_CUT_SHORT;
        }
        if (walk->count < walk->capacity) {
            pages[walk->count] = page;
        }
        walk->count++;
        walk->values += hr_page_has_data(&page.header) ? page.header.value_count : 0;
    }
    return HR_HEADER_SOUND;
}

HR_INLINE void walk_pages(struct hr_page_walk *given, uint32_t part)
{
    (void)part;
    if (HR_MEMBER == 0) {
        struct hr_page_walk walk = *given;
        HR_NO_UNROLL
        for (uint32_t i = 0; i < 2 && given->sizes[i] > 0 && walk.outcome == HR_HEADER_SOUND; i++) {
            walk.outcome = walk_range(&walk, given->starts[i], given->sizes[i]);
        }
        *given = walk;
    }
}

HR_TASK_KERNEL(hr_walk_pages, 4, struct hr_page_walk, walk_pages)

HR_INLINE void check_page(struct hr_page_checksum *task, uint32_t part)
{
    (void)part;
    const uint8_t *bytes = HR_ARRAY(const uint8_t, task->body, task->size);
#ifdef HR_ON_HOST
    uint32_t found = hr_crc32(bytes, task->size);
#else
    __shared__ struct hr_crc_tables tables;
    uint32_t found = hr_block_crc32(bytes, task->size, &tables);
#endif
    if (HR_MEMBER == 0) {
        task->checksum ^= found;
    }
}

HR_TASK_KERNEL(hr_check_pages, 6, struct hr_page_checksum, check_page)

/* Each step that uses it ends with a barrier. */
union room {
    struct hr_runs_room runs;
    struct hr_deltas_room deltas;
    struct hr_strings_room strings;
};

/* What all members have found out so far. */
struct findings {
    struct hr_page_cursor in; /* over the page's data */
    bool has_definitions;     /* or else all are the greatest */
    bool starts_within_row;
    uint32_t first;
    uint32_t end;
    uint32_t rows;
    uint32_t value_count;
    uint32_t text_size;
};

HR_INLINE void find_rows(const struct hr_page *page, struct findings *found)
{
    found->first =
        page->skipped_rows != HR_ALL_ROWS ? hr_least(page->skipped_rows, page->count) : 0;
    found->end = hr_least(page->last_rows, page->count);
    if (page->max_repetition == 0) {
        found->first = hr_least(found->first, found->end);
        found->rows = found->end - found->first;
        return;
    }
    const uint8_t *levels = HR_ARRAY(const uint8_t, page->repetitions, page->count);
    if (page->last_rows != HR_ALL_ROWS) {
        found->end = hr_find_row(levels, page->count, page->last_rows);
    }
    if (page->skipped_rows != HR_ALL_ROWS) {
        found->first = hr_find_row(levels, found->end, page->skipped_rows);
    }
    found->rows = hr_count_level(levels, found->first, found->end, 0);
    found->starts_within_row = found->first < found->end && levels[found->first] != 0;
}

HR_INLINE bool decode_levels(union room *room, const struct hr_page *page, struct findings *found)
{
    uint32_t size = page->repetition_size + page->definition_size;
    bool is_v2 = page->page_type == HR_DATA_PAGE_V2;
    struct hr_page_cursor in = found->in;
    if (is_v2) {
        in.bytes = HR_ARRAY(const uint8_t, page->levels, size);
        in.size = size;
    }
    struct hr_levels repetitions = hr_take_levels(page, &in, page->max_repetition,
                                                  page->repetition_encoding, page->repetition_size);
    struct hr_levels definitions = hr_take_levels(page, &in, page->max_definition,
                                                  page->definition_encoding, page->definition_size);
    found->in.at = is_v2 ? 0 : in.at;
    if (!hr_cursor_is_sound(&in) ||
        (page->max_repetition > 0 &&
         !hr_expand_levels(&room->runs, repetitions,
                           HR_ARRAY(uint8_t, page->repetitions, page->count)))) {
        return false;
    }
    if (page->max_definition > 0 &&
        (definitions.encoding != HR_RLE || !hr_is_one_run(definitions.job, page->max_definition))) {
        uint8_t *levels = HR_ARRAY(uint8_t, page->definitions, page->count);
        if (!hr_expand_levels(&room->runs, definitions, levels)) {
            return false;
        }
        found->value_count = hr_count_level(levels, 0, page->count, page->max_definition);
        found->has_definitions = found->value_count < page->count;
    }
    find_rows(page, found);
    return true;
}

HR_INLINE enum hr_page_fault decode_plain(union room *room, const struct hr_page *page,
                                          const struct findings *found)
{
    uint64_t count = found->value_count;
    bool is_text = page->type == HR_PARQUET_BYTE_ARRAY;
    uint64_t least_size = page->type == HR_PARQUET_BOOLEAN
                              ? (count + 7) / 8
                              : count * (is_text ? LENGTH_SIZE : page->width);
    if (least_size > hr_bytes_left(&found->in)) {
        return HR_PAGE_CUT_SHORT;
    }
    if (!is_text) {
        return HR_PAGE_SOUND;
    }
    uint32_t *bounds = HR_ARRAY(uint32_t, page->scratch, count + 1);
    if (hr_find_strings(&room->strings, hr_rest_of(&found->in), (uint32_t)count, bounds)) {
        return HR_PAGE_SOUND;
    }
    /* Other pages are measured by a dictionary before its fault is known, so it must be safe. */
    for (uint32_t i = HR_MEMBER; i <= count; i += HR_TEAM) {
        bounds[i] = i * LENGTH_SIZE;
    }
    return HR_PAGE_CUT_SHORT;
}

/* Dictionary indexes, and booleans in runs. */
HR_INLINE enum hr_page_fault decode_runs(union room *room, const struct hr_page *page,
                                         struct findings *found)
{
    struct hr_runs_job job = {found->in, 1, found->value_count, 2};
    if (page->encoding == HR_RLE) {
        job.in = hr_take_counted(&found->in);
    } else {
        job.bits = hr_next_byte(&job.in);
        job.limit = page->dictionary_count;
    }
    void *out = HR_ARRAY(uint8_t, page->scratch, (uint64_t)job.count * page->index_width);
    enum hr_runs_outcome outcome =
        job.bits > 32            ? HR_RUNS_INVALID
        : page->index_width == 1 ? hr_expand_runs(&room->runs, job, out, 1)
        : page->index_width == 2 ? hr_expand_runs(&room->runs, job, out, 2)
                                 : hr_expand_runs(&room->runs, job, out, 4);
    return outcome == HR_RUNS_SOUND                                 ? HR_PAGE_SOUND
           : outcome == HR_RUNS_INVALID || page->encoding == HR_RLE ? HR_PAGE_BAD_RUNS
                                                                    : HR_PAGE_BAD_INDEXES;
}

HR_INLINE void join_bytes(const uint8_t *from, uint64_t stride, uint32_t count, uint32_t width,
                          uint8_t *to)
{
    for (uint64_t i = HR_MEMBER; i < count; i += HR_TEAM) {
        for (uint32_t k = 0; k < width; k += width % 4 == 0 ? 4 : 1) {
            const uint8_t *byte = from + (k * stride) + i;
            if (width % 4 == 0) {
                *(uint32_t *)(void *)(to + (i * width) + k) = byte[0] | byte[stride] << 8 |
                                                              byte[2 * stride] << 16 |
                                                              (uint32_t)byte[3 * stride] << 24;
            } else {
                to[(i * width) + k] = *byte;
            }
        }
    }
}

HR_INLINE enum hr_page_fault decode_split(const struct hr_page *page, const struct findings *found)
{
    struct hr_page_cursor in = hr_rest_of(&found->in);
    uint32_t width = page->width;
    if (in.size % width != 0 || in.size / width < found->value_count) {
        return HR_PAGE_CUT_SHORT;
    }
    uint64_t count = found->value_count;
    uint8_t *out = HR_ARRAY(uint8_t, page->scratch, count *width);
    /* With a constant width, the host's compiler makes vectors of it. */
    if (HR_TEAM == 1 && width == 4) {
        join_bytes(in.bytes, in.size / 4, found->value_count, 4, out);
    } else if (HR_TEAM == 1 && width == 8) {
        join_bytes(in.bytes, in.size / 8, found->value_count, 8, out);
    } else {
        join_bytes(in.bytes, in.size / width, found->value_count, width, out);
    }
    return HR_PAGE_SOUND;
}

HR_INLINE enum hr_page_fault decode_deltas(union room *room, const struct hr_page *page,
                                           struct findings *found)
{
    uint32_t count = found->value_count;
    if (page->encoding == HR_DELTA_BINARY_PACKED) {
        void *out = HR_ARRAY(uint8_t, page->scratch, (uint64_t)count * page->width);
        return hr_decode_deltas(&room->deltas, &found->in, count, false, out, page->width)
                   ? HR_PAGE_SOUND
                   : HR_PAGE_BAD_DELTAS;
    }
    bool has_prefixes = page->encoding == HR_DELTA_BYTE_ARRAY;
    if (has_prefixes && !hr_decode_deltas(&room->deltas, &found->in, count, true,
                                          hr_prefix_array(page, HR_PREFIX_LENGTHS), 4)) {
        return HR_PAGE_BAD_DELTAS;
    }
    enum hr_page_fault fault = hr_decode_lengths(
        &room->deltas, &found->in, count,
        hr_prefix_array(page, has_prefixes ? HR_PREFIX_SUFFIX_BOUNDS : HR_PREFIX_BOUNDS));
    return fault == HR_PAGE_SOUND && has_prefixes
               ? hr_measure_prefixed(page, count, &found->text_size)
               : fault;
}

HR_INLINE enum hr_page_fault decode_values(union room *room, const struct hr_page *page,
                                           struct findings *found)
{
    switch (page->encoding) {
    case HR_PLAIN:
        return decode_plain(room, page, found);
    case HR_RLE:
    case HR_RLE_DICTIONARY:
        return decode_runs(room, page, found);
    case HR_BYTE_STREAM_SPLIT:
        return decode_split(page, found);
    default:
        return decode_deltas(room, page, found);
    }
}

HR_INLINE void complete_segments(const struct hr_page *page, const struct findings *found)
{
    for (uint32_t i = HR_MEMBER; i < page->segment_count; i += HR_TEAM) {
        struct hr_segment *segment =
            HR_ARRAY(struct hr_segment, page->segments, page->segment_count) + i;
        segment->first = found->first;
        segment->end = found->end;
        segment->definitions = found->has_definitions ? page->definitions : 0;
        if (i + 1 == page->segment_count &&
            (page->encoding == HR_PLAIN || page->encoding == HR_DELTA_LENGTH_BYTE_ARRAY)) {
            segment->values = page->data + hr_least(found->in.at, page->size);
        }
    }
}

HR_INLINE void decode_page(struct hr_page *given, uint32_t part)
{
    (void)part;
    HR_SHARED union room room;
    const struct hr_page *page = given;
    struct findings found = {
        {HR_ARRAY(const uint8_t, page->data, page->size), 0, page->size, false},
        false,
        false,
        0,
        0,
        0,
        page->count,
        0};
    enum hr_page_fault fault =
        decode_levels(&room, page, &found) ? HR_PAGE_SOUND : HR_PAGE_BAD_LEVELS;
    if (fault == HR_PAGE_SOUND && found.value_count > 0) {
        fault = decode_values(&room, page, &found);
    }
    found.end = fault == HR_PAGE_SOUND ? found.end : found.first;
    complete_segments(page, &found);
    if (HR_MEMBER == 0) {
        given->fault = fault;
        given->rows = found.rows;
        given->starts_within_row = found.starts_within_row;
        given->value_count = found.value_count;
        given->text_size = found.text_size;
        given->suffixes = page->data + found.in.at;
    }
}

HR_TASK_KERNEL(hr_decode_pages, 4, struct hr_page, decode_page)

HR_INLINE void unfold_page(const struct hr_page *page, uint32_t part)
{
    (void)part;
    if (page->text != 0) {
        hr_unfold_prefixed(page);
        if (HR_MEMBER == 0) {
            HR_ARRAY(struct hr_segment, page->segments, page->segment_count)
            [page->segment_count - 1].values = page->text;
        }
    }
}

HR_TASK_KERNEL(hr_unfold_pages, 6, struct hr_page, unfold_page)
