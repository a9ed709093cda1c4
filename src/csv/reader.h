/* Takes a file through an engine, batch by batch. Errors have their cause alone. */
#ifndef HR_CSV_READER_H
#define HR_CSV_READER_H

#include "csv/filling.h"
#include "csv/source.h"

/* Zero at first, but for the input's file and series. */
struct hr_csv_reader {
    struct hr_csv_input input;
    struct hr_csv_layout layout;
    struct hr_csv_engine *engine;
    struct hr_csv_source source;
    struct hr_csv_filling filling;
    uint64_t start;
    uint64_t end;
    size_t batch_bytes;
    bool may_widen;
    bool wants_last_resort; /* it has failed on text that Windows-1252 would explain */
};

/* `is_scan` makes types final and tables small. It must be closed, also after a failure. */
int hr_csv_reader_open(struct hr_csv_reader *reader, int device, const hr_csv_options *options,
                       bool is_scan);

/* It has no rules yet. The caller closes it. */
int hr_csv_reader_new_engine(const struct hr_csv_reader *reader, int device,
                             struct hr_csv_engine **engine);

/* The next batch is then the first. */
void hr_csv_reader_rewind(struct hr_csv_reader *reader);

/* Indexes the next batch that has rows, or returns HR_END. A fault comes after the rows before it.
 */
int hr_csv_reader_next(struct hr_csv_reader *reader);

#define HR_WIDENED 1

/*
 * widen.c: looks at the batch's misfits, first to last. Returns 0 if there are none, or HR_WIDENED
 * if it has changed the layout so that the batch must be converted again.
 */
int hr_csv_reader_judge(struct hr_csv_reader *reader);

/* Copies some of the batch's text into a block on the host. */
int hr_csv_reader_fetch(struct hr_csv_reader *reader, uint32_t start, uint32_t end,
                        struct hr_block *block, struct hr_cursor *text);

/* The line of an offset in the batch. */
int hr_csv_reader_line(const struct hr_csv_reader *reader, uint32_t offset, uint64_t *line);

void hr_csv_reader_close(struct hr_csv_reader *reader);

#endif
