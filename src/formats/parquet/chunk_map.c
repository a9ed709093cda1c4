#include "formats/parquet/chunk_map.h"

#include <inttypes.h>
#include <string.h>

#include "call/call.h"

#define LOCAL_WINDOW 512
#define REMOTE_WINDOW (4 * HR_MIB)
#define MAX_REMOTE_WINDOW (32 * HR_MIB)
#define ROUND_SIZE (64 * HR_MIB)
#define MAX_HEADER_SIZE (64 * HR_MIB)

/* Follows the chain of headers of a chunk that has no offset index. */
struct walker {
    const struct hr_chunk *chunk;
    struct hr_chunk_map *map;
    uint64_t offset; /* of the next header */
    uint64_t values; /* before it */
    uint64_t window; /* the bytes to read there */
};

struct hr_chunk_map *hr_chunk_map_of(const struct hr_chunk *chunk)
{
    const struct hr_parquet_footer *footer = hr_footer_of(chunk->file);
    return &footer->maps[chunk->column - footer->columns];
}

void hr_chunk_map_clear(struct hr_chunk_map *map)
{
    free(map->pages.items);
    *map = (struct hr_chunk_map){0};
}

static bool is_done(const struct walker *walker)
{
    return walker->values == (uint64_t)walker->chunk->claims->value_count;
}

static int take_page(struct walker *walker, const struct hr_page_header *header)
{
    const struct hr_chunk *chunk = walker->chunk;
    uint64_t offset = walker->offset;
    walker->offset += (uint64_t)header->header_size + header->size;
    if (walker->offset > chunk->end) {
        return hr_chunk_fail(chunk, "the page at offset %" PRIu64 " passes its end", offset);
    }
    if (header->type == HR_DICTIONARY_PAGE) {
        if (walker->values > 0 || walker->map->dictionary_end > chunk->start) {
            return hr_chunk_fail(chunk, "it has a dictionary after its first page");
        }
        walker->map->dictionary_end = walker->offset;
    }
    if (!hr_page_has_values(header)) {
        return 0;
    }
    struct hr_mapped_page *page = hr_array_add(&walker->map->pages, sizeof *page);
    if (page == NULL) {
        return hr_fail_no_memory();
    }
    *page = (struct hr_mapped_page){offset, walker->offset, walker->values, false, *header};
    walker->values += header->value_count;
    return walker->values > (uint64_t)chunk->claims->value_count
               ? hr_chunk_fail(chunk, "its pages have more values than the footer says")
               : 0;
}

/* Takes the headers in a window, which starts with one. */
static int walk_window(struct walker *walker, struct hr_range window, const uint8_t *buffer)
{
    uint64_t end = window.offset + window.length;
    int rc = 0;
    while (rc == 0 && !is_done(walker) && walker->offset < end) {
        struct hr_page_header header;
        enum hr_header_outcome outcome =
            hr_page_header_parse(buffer + window.position + (walker->offset - window.offset),
                                 end - walker->offset, &header);
        if (outcome == HR_HEADER_CUT_SHORT && end < walker->chunk->end &&
            end - walker->offset < MAX_HEADER_SIZE) {
            walker->window *= walker->offset == window.offset ? 4 : 1;
            return 0;
        }
        rc = outcome == HR_HEADER_SOUND
                 ? take_page(walker, &header)
                 : hr_chunk_fail(walker->chunk,
                                 "the header of the page at offset %" PRIu64 " is damaged",
                                 walker->offset);
    }
    if (rc == 0 && !is_done(walker) && walker->offset == walker->chunk->end) {
        return hr_chunk_fail(walker->chunk, "its pages have fewer values than the footer says");
    }
    return rc;
}

/* Windows of short pages skip nothing, so a server had better send many at once. */
static void widen_window(struct walker *walker, struct hr_range last, size_t pages_in_it)
{
    if (hr_is_remote(walker->chunk->file) && pages_in_it > 1 && last.length < MAX_REMOTE_WINDOW) {
        walker->window = hr_max(walker->window, hr_min(8 * last.length, MAX_REMOTE_WINDOW));
    }
}

