/*
 * Decides which parts are hashed and which requests are sent next, for all the objects of a call
 * at once. So the next object's parts fill the connections that the last one's leave idle.
 *
 * Everything between init and clear is thread-safe.
 */
#ifndef HR_ROUTES_UPLOAD_SCHEDULE_H
#define HR_ROUTES_UPLOAD_SCHEDULE_H

#include <pthread.h>

#include "remote/stores/s3/multipart.h"
#include "routes/upload/hasher.h"

/* A request to send. */
struct hr_upload_task {
    enum hr_multipart_step step;
    size_t object;
    size_t part;
};

/* Parts that are hashed together, numbered through all the objects. */
struct hr_part_batch {
    size_t first;
    size_t end;
};

struct hr_schedule {
    /* Set by the caller before hr_schedule_init. The rest are zero. */
    struct hr_multipart *uploads;
    const struct hr_payload *payloads;
    size_t object_count;
    unsigned most;        /* requests in flight */
    unsigned threads;     /* that may send */
    bool holds_last_step; /* of the only object, until hr_schedule_release */

    unsigned sender_count;
    atomic_uint changes;     /* counts the events that may bring an idle thread work */
    atomic_size_t unsent;    /* parts that the server does not have yet */
    atomic_bool has_stopped; /* after a failure or a cancel; nothing more is handed out */
    atomic_size_t begun;     /* objects, from the first, of which the server may have heard */

    /* Its own, behind the lock. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct hr_scheduled_object *objects;
    struct hr_scheduled_part *parts;
    size_t part_count;
    size_t batch_size;
    size_t next_to_hash;
    size_t first_untaken;    /* of the parts */
    size_t taken;            /* parts that are in flight or sent */
    size_t first_unfinished; /* of the objects */
    size_t finished;
    unsigned in_flight;
    unsigned limit;         /* on that; throttling lowers it */
    unsigned cautious_from; /* the limit from which it grows slowly again */
    unsigned successes;     /* since it last changed */
    bool is_throttled;      /* no part has succeeded since it was last lowered */
    uint64_t paused_until;
    struct hr_saved_error error;
};

/* It must be cleared, also after a failure. */
int hr_schedule_init(struct hr_schedule *schedule);
void hr_schedule_clear(struct hr_schedule *schedule);

/* Fills an empty hasher, unless enough parts are hashed ahead. The batch is then empty. */
struct hr_part_batch hr_schedule_take_batch(struct hr_schedule *schedule, struct hr_hasher *hasher);
void hr_schedule_finish_batch(struct hr_schedule *schedule, struct hr_part_batch batch);

enum hr_offer {
    HR_OFFER_TASK,
    HR_OFFER_SOON, /* the sender has room, and another thread may make a task ready at any time */
    HR_OFFER_NONE
};

/* For a sender with `held` requests in flight. A task must be finished, yielded or dropped. */
enum hr_offer hr_schedule_take(struct hr_schedule *schedule, unsigned held,
                               struct hr_upload_task *task);

void hr_schedule_finish(struct hr_schedule *schedule, const struct hr_upload_task *task);

/*
 * Lowers the limit for an overloaded server or link, and takes a task with payload back for later.
 * False if it is the only one in flight, which its sender then retries.
 */
bool hr_schedule_yield(struct hr_schedule *schedule, const struct hr_upload_task *task,
                       uint64_t pause);

/* Ends a task, once the schedule has stopped. */
void hr_schedule_drop(struct hr_schedule *schedule);

/* Stops it with the calling thread's error, unless it has stopped already. */
void hr_schedule_stop(struct hr_schedule *schedule);

/* Whether the last step is held, and all that is left to do. */
bool hr_schedule_awaits_release(struct hr_schedule *schedule);
void hr_schedule_release(struct hr_schedule *schedule);

/* Whether every object is finished, or it has stopped and nothing is in flight. */
bool hr_schedule_is_over(struct hr_schedule *schedule);

/* The error that has stopped it, or 0. */
int hr_schedule_status(struct hr_schedule *schedule);

/* Sleeps until `changes` differs from `seen`, or until the deadline. */
void hr_schedule_await(struct hr_schedule *schedule, unsigned seen, uint64_t deadline);

#endif
