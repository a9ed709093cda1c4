#include "csv/feed.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "csv/lines.h"
#include "transfer/blocking.h"

/* Its text must still fit a batch. */
#define MAX_DECODED_PIECE (16 * HR_MIB)

int hr_csv_feed_open(struct hr_csv_feed *feed, const struct hr_csv_input *input, int device,
                     uint64_t start, uint64_t end, size_t piece_size)
{
    end = hr_min(end, input->file_size);
    uint64_t size = end - hr_min(start, end);
    *feed = (struct hr_csv_feed){
        .input = input, .is_on_the_side = device == HR_ON_THE_SIDE, .size = size, .left = size};
    device = feed->is_on_the_side || hr_csv_is_decoded(input) ? HR_DEVICE_HOST : device;
    if (hr_csv_is_decoded(input)) {
        piece_size = hr_min(piece_size, MAX_DECODED_PIECE);
        int rc = hr_decoder_open(&input->encoding, &feed->decoder);
        if (rc < 0) {
            return rc;
        }
    }
    return hr_chunks_open(input->file, piece_size, device, start, size,
                          feed->is_on_the_side ? input->side_override : input->override,
                          &feed->chunks);
}

int hr_csv_feed_next(struct hr_csv_feed *feed, void *stream, struct hr_cursor *piece)
{
    struct hr_series *series = feed->input->series;
    hr_buffer_free(feed->chunk);
    feed->chunk = NULL;
    hr_report report = HR_REPORT_INIT;
    int rc = HR_PENDING;
    while (rc == HR_PENDING && (rc = hr_series_check(series)) == 0) {
        rc = hr_chunks_next(feed->chunks, stream, (double)HR_PROGRESS_INTERVAL / HR_SECOND,
                            &feed->chunk, &report);
    }
    if (rc != 0) {
        return rc < 0 ? rc : hr_fail(HR_ERROR_SYSTEM, ENODATA, "the file was shortened");
    }
    if (!feed->is_on_the_side) {
        hr_series_absorb(series, &report);
    }
    feed->left -= report.nbytes;
    const uint8_t *bytes = hr_buffer_data(feed->chunk);
    *piece = (struct hr_cursor){bytes, bytes + report.nbytes};
    return feed->decoder != NULL ? hr_decoder_run(feed->decoder, piece, feed->left == 0) : 0;
}

void hr_csv_feed_close(struct hr_csv_feed *feed)
{
    /* Cancelling the reads ahead would replace the error that may be on its way up. */
    struct hr_saved_error error;
    hr_error_save(&error);
    hr_chunks_close(feed->chunks);
    hr_buffer_free(feed->chunk);
    hr_decoder_close(feed->decoder);
    *feed = (struct hr_csv_feed){0};
    hr_error_restore(&error);
}

int hr_csv_find_line(const struct hr_csv_input *input, uint64_t offset, uint64_t *line)
{
    struct hr_csv_feed feed;
    struct hr_lines lines = {0};
    int rc = hr_csv_feed_open(&feed, input, HR_ON_THE_SIDE, 0,
                              hr_csv_is_decoded(input) ? UINT64_MAX : offset, 4 * HR_MIB);
    for (struct hr_cursor piece; rc == 0 && offset > 0 && feed.left > 0;) {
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

int hr_csv_find_line_start(const struct hr_csv_input *input, uint64_t offset, uint64_t *start)
{
    *start = hr_min(offset, input->file_size);
    if (*start == 0) {
        return 0;
    }
    struct hr_csv_feed feed;
    int rc = hr_csv_feed_open(&feed, input, HR_ON_THE_SIDE, --*start, UINT64_MAX, 64 * HR_KIB);
    uint8_t before = 0;
    bool is_found = false;
    for (struct hr_cursor piece; rc == 0 && !is_found && feed.left > 0;) {
        rc = hr_csv_feed_next(&feed, NULL, &piece);
        for (; rc == 0 && !is_found && piece.at < piece.end; before = *piece.at++) {
            is_found = before == '\n' || (before == '\r' && *piece.at != '\n');
            *start += !is_found;
        }
    }
    hr_csv_feed_close(&feed);
    return rc;
}
