#include "formats/csv/feed.h"

#include <string.h>

#include "base/arith.h"
#include "base/error.h"
#include "formats/csv/faults.h"

/* Its text must still fit a batch. */
#define MAX_HOST_PIECE (16 * HR_MIB)

#define MAX_COMPRESSED_PIECE (8 * HR_MIB)

int hr_csv_feed_open(struct hr_csv_feed *feed, const struct hr_csv_text *text, int device,
                     uint64_t start, uint64_t end, size_t piece_size)
{
    *feed = (struct hr_csv_feed){.text = text};
    if (!hr_csv_is_plain(text)) {
        device = device == HR_ON_THE_SIDE ? device : HR_DEVICE_HOST;
        piece_size = hr_min(piece_size, MAX_HOST_PIECE);
    }
    int rc = hr_pieces_open(
        &feed->pieces, text->access, text->origin, device, start, hr_min(end, text->end),
        text->codec != NULL ? hr_min(piece_size, MAX_COMPRESSED_PIECE) : piece_size);
    if (rc == 0 && text->codec != NULL) {
        rc = hr_decompressor_open(text->codec, &feed->pieces, piece_size, &feed->decompressor);
    }
    if (rc == 0 && text->encoding.name[0] != '\0') {
        rc = hr_decoder_open(&text->encoding, &feed->decoder);
    }
    return rc;
}

static int next_bytes(struct hr_csv_feed *feed, void *stream, struct hr_cursor *piece)
{
    struct hr_decompressed next = {0};
    int rc;
    if (feed->decompressor != NULL) {
        rc = hr_decompressor_next(feed->decompressor, &next);
    } else {
        rc = hr_pieces_next(&feed->pieces, stream, &next.bytes);
        next.offset = feed->pieces.offset;
        next.is_last = feed->pieces.has_ended;
    }
    if (rc == 0) {
        *piece = (struct hr_cursor){next.bytes.data, next.bytes.data + next.bytes.size};
        feed->used = next.offset;
        feed->has_ended = next.is_last;
    }
    return rc;
}

/* More text can only move the footer's start down, so what is above it now is no part of it. */
static int hold_back_footer(struct hr_csv_feed *feed, struct hr_cursor *piece)
{
    struct hr_text *held = &feed->held;
    if (feed->given > 0) {
        held->length -= feed->given;
        memmove(held->data, held->data + feed->given, held->length);
    }
    hr_text_append(held, piece->at, (size_t)(piece->end - piece->at));
    if (held->has_failed) {
        return hr_fail_no_memory();
    }
    bool ends_line = feed->has_ended || hr_has_line_end(*piece);
    const uint8_t *start = (const uint8_t *)held->data;
    *piece = (struct hr_cursor){
        start, hr_last_lines((struct hr_cursor){start, start + (ends_line ? held->length : 0)},
                             feed->text->footer_lines)};
    feed->given = (size_t)(piece->end - start);
    return held->length - feed->given > HR_CSV_MAX_ROW_BYTES ? hr_csv_fail_footer() : 0;
}

int hr_csv_feed_next(struct hr_csv_feed *feed, void *stream, struct hr_cursor *piece)
{
    int rc = next_bytes(feed, stream, piece);
    if (rc == 0 && feed->decoder != NULL) {
        rc = hr_decoder_run(feed->decoder, piece, feed->has_ended);
    }
    if (rc == 0 && feed->text->footer_lines > 0) {
        rc = hold_back_footer(feed, piece);
    }
    if (rc == 0 && feed->text->origin->pipe != NULL) {
        hr_lines_count(&feed->lines, *piece);
    }
    return rc;
}

void hr_csv_feed_close(struct hr_csv_feed *feed)
{
    hr_decompressor_close(feed->decompressor); /* first, since its worker reads a piece */
    hr_pieces_close(&feed->pieces);
    hr_decoder_close(feed->decoder);
    free(feed->held.data);
    *feed = (struct hr_csv_feed){0};
}

int hr_csv_find_line(const struct hr_csv_text *text, uint64_t offset, uint64_t *line)
{
    struct hr_csv_feed feed;
    struct hr_lines lines = {0};
    int rc = hr_csv_feed_open(&feed, text, HR_ON_THE_SIDE, 0,
                              hr_csv_is_plain(text) ? offset : UINT64_MAX, 4 * HR_MIB);
    for (struct hr_cursor piece; rc == 0 && offset > 0 && !feed.has_ended;) {
        rc = hr_csv_feed_next(&feed, NULL, &piece);
        if (rc == 0) {
            piece.end = piece.at + hr_min(offset, (uint64_t)(piece.end - piece.at));
            hr_lines_count(&lines, piece);
            offset -= (uint64_t)(piece.end - piece.at);
        }
    }
    hr_csv_feed_close(&feed);
    *line = lines.ended + 1;
    return rc;
}

int hr_csv_find_line_start(const struct hr_csv_text *text, uint8_t escape, uint64_t offset,
                           uint64_t *start)
{
    offset = hr_min(offset, text->end);
    *start = offset - hr_min(offset, 2);
    if (offset == 0) {
        return 0;
    }
    struct hr_csv_feed feed;
    int rc = hr_csv_feed_open(&feed, text, HR_ON_THE_SIDE, *start, UINT64_MAX, 64 * HR_KIB);
    uint8_t before = 0;
    bool is_escaped = false; /* `before` may be */
    bool is_found = false;
    for (struct hr_cursor piece; rc == 0 && !is_found && !feed.has_ended;) {
        rc = hr_csv_feed_next(&feed, NULL, &piece);
        for (; rc == 0 && !is_found && piece.at < piece.end; before = *piece.at++) {
            is_found = *start >= offset && !is_escaped &&
                       (before == '\n' || (before == '\r' && *piece.at != '\n'));
            is_escaped = before == escape && escape != 0;
            *start += !is_found;
        }
    }
    hr_csv_feed_close(&feed);
    return rc;
}
