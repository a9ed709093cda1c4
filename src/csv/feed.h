/* A file's text in UTF-8, piece by piece, with the next pieces being read meanwhile. */
#ifndef HR_CSV_FEED_H
#define HR_CSV_FEED_H

#include "csv/decoder.h"
#include "transfer/chunks.h"
#include "transfer/series.h"

/* What a call reads, and how. Offsets into the text are those into the file, if that is UTF-8. */
struct hr_csv_input {
    hr_file *file;
    uint64_t file_size;
    hr_override *override;
    hr_override *side_override; /* the same, but for the sample and the like, which need no GDS */
    struct hr_encoding encoding;
    bool has_utf8;            /* its sample had some besides ASCII */
    struct hr_series *series; /* of the call that is running */
};

static inline bool hr_csv_is_decoded(const struct hr_csv_input *input)
{
    return input->encoding.name[0] != '\0';
}

/* Zeroed, it is closed. */
struct hr_csv_feed {
    const struct hr_csv_input *input;
    bool is_on_the_side;
    hr_chunks *chunks;
    hr_buffer *chunk;
    struct hr_decoder *decoder;
    uint64_t size; /* of its part of the file */
    uint64_t left;
};

/* In place of a device: on the host, for a look that is no part of the reading or its report. */
#define HR_ON_THE_SIDE (-100)

/* Pieces come on `device`, unless they are decoded; then they are on the host, and start at 0. */
int hr_csv_feed_open(struct hr_csv_feed *feed, const struct hr_csv_input *input, int device,
                     uint64_t start, uint64_t end, size_t piece_size);

/* Call it only while some is left. The last piece is filled again after the work on `stream`. */
int hr_csv_feed_next(struct hr_csv_feed *feed, void *stream, struct hr_cursor *piece);

void hr_csv_feed_close(struct hr_csv_feed *feed);

/* The number of the line that has the byte at `offset`. It reads the file up to there. */
int hr_csv_find_line(const struct hr_csv_input *input, uint64_t offset, uint64_t *line);

/* The first offset from `offset` on that follows a line end, or is 0 or the file's size. */
int hr_csv_find_line_start(const struct hr_csv_input *input, uint64_t offset, uint64_t *start);

#endif
