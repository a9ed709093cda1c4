/*
 * One thread's share of an upload: a client with its requests, and a batch of parts to hash.
 * Threads take turns with a sender, one at a time.
 */
#ifndef HR_ROUTES_UPLOAD_SENDER_H
#define HR_ROUTES_UPLOAD_SENDER_H

#include "routes/upload/read_ahead.h"
#include "routes/upload/schedule.h"

/* What all the senders of a call add to. Zero at first. */
struct hr_sender_totals {
    _Atomic uint64_t given; /* bytes of the payloads that libcurl has taken, each counted once */
    _Atomic uint64_t progressed_at;
    _Atomic uint64_t requests;
    _Atomic uint64_t retries;
    struct hr_arena_share staging;
};

struct hr_sender {
    struct hr_list link; /* for its owner's use */

    /* Its own. */
    struct hr_call *call;
    struct hr_schedule *schedule;
    struct hr_sender_totals *totals;
    struct hr_client *client;
    struct hr_sender_request *requests[HR_UPLOAD_REQUESTS_PER_SENDER]; /* NULL where free */
    unsigned count;                                                    /* of those */
    uint64_t gave_at;
    struct hr_part_batch batch;
    struct hr_hasher hasher;
    struct hr_read_ahead read_ahead;
};

void hr_sender_init(struct hr_sender *sender, struct hr_call *call, struct hr_schedule *schedule,
                    struct hr_sender_totals *totals);

/*
 * Works until the deadline, or until it has nothing to do. Returns whether it has work under way,
 * and so needs another turn soon. A failure stops the schedule.
 */
bool hr_sender_work(struct hr_sender *sender, uint64_t deadline);

/* Abandons its requests, of which it has none unless the schedule has stopped. */
void hr_sender_end(struct hr_sender *sender);

#endif
