/*
 * One call to the library, from its acceptance to its report: its settings, the streams that it
 * follows, its outcome, its progress and its tally.
 *
 *   begin -> follow each buffer -> await_streams -> the work -> end
 *
 * A call with several things to move does each as a step, which is a call of its own. So a step can
 * fail and be tried another way. One thread at a time drives a call. Errors have their cause alone.
 */
#ifndef HR_CALL_CALL_H
#define HR_CALL_CALL_H

#include "base/arith.h"
#include "base/array.h"
#include "base/cancel_check.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/settings.h"
#include "call/exit_guard.h"
#include "call/tally.h"
#include "gpu/memory.h"
#include "headrace/io.h"
#include "storage/operation.h"

#define HR_PROGRESS_INTERVAL (50 * HR_MILLISECOND)

struct hr_call {
    enum hr_direction direction;
    hr_options options;
    struct hr_settings settings;
    uint64_t started;

    /* Any thread may use these. */
    _Atomic enum hr_outcome outcome;
    struct hr_tally tally;

    /* The call's own. */
    struct hr_call *parent;
    bool drives_parent;
    bool is_stranded;   /* this is a child that on_progress has forked */
    bool stops_tidying; /* on_progress has asked for that, which a signal does only once */
    struct hr_saved_error error;
    _Atomic uint64_t progress; /* includes work that is not in the tally yet */
    uint64_t next_progress;
    atomic_bool is_scaled; /* or else each byte stands for itself */
    struct hr_progress_scale {
        uint64_t moved_before;
        uint64_t shown_before;
        uint64_t moved;
        uint64_t shown;
    } scale;
    uint64_t elapsed; /* set by end */
    struct hr_array streams;
    struct hr_exit_guard guard;
};

/* Copies the options and the settings. It must be ended, also after a failure. */
int hr_call_init(struct hr_call *call, enum hr_direction direction, const hr_options *options);

/* hr_call_init for a call that has steps, and so cannot be stream-ordered or take on_outcome. */
int hr_call_begin(struct hr_call *call, enum hr_direction direction, const hr_options *options);

/*
 * A step has its parent's settings, and stops when its parent does. If the calling thread drives
 * the parent, the step's checks are the parent's too.
 */
void hr_call_begin_step(struct hr_call *step, struct hr_call *parent, bool drives_parent);

/* Marks the work now on a stream as what the call must follow before it touches that memory. */
int hr_call_follow_stream(struct hr_call *call, void *stream, const struct hr_memory *memory);

/*
 * Checks a caller's buffer, and follows its stream, or the options' if that is NULL. Gives the
 * context of GPU memory, and NULL for the host's.
 */
int hr_call_follow(struct hr_call *call, const void *buffer, size_t size, void *stream,
                   struct hr_context **context);

/* Returns HR_FENCE_PENDING while any of that work is unfinished. */
int hr_call_poll_streams(struct hr_call *call);
int hr_call_await_streams(struct hr_call *call);

/* Calls on_progress if that is due. Fails once it is cancelled, and in a child forked there. */
int hr_call_check(struct hr_call *call);

/* Does hr_call_check during a wait for a server. */
struct hr_cancel_check hr_call_cancel_check(struct hr_call *call);

/* Raises the progress to the tally's bytes and `pending` more. */
void hr_call_show_progress(struct hr_call *call, uint64_t pending);

/*
 * From here on, `moved` bytes stand for `shown` of progress, which goes no further. `moved` may be
 * an estimate, so the second call shows the rest once the work is done.
 */
void hr_call_scale_progress(struct hr_call *call, uint64_t moved, uint64_t shown);
void hr_call_end_scale(struct hr_call *call);

/* Raises it to `done`, for a call whose progress is not the bytes that it moves. */
void hr_call_raise_progress(struct hr_call *call, uint64_t done);

/* The point after which it cannot be cancelled. Fails if it has been. */
int hr_call_commit(struct hr_call *call);

/* After the commit nothing is left to cancel, but a blocked caller may still cut tidying short. */
bool hr_call_may_tidy(struct hr_call *call);

/* Takes the result of the work, and returns the call's, with `report` filled after a success. */
int hr_call_end(struct hr_call *call, int rc, hr_report *report);

/* The rest are thread-safe. */

/* Stops it with the calling thread's error. Returns whether that is the one that it will report. */
bool hr_call_fail(struct hr_call *call);

static inline bool hr_call_is_running(const struct hr_call *call)
{
    return atomic_load(&call->outcome) == HR_OUTCOME_RUNNING;
}

/* The error that has stopped it, or 0. No thread may be in hr_call_fail. */
int hr_call_status(const struct hr_call *call);

uint64_t hr_call_progress(const struct hr_call *call);

/* "read" or "write", for messages. */
const char *hr_direction_name(enum hr_direction direction);

/* Fails unless `report` is NULL or has room for the first release's members. */
int hr_report_check(const hr_report *report);

#endif
