/* Turns a file's bytes into UTF-8, piece by piece, on the host. */
#ifndef HR_FORMATS_CSV_DECODER_H
#define HR_FORMATS_CSV_DECODER_H

#include "parse/cursor.h"

/* No byte gives more. */
#define HR_MAX_EXPANSION 4

struct hr_encoding {
    char name[48]; /* iconv's, or "" for UTF-8 */
};

struct hr_decoder;

int hr_decoder_open(const struct hr_encoding *encoding, struct hr_decoder **decoder);

/* Replaces `*piece` by its text, which is the decoder's and is valid until the next call. */
int hr_decoder_run(struct hr_decoder *decoder, struct hr_cursor *piece, bool is_last);

/* Ignores NULL. */
void hr_decoder_close(struct hr_decoder *decoder);

#endif
