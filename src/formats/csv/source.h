/* Makes batches of text for an engine: the last one's unfinished row, and then the next piece. */
#ifndef HR_FORMATS_CSV_SOURCE_H
#define HR_FORMATS_CSV_SOURCE_H

#include "formats/csv/engine.h"
#include "formats/csv/feed.h"

/* Zeroed, it is closed. */
struct hr_csv_source {
    struct hr_csv_feed feed;
    struct hr_csv_engine *engine;
    struct hr_block text; /* the batch */
    struct hr_block spare;
    size_t batch_bytes;
    uint32_t size;
    uint64_t position; /* of the batch in the file's text */
    uint64_t to_skip;
    bool is_last; /* and then it ends in a line end of our own */
};

/* Starts a closed or stopped one reading from `start` to `end`. It must be closed, also after a
 * failure. */
int hr_csv_source_open(struct hr_csv_source *source, const struct hr_csv_text *text,
                       struct hr_csv_engine *engine, uint64_t start, uint64_t end,
                       size_t batch_bytes);

/* Drops what comes before `data_start`. Call it once, before the first batch. */
void hr_csv_source_skip_to(struct hr_csv_source *source, uint64_t data_start);

/* Drops the first `used` bytes, and adds more. Call it only if this batch is not the last. */
int hr_csv_source_advance(struct hr_csv_source *source, uint32_t used);

/* Drops DOS's mark from the end of the last batch, which has some text of its own. */
int hr_csv_source_drop_end_mark(struct hr_csv_source *source);

/* Keeps only its memory. It first waits for the engine, which may be at work after a failure. */
void hr_csv_source_stop(struct hr_csv_source *source);

void hr_csv_source_close(struct hr_csv_source *source);

#endif
