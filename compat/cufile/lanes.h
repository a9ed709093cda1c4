/*
 * Lets large blocking reads start a few at a time, in the order of their calls. Each one can keep
 * all the workers busy, so more would only crowd the cores, and would all end together, while their
 * caller could be working on the first.
 */
#ifndef HEADRACE_CUFILE_LANES_H
#define HEADRACE_CUFILE_LANES_H

#include <stddef.h>
#include <stdint.h>

struct lane_pass {
    int64_t *lane; /* NULL for a read that needs none */
    int64_t until;
};

/* Waits for the turn of a read of that size. Thread-safe. */
struct lane_pass enter_lane(size_t size);

/* Leaves errno as it is. */
void leave_lane(struct lane_pass pass);

#endif
