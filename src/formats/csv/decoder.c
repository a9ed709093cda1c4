#include "formats/csv/decoder.h"

#include <ctype.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "formats/csv/lines.h"
#include "table/block.h"

#define NO_CONVERTER ((iconv_t) - 1)

struct hr_decoder {
    struct hr_encoding encoding;
    iconv_t converter;
    struct hr_block input;
    struct hr_block output;
    struct hr_lines lines;
    uint8_t unfinished[16]; /* the start of a character */
    size_t unfinished_size;
};

/* iconv knows latin1 and utf16le, where Python writes latin-1 and utf-16-le. */
static iconv_t open_without_punctuation(struct hr_encoding encoding)
{
    char *to = encoding.name;
    for (const char *from = encoding.name; *from != '\0'; from++) {
        *to = *from;
        to += isalnum((unsigned char)*from) != 0;
    }
    *to = '\0';
    return to > encoding.name ? iconv_open("UTF-8", encoding.name) : NO_CONVERTER;
}

int hr_decoder_open(const struct hr_encoding *encoding, struct hr_decoder **result)
{
    iconv_t converter = iconv_open("UTF-8", encoding->name);
    converter = converter != NO_CONVERTER ? converter : open_without_punctuation(*encoding);
    if (converter == NO_CONVERTER) {
        return hr_fail_argument("this system's iconv has no encoding '%s'", encoding->name);
    }
    *result = calloc(1, sizeof **result);
    if (*result == NULL) {
        iconv_close(converter);
        return hr_fail_no_memory();
    }
    (*result)->encoding = *encoding;
    (*result)->converter = converter;
    return 0;
}

static int convert(struct hr_decoder *decoder, size_t size, bool is_last, struct hr_cursor *text)
{
    char *from = (char *)decoder->input.data;
    char *to = (char *)decoder->output.data;
    size_t from_left = size;
    size_t to_left = decoder->output.size;
    bool is_valid = iconv(decoder->converter, &from, &from_left, &to, &to_left) != (size_t)-1 ||
                    (errno == EINVAL && !is_last);
    if (is_last) {
        /* Some converters hold a letter back, in case an accent follows. */
        iconv(decoder->converter, NULL, NULL, &to, &to_left);
    }
    *text = (struct hr_cursor){decoder->output.data, (uint8_t *)to};
    hr_lines_count(&decoder->lines, *text);
    size_t unfinished = size - (size_t)(from - (char *)decoder->input.data);
    if (!is_valid || unfinished > sizeof decoder->unfinished) {
        return hr_fail_format("line %" PRIu64 " is not valid %s; set encoding to the file's",
                              decoder->lines.ended + 1, decoder->encoding.name);
    }
    memcpy(decoder->unfinished, from, unfinished);
    decoder->unfinished_size = unfinished;
    return 0;
}

int hr_decoder_run(struct hr_decoder *decoder, struct hr_cursor *piece, bool is_last)
{
    size_t fresh = (size_t)(piece->end - piece->at);
    size_t size = decoder->unfinished_size + fresh;
    int rc = hr_block_reserve(&decoder->input, HR_DEVICE_HOST, size);
    if (rc == 0) {
        rc = hr_block_reserve(&decoder->output, HR_DEVICE_HOST, HR_MAX_EXPANSION * (size + 1));
    }
    if (rc < 0) {
        return rc;
    }
    memcpy(decoder->input.data, decoder->unfinished, decoder->unfinished_size);
    memcpy(decoder->input.data + decoder->unfinished_size, piece->at, fresh);
    return convert(decoder, size, is_last, piece);
}

void hr_decoder_close(struct hr_decoder *decoder)
{
    if (decoder != NULL) {
        iconv_close(decoder->converter);
        hr_block_free(&decoder->input);
        hr_block_free(&decoder->output);
        free(decoder);
    }
}
