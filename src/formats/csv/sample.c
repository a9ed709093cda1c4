#include "formats/csv/sample.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/error.h"
#include "formats/csv/lines.h"
#include "formats/csv/walker.h"

#define PIECE_SIZE (128 * HR_KIB)

/* From here on, two rows will do. */
#define PLENTY (4 * HR_MIB)

#define MAX_PREAMBLE HR_GIB

int hr_csv_sample_open(struct hr_csv_sample *sample, struct hr_csv_text *text,
                       const hr_csv_options *options)
{
    *sample = (struct hr_csv_sample){0};
    int rc = hr_csv_text_open(text, options);
    if (rc == 0) {
        rc = hr_csv_feed_open(&sample->feed, text, HR_ON_THE_SIDE, 0, UINT64_MAX, PIECE_SIZE);
    }
    return rc < 0 ? rc : hr_csv_sample_load(sample, HR_CSV_USUAL_SAMPLE + HR_KIB);
}

int hr_csv_sample_load(struct hr_csv_sample *sample, uint64_t size)
{
    static const char padding[HR_CSV_BLOCK];
    while (!sample->is_whole && sample->size < size) {
        sample->text.length = sample->size;
        if (!sample->feed.has_ended) {
            struct hr_cursor piece;
            int rc = hr_csv_feed_next(&sample->feed, NULL, &piece);
            if (rc < 0) {
                return rc;
            }
            hr_text_append(&sample->text, piece.at, (size_t)(piece.end - piece.at));
        }
        sample->is_whole = sample->feed.has_ended;
        sample->text.length -= sample->is_whole && sample->text.length > 0 &&
                               sample->text.data[sample->text.length - 1] == HR_END_OF_FILE_MARK;
        hr_text_add(&sample->text, sample->is_whole ? "\n" : "");
        sample->size = (uint32_t)sample->text.length;
        hr_text_append(&sample->text, padding, sizeof padding);
        if (sample->text.has_failed) {
            return hr_fail_no_memory();
        }
    }
    return 0;
}

int hr_csv_sample_skip_line(struct hr_csv_sample *sample, uint32_t *offset)
{
    for (;; ++*offset) {
        int rc = *offset < MAX_PREAMBLE ? hr_csv_sample_load(sample, *offset + 2ULL)
                                        : hr_fail_format("over 1 GiB comes before its header");
        if (rc < 0 || *offset >= sample->size) {
            return rc;
        }
        const uint8_t *at = hr_csv_sample_bytes(sample) + *offset;
        if (hr_is_line_end(*at)) {
            *offset += at[0] == '\r' && at[1] == '\n' ? 2 : 1;
            return 0;
        }
    }
}

static bool is_enough(struct hr_csv_walk walk, uint32_t start, uint32_t end, uint32_t rows)
{
    return walk.rows >= rows || (walk.rows >= 2 && end - start >= PLENTY) ||
           end - start > HR_CSV_MAX_ROW_BYTES + PLENTY;
}

static int make_index(struct hr_csv_sample *sample, uint32_t start)
{
    struct hr_csv_grid *grid = &sample->grid;
    struct hr_block block;
    int rc = hr_block_alloc(&block, HR_DEVICE_HOST, hr_csv_events_size(grid->size - start));
    if (rc < 0) {
        return rc;
    }
    struct hr_csv_events *events = (struct hr_csv_events *)block.data;
    struct hr_csv_walk before = {.settled = start};
    sample->walk = before;
    hr_csv_count_text(grid, start, grid->size, &sample->walk, events);
    rc = hr_block_reserve(&sample->index, HR_DEVICE_HOST, hr_csv_index_size(sample->walk));
    if (rc == 0) {
        grid->index = hr_csv_index_in(sample->index.data, sample->walk);
        grid->index.rows[0].first_field = 0;
        grid->row_count = sample->walk.rows;
        hr_csv_index_events(grid->index, start, grid->size, before, events);
    }
    hr_block_free(&block);
    return rc;
}

int hr_csv_sample_index(struct hr_csv_sample *sample, const struct hr_csv_rules *rules,
                        uint32_t start, uint32_t rows, uint64_t bytes)
{
    struct hr_csv_grid *grid = &sample->grid;
    struct hr_csv_walk walk = {0};
    uint32_t end = start;
    do {
        int rc = hr_csv_sample_load(sample, end + bytes + 1); /* one more shows a CRLF whole */
        if (rc < 0) {
            return rc;
        }
        *grid = (struct hr_csv_grid){.rules = rules,
                                     .text = hr_csv_sample_bytes(sample),
                                     .size = (uint32_t)hr_min(end + bytes, sample->size)};
        hr_csv_count_text(grid, end, grid->size, &walk, NULL);
        end = grid->size;
        bytes = hr_min(end - start, PLENTY);
    } while (!hr_csv_sample_has_all(sample) && !is_enough(walk, start, end, rows));
    return make_index(sample, start);
}

void hr_csv_sample_close(struct hr_csv_sample *sample)
{
    hr_csv_feed_close(&sample->feed);
    hr_block_free(&sample->index);
    free(sample->text.data);
    *sample = (struct hr_csv_sample){0};
}
