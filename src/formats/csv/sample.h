/* The start of a file on the host, which grows as far as the guesses need. */
#ifndef HR_FORMATS_CSV_SAMPLE_H
#define HR_FORMATS_CSV_SAMPLE_H

#include "base/arith.h"
#include "base/text.h"
#include "formats/csv/feed.h"
#include "formats/csv/parse/grid.h"
#include "table/block.h"

#define HR_CSV_USUAL_SAMPLE (256 * HR_KIB)

/* Zeroed, it is closed. */
struct hr_csv_sample {
    struct hr_csv_feed feed;
    struct hr_text text;
    uint32_t size; /* of the text, without what pads it */
    bool is_whole; /* and then it ends in a line end of our own */

    /* From the last indexing. Loading more moves the text, and so ends them. */
    struct hr_block index;
    struct hr_csv_grid grid;
    struct hr_csv_walk walk;
};

/* Opens the text, and loads the usual amount. It must be closed, also after a failure. */
int hr_csv_sample_open(struct hr_csv_sample *sample, struct hr_csv_text *text,
                       const hr_csv_options *options);

/* Makes it at least so large, unless the file is smaller. */
int hr_csv_sample_load(struct hr_csv_sample *sample, uint64_t size);

static inline const uint8_t *hr_csv_sample_bytes(const struct hr_csv_sample *sample)
{
    return (const uint8_t *)sample->text.data;
}

/* Moves `*offset` to the start of the next line, or to the end of the file. */
int hr_csv_sample_skip_line(struct hr_csv_sample *sample, uint32_t *offset);

/*
 * Indexes the rows in at least `bytes` from `start`. It goes on until there are `rows`, or fewer if
 * they are very long; there may be none, if the first is too long or never ends.
 */
int hr_csv_sample_index(struct hr_csv_sample *sample, const struct hr_csv_rules *rules,
                        uint32_t start, uint32_t rows, uint64_t bytes);

/* Whether the last indexing reached the end of the file. */
static inline bool hr_csv_sample_has_all(const struct hr_csv_sample *sample)
{
    return sample->is_whole && sample->grid.size == sample->size;
}

void hr_csv_sample_close(struct hr_csv_sample *sample);

#endif
