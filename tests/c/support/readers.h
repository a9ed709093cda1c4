/* Reads of a sample that check every byte, and the sums in the report. */
#ifndef TESTS_SUPPORT_READERS_H
#define TESTS_SUPPORT_READERS_H

#include "support/ranges.h"

void assert_report_adds_up(const hr_report *report);

/* Reads into the middle of new memory, whose other bytes must stay. */
hr_report read_and_check(const struct sample *sample, enum memory_kind kind, size_t offset,
                         size_t size);

/* A thread for each kind of memory reads stretches and ranges, submits, and cancels. */
void read_on_many_threads(const struct sample *sample, uint64_t seed, int steps);

#endif
