/*
 * One call's work that takes several transfers in turn, and perhaps other steps between them. They
 * share its settings, its streams, its progress, its cancellation and its report.
 *
 *   begin -> follow each memory -> await_streams -> move, as often as needed -> end
 *
 * One thread at a time drives it. Errors have their cause alone.
 */
#ifndef HR_TRANSFER_SERIES_H
#define HR_TRANSFER_SERIES_H

#include "base/array.h"
#include "remote/vigil.h"
#include "transfer/transfer.h"

struct hr_series {
    enum hr_direction direction;
    hr_options options;
    struct hr_settings settings;
    uint64_t source_size; /* of all the files that it may read, for the choice of cache */

    /* Any thread may read the one, and cancel through the other. */
    _Atomic uint64_t progress;
    _Atomic enum hr_outcome outcome;

    /* The series' own. */
    uint64_t started;
    uint64_t next_progress;
    struct hr_array streams;
    hr_report report;
    struct hr_live live;
};

/* It must be ended, also after a failure, unless it has been submitted. */
int hr_series_begin(struct hr_series *series, enum hr_direction direction,
                    const hr_options *options);

/*
 * Checks a caller's buffer, and marks the work now on its stream, or on the options' if that is
 * NULL, as what the series must follow. Gives the context of GPU memory, and NULL for the host's.
 */
int hr_series_follow(struct hr_series *series, const void *buffer, size_t size, void *stream,
                     struct hr_context **context);

int hr_series_await_streams(struct hr_series *series);

/* Gives the caller its turn if one is due. Fails once the series is cancelled. */
int hr_series_check(struct hr_series *series);

/* After the commit nothing is left to cancel, but a blocked caller may still cut the chores short.
 */
bool hr_series_may_tidy(struct hr_series *series);

/* Runs one transfer, which must move `nbytes`. Its options and settings are the series'. */
int hr_series_move(struct hr_series *series, struct hr_transfer_arguments arguments,
                   struct hr_context *context, uint64_t nbytes);

/* The same for a read into host memory that the report should not count, as of a header. */
int hr_series_peek(struct hr_series *series, struct hr_transfer_arguments arguments,
                   uint64_t nbytes);

/* For a wait on a server: it does hr_series_check. */
struct hr_vigil hr_series_vigil(struct hr_series *series);

/* Counts a transfer that was run some other way. */
void hr_series_absorb(struct hr_series *series, const hr_report *part);

/* Adds a sentence to the report. */
void hr_series_explain(struct hr_series *series, const char *sentence);

/* The point after which it cannot be cancelled. Fails if it has been. */
int hr_series_commit(struct hr_series *series);

/* Takes the result of the work, and returns the series', with `report` filled after a success. */
int hr_series_end(struct hr_series *series, int rc, hr_report *report);

struct hr_series_task {
    int (*run)(struct hr_series *series, void *argument);
    void (*after)(void *argument); /* NULL, or called once the request has completed */
    void *argument;
};

/* Takes the series over, runs the task on another thread and ends the series, or fails to do any of
 * it. */
int hr_series_submit(const struct hr_series *series, const char *path, struct hr_series_task task,
                     hr_request **handle);

#endif
