/*
 * Finds the rows of a repeated column's pages when no index gives them. Headers of version 2 have
 * a count, but early writers got it wrong and split rows between pages, so the levels decide.
 */
#include <inttypes.h>
#include <string.h>

#include "base/parallel.h"
#include "call/call.h"
#include "codec/host/decoder.h"
#include "formats/parquet/chunk_map.h"

#define ROUND_SIZE (32 * HR_MIB)
#define LENGTH_SIZE sizeof(uint32_t) /* before the levels of version 1 */

/* Pages that are read together. Until all are done, `first_row` holds each one's own rows. */
struct round {
    const struct hr_chunk *chunk;
    struct hr_mapped_page *pages;
    struct hr_range *ranges;
    uint8_t *buffer;
    struct hr_first_error error;
};

static int decompress(const struct hr_chunk *chunk, const struct hr_mapped_page *page,
                      const uint8_t *stored, uint8_t **decoded)
{
    const struct hr_page_header *header = &page->header;
    if (header->size > HR_MAX_CODED_SIZE || header->decoded_size > HR_MAX_CODED_SIZE) {
        return hr_chunk_fail(chunk,
                             "the page at offset %" PRIu64 " has more than 1 GiB, so its "
                             "row group can only be read whole",
                             page->offset);
    }
    *decoded = malloc((size_t)header->decoded_size + HR_SLACK);
    if (*decoded == NULL) {
        return hr_fail_no_memory();
    }
    memset(*decoded + header->decoded_size, 0, HR_SLACK);
    struct hr_coded stream = {.source = (uintptr_t)stored,
                              .destination = (uintptr_t)*decoded,
                              .size = header->size,
                              .decoded_size = header->decoded_size};
    int rc = hr_host_decode(chunk->codec, &stream);
    if (rc == 0 && stream.fault != HR_FAULT_NONE) {
        return hr_chunk_fail(chunk, "the %s data of the page at offset %" PRIu64 " is damaged: %s",
                             hr_codec_title(chunk->codec), page->offset,
                             hr_fault_clause((enum hr_fault)stream.fault));
    }
    return rc;
}

/* LENGTH_SIZE bytes before `stored` are free. */
static int count_page(const struct hr_chunk *chunk, struct hr_mapped_page *page, uint8_t *stored)
{
    struct hr_page_header header = page->header;
    uint8_t *decoded = NULL;
    int rc = 0;
    if (header.type == HR_DATA_PAGE_V2) {
        /* Its levels are those of version 1, but for the length before them. */
        uint32_t length = (uint32_t)hr_min(header.repetition_size, header.size);
        stored -= LENGTH_SIZE;
        memcpy(stored, &length, LENGTH_SIZE);
        header.type = HR_DATA_PAGE;
        header.repetition_encoding = HR_RLE;
        header.decoded_size = length + LENGTH_SIZE;
    } else if (chunk->codec == HR_CODEC_NONE) {
        header.decoded_size = header.size;
    } else {
        rc = decompress(chunk, page, stored, &decoded);
    }
    uint32_t rows = 0;
    if (rc == 0) {
        rc = hr_page_count_rows(&chunk->column->leaf, &header, decoded != NULL ? decoded : stored,
                                &rows, &page->starts_within_row);
        if (rc == -EBADMSG) {
            rc = hr_chunk_fail(chunk, "the levels of the page at offset %" PRIu64 " are invalid",
                               page->offset);
        }
    }
    page->first_row = rows;
    free(decoded);
    return rc;
}

static bool count_pages(void *argument, size_t first, size_t end)
{
    struct round *round = argument;
    for (size_t i = first; i < end; i++) {
        if (count_page(round->chunk, &round->pages[i], round->buffer + round->ranges[i].position) <
            0) {
            hr_first_error_keep(&round->error);
            return false;
        }
    }
    return true;
}

/* Counts as many of the pages as a round holds, and lowers `*count` to that. */
static int count_round(struct round *round, size_t *count, struct hr_call *call)
{
    uint64_t size = LENGTH_SIZE;
    size_t taken = 0;
    for (; taken < *count && size < ROUND_SIZE; taken++) {
        const struct hr_mapped_page *page = &round->pages[taken];
        const struct hr_page_header *header = &page->header;
        uint64_t length = header->type == HR_DATA_PAGE_V2
                              ? hr_min(header->repetition_size, header->size)
                              : header->size;
        round->ranges[taken] = (struct hr_range){page->offset + header->header_size, length, size};
        size += length + HR_SLACK + LENGTH_SIZE;
    }
    *count = taken;
    round->buffer = calloc(1, size);
    int rc = round->buffer == NULL ? hr_fail_no_memory()
                                   : hr_data_file_read_ranges(round->chunk->file, call,
                                                              round->ranges, taken, round->buffer);
    if (rc == 0) {
        struct hr_job_group jobs;
        hr_job_group_init(&jobs);
        hr_parallel_for(&(struct hr_loop){count_pages, round, taken, 1}, &jobs,
                        hr_settings_threads(&call->settings));
        rc = hr_first_error_status(&round->error);
    }
    free(round->buffer);
    return rc < 0 ? rc : hr_call_check(call);
}

static int sum_rows(const struct hr_chunk *chunk, struct hr_chunk_map *map)
{
    uint64_t total = 0;
    for (size_t i = 0; i < map->pages.count; i++) {
        uint64_t rows = hr_mapped_page(map, i)->first_row;
        hr_mapped_page(map, i)->first_row = total;
        total += rows;
    }
    if (hr_mapped_page(map, 0)->starts_within_row) {
        return hr_chunk_fail(chunk, "its first value continues a row");
    }
    if (total != chunk->rows) {
        return hr_chunk_fail(chunk, "it has %" PRIu64 " rows, and its row group %" PRIu64, total,
                             chunk->rows);
    }
    map->has_rows = true;
    return 0;
}

int hr_chunk_count_rows(const struct hr_chunk *chunk, struct hr_call *call)
{
    struct hr_chunk_map *map = hr_chunk_map_of(chunk);
    if (map->has_rows) {
        return 0;
    }
    struct round round = {.chunk = chunk, .ranges = calloc(map->pages.count, sizeof *round.ranges)};
    int rc = round.ranges == NULL            ? hr_fail_no_memory()
             : chunk->codec == HR_CODEC_NONE ? 0
                                             : hr_host_decoder_load(chunk->codec);
    for (size_t done = 0; rc == 0 && done < map->pages.count;) {
        size_t count = map->pages.count - done;
        round.pages = hr_mapped_page(map, done);
        rc = count_round(&round, &count, call);
        done += count;
    }
    free(round.ranges);
    return rc < 0 ? rc : sum_rows(chunk, map);
}
