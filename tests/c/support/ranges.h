/* Random lists of ranges, and what they should do. */
#ifndef TESTS_SUPPORT_RANGES_H
#define TESTS_SUPPORT_RANGES_H

#include "headrace/ranges.h"
#include "support/gpu.h"

#define MAX_TEST_RANGES 3000

struct range_case {
    hr_ranges ranges;
    int64_t offsets[MAX_TEST_RANGES];
    int64_t sizes[MAX_TEST_RANGES];
    int64_t positions[MAX_TEST_RANGES]; /* filled also where they are packed */
    int64_t counts[MAX_TEST_RANGES];
    size_t buffer_size;
    struct memory on_gpu;
};

enum range_freedom {
    INSIDE_AND_APART, /* for writes */
    INSIDE,
    ANYWHERE
};

/* Of mixed sizes, often near each other, and packed or scattered. The caller frees it. */
struct range_case *range_case_create(uint64_t *random, size_t file_size,
                                     enum range_freedom freedom);
void range_case_free(struct range_case *test);

void range_case_move_to_gpu(struct range_case *test);

/* Does to the copies of the buffer and the file what the transfer should. Returns its bytes. */
uint64_t range_case_apply(const struct range_case *test, bool is_write, char *buffer, char *file,
                          size_t file_size);

/* Reads the case into new memory, and checks all of that and the counts. */
hr_report range_case_read(const struct range_case *test, const struct sample *sample,
                          enum memory_kind kind);

#endif
