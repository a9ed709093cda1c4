/* A read that draws on a file's sources: a server, its cache, or replicas. */
#ifndef HR_ROUTES_MIRRORS_READ_H
#define HR_ROUTES_MIRRORS_READ_H

#include <stdatomic.h>

#include "headrace/report.h"

struct hr_transfer;

/* Threads that wait for servers leave their cores to others, so there may be this many. */
#define HR_WAITING_WORKERS 64

/* Zero at first. It outlives the file, for the report. */
struct hr_drawn {
    struct hr_draw *run; /* from begin to end */
    size_t replica_count;
    uint64_t replicas[HR_MAX_REPLICAS];
    bool has_delivered[HR_MAX_REPLICAS]; /* any byte, if only of a chunk that it did not finish */
    uint64_t next_progress;
    _Atomic uint64_t requests;
    _Atomic uint64_t retries;
    char trouble[HR_REASON_MAX]; /* why a replica or the cache was left out, as a clause, or "" */
};

/* Once the file's size and the ranges are settled. It contacts no server. */
int hr_draw_plan(struct hr_transfer *transfer);

/* For a plan that has chunks. */
int hr_draw_begin(struct hr_transfer *transfer);

/* As hr_transfer_advance. */
bool hr_draw_advance(struct hr_transfer *transfer);

/* Once no thread advances it. */
void hr_draw_end(struct hr_transfer *transfer);

/* In confirm.c, after that. It may read everything again. */
int hr_draw_confirm(struct hr_transfer *transfer);

/* One thread at a time. */
void hr_transfer_note_trouble(struct hr_transfer *transfer, const char *clause);

#endif
