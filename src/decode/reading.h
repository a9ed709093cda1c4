/* Reads stretches of files side by side into one window, as one of several reads in flight. */
#ifndef HR_DECODE_READING_H
#define HR_DECODE_READING_H

#include "engine/step.h"

/*
 * A window's first stretch is aligned alike to this in its file and in the window, so that O_DIRECT
 * and cuFile can read a long one in place. The rest abut, so that one copy places many. The kernel
 * that would scatter them has to wait for room on a GPU that is busy decoding.
 */
#define HR_WINDOW_BLOCK 4096

/* One long read beats many, so it takes in what lies between two, such as a page's header. */
static inline uint64_t hr_longest_gap(uint64_t length)
{
    return hr_min(length / 16, HR_WINDOW_BLOCK);
}

/* Sets the range's position, and raises `*size`, which is the window's. */
int hr_window_add(struct hr_extents *extents, hr_file *file, struct hr_range *range,
                  uint64_t *size);

/* `context` is NULL for host memory. */
void hr_window_locate(struct hr_extents *extents, char *memory, uint64_t size,
                      struct hr_context *context);

/* Where the last window ended. Zero at first. */
struct hr_stretch {
    const hr_file *file;
    struct hr_range range;
};

/* Tells the planner how much of the window's first stretch the earlier ones have read. */
void hr_follow_stretch(struct hr_stretch *stretch, struct hr_extents *extents);

/* A server that ignores ranges sends each window from the file's start, so they had best be few. */
bool hr_restarts_each_read(const hr_file *file);

unsigned hr_reads_in_flight(const struct hr_call *call, hr_file *file);

/* A server is slow to answer even a short read, so more of those run side by side. */
#define HR_MAX_READS_IN_FLIGHT 64
unsigned hr_short_reads_in_flight(const struct hr_call *call, hr_file *file, uint64_t size);

/* Begins the step of a read that is one of `sharers`, which divide the connections. */
void hr_window_begin_read(struct hr_call *step, struct hr_call *call,
                          const struct hr_extents *extents, unsigned sharers);

#endif