/* Reads a window for each of the first walkers at once, and moves them on. */
static int walk_round(struct walker *walkers, size_t count, struct hr_range *windows,
                      struct hr_call *call)
{
    uint64_t size = 0;
    size_t taken = 0;
    for (; taken < count && size < ROUND_SIZE; taken++) {
        const struct walker *walker = &walkers[taken];
        uint64_t length = hr_min(walker->window, walker->chunk->end - walker->offset);
        windows[taken] = (struct hr_range){walker->offset, length, size};
        size += length;
    }
    uint8_t *buffer = malloc(size + HR_SLACK);
    if (buffer == NULL) {
        return hr_fail_no_memory();
    }
    memset(buffer + size, 0, HR_SLACK);
    int rc = hr_data_file_read_ranges(walkers->chunk->file, call, windows, taken, buffer);
    for (size_t i = 0; rc == 0 && i < taken; i++) {
        size_t known = walkers[i].map->pages.count;
        rc = walk_window(&walkers[i], windows[i], buffer);
        widen_window(&walkers[i], windows[i], walkers[i].map->pages.count - known);
    }
    free(buffer);
    return rc < 0 ? rc : hr_call_check(call);
}

static int walk(struct walker *walkers, size_t count, struct hr_call *call)
{
    struct hr_range *windows = calloc(count, sizeof *windows);
    int rc = windows != NULL ? 0 : hr_fail_no_memory();
    while (rc == 0 && count > 0) {
        rc = walk_round(walkers, count, windows, call);
        size_t left = 0;
        for (size_t i = 0; i < count; i++) {
            if (!is_done(&walkers[i])) {
                walkers[left++] = walkers[i];
            }
        }
        count = left;
    }
    free(windows);
    return rc;
}

/* Maps it from its offset index, or else adds a walker for it. */
static int begin_map(const struct hr_chunk *chunk, struct hr_call *call, struct hr_array *walkers)
{
    struct hr_chunk_map *map = hr_chunk_map_of(chunk);
    if (map->pages.count > 0 && map->group == chunk->group) {
        return 0;
    }
    hr_chunk_map_clear(map);
    map->group = chunk->group;
    int rc = hr_offset_index_read(chunk, call, &map->pages);
    if (rc < 0) {
        return rc;
    }
    map->has_headers = map->pages.count == 0;
    map->has_rows = !map->has_headers || chunk->column->leaf.max_repetition == 0;
    map->dictionary_end = map->has_headers ? chunk->start : hr_mapped_page(map, 0)->offset;
    if (map->has_headers) {
        struct walker *walker = hr_array_add(walkers, sizeof *walker);
        if (walker == NULL) {
            return hr_fail_no_memory();
        }
        uint64_t window = hr_is_remote(chunk->file) ? REMOTE_WINDOW : LOCAL_WINDOW;
        *walker = (struct walker){chunk, map, .offset = chunk->start, .window = window};
    }
    return 0;
}

int hr_chunks_map(const struct hr_chunk *const *chunks, size_t count, struct hr_call *call)
{
    if (count == 0) {
        return 0;
    }
    struct hr_parquet_footer *footer = hr_footer_of(chunks[0]->file);
    if (footer->maps == NULL) {
        footer->maps = calloc(footer->column_count, sizeof *footer->maps);
    }
    if (footer->maps == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_array walkers = {0};
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = begin_map(chunks[i], call, &walkers);
    }
    if (rc == 0 && walkers.count > 0) {
        rc = walk(walkers.items, walkers.count, call);
    }
    for (size_t i = 0; rc < 0 && i < count; i++) {
        hr_chunk_map_clear(hr_chunk_map_of(chunks[i]));
    }
    free(walkers.items);
    return rc;
}
