/*
 * One call's work that takes several transfers in turn, and perhaps other steps between them. They
 * share its settings, its streams, its progress, its cancellation and its report.
 *
 *   begin -> follow each memory -> await_streams -> move, as often as needed -> end
 *
 * One thread at a time drives it. Errors have their cause alone.
 */
#ifndef HR_CALL_CALL_H
#define HR_CALL_CALL_H

#include "base/array.h"
#include "base/cancel_check.h"
#include "engine/transfer.h"

struct hr_call {
    enum hr_direction direction;
    hr_options options;
    struct hr_settings settings;
    uint64_t source_size; /* of all the files that it may read, for the choice of cache */

    /* Any thread may read the one, and cancel through the other. */
    _Atomic uint64_t progress;
    _Atomic enum hr_outcome outcome;

    /* The call's own. */
    uint64_t started;
    uint64_t next_progress;
    struct hr_array streams;
    hr_report report;
    struct hr_exit_guard live;
};

/* It must be ended, also after a failure, unless it has been submitted. */
int hr_call_begin(struct hr_call *call, enum hr_direction direction, const hr_options *options);

/*
 * Checks a caller's buffer, and marks the work now on its stream, or on the options' if that is
 * NULL, as what the call must follow. Gives the context of GPU memory, and NULL for the host's.
 */
int hr_call_follow(struct hr_call *call, const void *buffer, size_t size, void *stream,
                   struct hr_context **context);

int hr_call_await_streams(struct hr_call *call);

/* Gives the caller its turn if one is due. Fails once the call is cancelled. */
int hr_call_check(struct hr_call *call);

/* After the commit nothing is left to cancel, but a blocked caller may still cut the chores short.
 */
bool hr_call_may_tidy(struct hr_call *call);

/* Runs one transfer, which must move `nbytes`. Its options and settings are the call's. */
int hr_call_move(struct hr_call *call, struct hr_transfer_arguments arguments,
                 struct hr_context *context, uint64_t nbytes);

/* The same for a read into host memory that the report should not count, as of a header. */
int hr_call_peek(struct hr_call *call, struct hr_transfer_arguments arguments, uint64_t nbytes);

/* For a wait on a server: it does hr_call_check. */
struct hr_cancel_check hr_call_cancel_check(struct hr_call *call);

/* Counts a transfer that was run some other way. */
void hr_call_absorb(struct hr_call *call, const hr_report *part);

/* Adds a sentence to the report. */
void hr_call_explain(struct hr_call *call, const char *sentence);

/* The point after which it cannot be cancelled. Fails if it has been. */
int hr_call_commit(struct hr_call *call);

/* Takes the result of the work, and returns the call's, with `report` filled after a success. */
int hr_call_end(struct hr_call *call, int rc, hr_report *report);

struct hr_call_task {
    int (*run)(struct hr_call *call, void *argument);
    void (*after)(void *argument); /* NULL, or called once the request has completed */
    void *argument;
};

/* Takes the call over, runs the task on another thread and ends the call, or fails to do any of
 * it. */
int hr_call_submit(const struct hr_call *call, const char *path, struct hr_call_task task,
                   hr_request **handle);

#endif
