/* A batch has a fixed number of places. Each holds one entry, from its submit to its event. */
#ifndef HEADRACE_CUFILE_BATCH_H
#define HEADRACE_CUFILE_BATCH_H

#include <pthread.h>

#include "front.h"

struct place {
    struct batch *batch;
    enum {
        FREE,
        RUNNING,
        ENDED
    } state;
    CUfileIOEvents_t event;

    /* One request may serve a run of places. The first of them has it. */
    hr_request *request;
    unsigned run_length;
};

struct batch {
    pid_t owner;

    /* Guards the places' requests. One may complete under it, so it comes before the other. */
    pthread_mutex_t requests_lock;
    bool was_cancelled;

    pthread_mutex_t lock;
    pthread_cond_t has_news;
    unsigned running;
    unsigned ended;
    unsigned capacity;
    int64_t *counts; /* the bytes that each place of a run has moved */
    struct place places[];
};

/* Needs the requests' lock, and that many free places. A refused entry gets its event at once. */
void start_entries(struct batch *batch, const CUfileIOParams_t *entries, unsigned count);

#endif
