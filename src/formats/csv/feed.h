/*
 * An input's text in UTF-8, piece by piece:
 *
 *   bytes -> decompress -> convert the encoding -> hold back the footer
 */
#ifndef HR_FORMATS_CSV_FEED_H
#define HR_FORMATS_CSV_FEED_H

#include "base/text.h"
#include "formats/csv/lines.h"
#include "formats/csv/text.h"
#include "input/decompressor.h"

/* Zeroed, it is closed. It must not move while it is open. */
struct hr_csv_feed {
    const struct hr_csv_text *text;
    struct hr_pieces pieces;
    struct hr_decompressor *decompressor;
    struct hr_decoder *decoder;
    struct hr_text held;   /* the last piece, and the lines after it that may be the footer */
    size_t given;          /* the size of that piece */
    struct hr_lines lines; /* counted only for a pipe, which cannot be read again */
    uint64_t used;         /* how far into the input's bytes it has come */
    bool has_ended;
};

/*
 * A plain text's pieces are as those of hr_pieces_open. Any other's are on the host, and start at
 * 0. It must be closed, also after a failure.
 */
int hr_csv_feed_open(struct hr_csv_feed *feed, const struct hr_csv_text *text, int device,
                     uint64_t start, uint64_t end, size_t piece_size);

/* Call it only until it has ended. A piece may be empty, and lasts as one of hr_pieces_next does.
 */
int hr_csv_feed_next(struct hr_csv_feed *feed, void *stream, struct hr_cursor *piece);

void hr_csv_feed_close(struct hr_csv_feed *feed);

/* The number of the line that has the text's byte at `offset`. It reads the input up to there. */
int hr_csv_find_line(const struct hr_csv_text *text, uint64_t offset, uint64_t *line);

/* In plain text, the first offset from `offset` on that is 0, its end, or after an unescaped line
 * end. */
int hr_csv_find_line_start(const struct hr_csv_text *text, uint8_t escape, uint64_t offset,
                           uint64_t *start);

#endif
