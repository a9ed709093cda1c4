/*
 * The decoding kernels' fuzz target, for libFuzzer and for the seeded runs of test_kernels.c. The
 * kernels' source runs on the CPU, in buffers of exact sizes, beside each codec's own library.
 */
#ifndef TESTS_FUZZ_CODECS_H
#define TESTS_FUZZ_CODECS_H

#include <stddef.h>

#include "codec/coded.h"

/* The caller frees `data`. */
struct bytes {
    uint8_t *data;
    size_t size;
};

/* `style` picks a level and options. */
struct bytes compress_with_library(hr_codec codec, struct bytes plain, unsigned style);

/* Gives the kernels' fault. It aborts if they accept other bytes than the library gives. */
enum hr_fault compare_with_library(hr_codec codec, struct bytes stream, size_t decoded_size,
                                   unsigned misalignment);

/* The same for a size that is only a bound. */
enum hr_fault compare_within_bound(hr_codec codec, struct bytes stream, size_t bound,
                                   unsigned misalignment);

/* With the host's decoder alone. `out` gives the room, and gets the true size. */
enum hr_fault decode_on_host(hr_codec codec, struct bytes stream, struct bytes *out);

/* The first two bytes pick a codec and options. The rest is a stream, or is made into one. */
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);

#endif
