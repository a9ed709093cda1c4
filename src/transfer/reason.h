/* Why a transfer took its routes. Each becomes a sentence in the report, in this order. */
#ifndef HR_TRANSFER_REASON_H
#define HR_TRANSFER_REASON_H

#include "headrace/report.h"

/* A sentence that ends in a colon is followed by the text of an error. */
#define HR_REASONS(X)                                                                              \
    X(FILE_FITS, "The file fits in memory, so it is read through the page cache, where the next "  \
                 "read will find it.")                                                             \
    X(CACHE_KEEP, "The setting cache=keep sends everything through the page cache.")               \
    X(ALREADY_CACHED, "Data that was already in the page cache was read from there.")              \
    X(CACHE_BYPASS, "The setting cache=bypass moves data that is not cached with O_DIRECT.")       \
    X(FILE_TOO_LARGE, "The file would crowd out the page cache, so data that is not cached is "    \
                      "read with O_DIRECT.")                                                       \
    X(LARGE_WRITE, "A write of 4 MiB or more goes straight to the disk with O_DIRECT.")            \
    X(SMALL_WRITE, "A write of under 4 MiB goes through the page cache.")                          \
    X(UNALIGNED_EDGES, "O_DIRECT writes whole blocks, so parts of blocks went through the page "   \
                       "cache.")                                                                   \
    X(DIRECT_REFUSED, "O_DIRECT was refused for this file, so the page cache was used:")           \
    X(DIRECT_RETRIED, "Some O_DIRECT calls could not finish, and were repeated through the page "  \
                      "cache.")                                                                    \
    X(RESIDENCY_HIDDEN, "The kernel does not tell this user what is cached of the file, so that "  \
                        "was estimated.")                                                          \
    X(RING_OFF, "The setting io_uring=off leaves O_DIRECT to threads.")                            \
    X(RING_NOT_BUILT, "This build has no liburing, so O_DIRECT ran on threads.")                   \
    X(RING_REFUSED, "io_uring was refused, so O_DIRECT ran on threads:")                           \
    X(HOST_UNALIGNED, "What was not aligned to a page for O_DIRECT was copied through "            \
                      "staging memory.")                                                           \
    X(GPU_STAGED, "GPU memory was reached through staging memory on the host; this version has "   \
                  "no GPUDirect Storage route.")                                                   \
    X(PIN_REFUSED, "The staging memory could not be pinned, so CUDA copied it more slowly:")

enum hr_reason {
#define HR_ENUMERATE(name, sentence) HR_REASON_##name,
    HR_REASONS(HR_ENUMERATE)
#undef HR_ENUMERATE
    HR_REASON_COUNT
};

/* A set of reasons is a uint32_t of these bits. */
#define HR_BECAUSE(name) ((uint32_t)1 << HR_REASON_##name)
_Static_assert(HR_REASON_COUNT <= 32, "a set of reasons has 32 bits");

/* Writes the sentences. `details` has the error's text for each reason that takes one. */
void hr_report_set_reasons(hr_report *report, uint32_t reasons,
                           const char *const details[HR_REASON_COUNT]);

#endif
