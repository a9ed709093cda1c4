/* The fuzz target for the header parsers, which libFuzzer and a seeded test both drive. */
#ifndef TESTS_FUZZ_HEADERS_H
#define TESTS_FUZZ_HEADERS_H

#include <stddef.h>
#include <stdint.h>

/*
 * The first byte picks the format and the size of the data; the rest is the header's text. Aborts
 * unless the file is refused as malformed, or describes tensors that can be read. Returns 0.
 */
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);

/* How many inputs have been accepted. */
extern size_t fuzz_accepted;

#endif
