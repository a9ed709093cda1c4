/* The fuzz target that Parquet and ORC share. Each format's own file has its mutator. */
#ifndef TESTS_FUZZ_COLUMNAR_H
#define TESTS_FUZZ_COLUMNAR_H

#include "headrace/columnar.h"

extern const struct fuzz_format {
    __typeof__(hr_read_orc) *read;
    __typeof__(hr_scan_orc) *scan;
} fuzz_format;

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *input, size_t size, size_t max_size);

#endif
