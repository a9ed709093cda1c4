/* Test files, their bytes, and the checks that most tests share. */
#ifndef TESTS_SUPPORT_FILES_H
#define TESTS_SUPPORT_FILES_H

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/arith.h"
#include "base/clock.h"
#include "headrace/io.h"

#define SKIP_UNLESS(condition, why)                                                                \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            print_message("skipped: %s\n", why);                                                   \
            skip();                                                                                \
        }                                                                                          \
    } while (0)

#define assert_ok(call) check_ok(call, __FILE__, __LINE__)
void check_ok(int rc, const char *file, int line);

/* The call gave this errno, with a message that contains `words`. */
#define assert_error(call, errnum, words) check_error(call, errnum, words, __FILE__, __LINE__)
void check_error(int rc, int errnum, const char *words, const char *file, int line);

/* A test after which the settings, the faults and the double are as they were at the start. */
#define TEST(function) cmocka_unit_test_teardown(function, restore_defaults)
int restore_defaults(void **state);

/* HEADRACE_TEST_SEED, or a fixed one. It is printed, so that a failure can be repeated. */
uint64_t test_seed(void);
uint64_t random_below(uint64_t *state, uint64_t limit);

/* As likely to be near 10 as near a million, and often a round number or next to one. */
uint64_t random_size(uint64_t *state, uint64_t limit);

/* Page-aligned; the caller frees it. Each call gives other bytes. */
char *random_bytes(size_t size);

/* A synced file of random bytes in the working directory, open in mode r+. */
struct sample {
    char path[64];
    int fd;
    size_t size;
    char *bytes;
    hr_file *file;
};

struct sample sample_create(size_t size);
void sample_destroy(struct sample *sample);

/* The file holds exactly `size` bytes, equal to `bytes`. */
void assert_file_holds(const struct sample *sample, const char *bytes, size_t size);

void sample_evict(const struct sample *sample);
uint64_t sample_cached_bytes(const struct sample *sample);

/* A cold sample. Skips the test where the working directory has no O_DIRECT. */
struct sample sample_create_cold(size_t size);

bool report_mentions(const hr_report *report, const char *words);

/* It waits for that, since on a busy machine a thread may seem to stall and add to the arena. */
void assert_staging_returns_to(uint64_t cap);

/* Entries in a folder such as /proc/self/fd. */
int count_entries(const char *folder);

/* Runs `body` in a forked child, which has ten seconds, and expects it to return true. */
void assert_in_child(bool (*body)(void *), void *argument);

#endif
