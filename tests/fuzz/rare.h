/*
 * Writes valid streams that the libraries rarely or never do, by drawing every choice that a format
 * leaves open. Only the size of their output is tracked, since a library tells what it holds.
 */
#ifndef TESTS_FUZZ_RARE_H
#define TESTS_FUZZ_RARE_H

#include <stdbool.h>

#include "codecs.h"

/* Zero at first, but for the seed. The caller frees `data`. */
struct writer {
    uint8_t *data;
    size_t capacity;
    size_t bits;
    uint32_t position; /* in the output */
    unsigned seed;
    bool is_dense; /* it keeps to the shortest tokens and codes, which fill the kernels' arrays */
};

/* Each adds `size` bytes of output. All but Snappy's may add more. */
void write_snappy(struct writer *writer, uint32_t size, uint32_t piece);
void write_lz4(struct writer *writer, uint32_t size);
void write_deflate(struct writer *writer, uint32_t size);
void write_zstd_frame(struct writer *writer, uint32_t size);

/* No library tells what this one holds, so it writes that to `plain`, which has twice the room. */
void write_lzo(struct writer *writer, uint32_t size, uint8_t *plain);

/* The rest is for those five. */

uint32_t draw(struct writer *writer, uint32_t limit);

/* Up to `most`, with every magnitude and both ends likely. */
uint32_t draw_size(struct writer *writer, uint32_t most);

/* Gives `used` of the symbols a complete code, and the others the length 0. */
void draw_code(struct writer *writer, uint8_t *lengths, uint32_t symbols, uint32_t used,
               uint32_t longest);

/* From the lowest bit on. `put_at` fills in bits that were written as zeros. */
void put(struct writer *writer, uint64_t value, uint32_t count);
void put_at(struct writer *writer, size_t bit, uint64_t value);
void put_noise(struct writer *writer, uint32_t size);
void pad_to_byte(struct writer *writer);

static inline uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

#endif
