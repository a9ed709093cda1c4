/* Takes a table's inputs through an engine, batch by batch. Errors have their cause alone. */
#ifndef HR_FORMATS_CSV_READER_H
#define HR_FORMATS_CSV_READER_H

#include "formats/csv/filling.h"
#include "formats/csv/source.h"

/* How far one pass over the inputs has come. */
struct hr_csv_pass {
    size_t part;
    bool is_in_part;
    uint64_t rows;
    uint64_t text_size;
    uint64_t input_size;         /* of the parts that it has finished */
    bool has_skipped_blank_line; /* in this part, and after the last row so far */
};

/* Zero at first, but for the access's call. */
struct hr_csv_reader {
    struct hr_access access;
    struct hr_array origins;
    struct hr_csv_layout layout;
    struct hr_csv_engine *engine;
    struct hr_csv_source source;
    struct hr_csv_filling filling;
    struct hr_csv_pass pass;
    uint64_t start;
    uint64_t end;
    uint64_t nrows;
    uint64_t input_size; /* of all parts; 0 if one is a pipe */
    size_t batch_bytes;
};

/* open.c: `is_scan` makes types final and tables small. It must be closed, also after a failure. */
int hr_csv_reader_open(struct hr_csv_reader *reader, const hr_input *inputs, size_t count,
                       int device, const hr_csv_options *options, bool is_scan);

/* It has no rules yet. The caller closes it. */
int hr_csv_reader_new_engine(const struct hr_csv_reader *reader, int device,
                             struct hr_csv_engine **engine);

/* Names the input in the thread's error, and returns its code. */
int hr_csv_reader_blame(const struct hr_csv_reader *reader);

void hr_csv_reader_close(struct hr_csv_reader *reader);

/* reader.c: indexes the next batch that has rows, or returns HR_END. A fault comes after the rows
 * before it. */
int hr_csv_reader_next(struct hr_csv_reader *reader);

/* How much of the table there has been with this batch, up to 1. */
double hr_csv_reader_share(const struct hr_csv_reader *reader);

/* What is left of the current part, as a multiple of what has been read. 0 if that is not known. */
double hr_csv_reader_rest_of_part(const struct hr_csv_reader *reader);

/* The next batch is then the first. */
void hr_csv_reader_rewind(struct hr_csv_reader *reader);

/* Copies some of the batch's text into a block on the host. */
int hr_csv_reader_fetch(struct hr_csv_reader *reader, uint32_t start, uint32_t end,
                        struct hr_block *block, struct hr_cursor *text);

/* The line of an offset in the batch. */
int hr_csv_reader_line(struct hr_csv_reader *reader, uint32_t offset, uint64_t *line);

/*
 * convert.c: converts the batch, under new types if it needs them, and adds it to the table. New
 * types spoil a table that has rows. From then on batches are only looked at, for other new types.
 */
int hr_csv_reader_convert(struct hr_csv_reader *reader, double share, bool *is_spoiled);

#endif
