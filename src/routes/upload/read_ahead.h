/*
 * Gives a sender's connections their bytes. For a payload on a GPU, each connection has a window
 * of staging memory, which is refilled while the bytes that it last held are being sent.
 *
 * The slots are leased only while the arena has some to spare. A connection without a window
 * waits for each copy.
 */
#ifndef HR_ROUTES_UPLOAD_READ_AHEAD_H
#define HR_ROUTES_UPLOAD_READ_AHEAD_H

#include "routes/upload/payload.h"
#include "routes/upload/tuning.h"
#include "staging/arena.h"

/* Zero at first, but for the first three. For one thread at a time. */
struct hr_read_ahead {
    struct hr_call *call;
    struct hr_arena_share *staging; /* for the copies that are waited for */
    unsigned connections;

    /* Its own. */
    struct hr_arena_client lessee;
    struct hr_slot *slots[HR_UPLOAD_SLOTS_PER_SENDER];
    uint64_t leases_from; /* a time, after a lease was refused */
    struct hr_window {
        const struct hr_payload *payload; /* NULL while it holds nothing */
        uint64_t offset;
        uint64_t end;
        struct hr_payload_fetch fetch;
    } windows[HR_UPLOAD_REQUESTS_PER_SENDER];
};

/* What is left of a connection's body. */
struct hr_body_rest {
    const struct hr_payload *payload;
    uint64_t offset;
    uint64_t end;
};

/* Gives the first `count` bytes of the rest. Connections are numbered from 0. */
int hr_read_ahead_give(struct hr_read_ahead *ahead, unsigned connection, struct hr_body_rest rest,
                       char *bytes, size_t count);

/* Waits for its copies, and gives its slots back. It may be used again. */
void hr_read_ahead_release(struct hr_read_ahead *ahead);

#endif
