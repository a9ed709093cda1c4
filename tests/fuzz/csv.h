/* The CSV reader's fuzz target, for libFuzzer and for the seeded runs of test_csv.c. */
#ifndef TESTS_FUZZ_CSV_H
#define TESTS_FUZZ_CSV_H

#include "headrace/csv.h"

/*
 * The first byte picks options, and the rest is a file. It reads that at once on the host, and in
 * small batches on fuzz_device, and aborts unless the two agree.
 */
int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size);

extern int fuzz_device;
extern size_t fuzz_accepted;

/* Each may be on any device. */
bool tables_are_equal(hr_table *one, hr_table *other);

#endif
