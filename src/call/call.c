#include "call/call.h"

#include "base/portable.h"
#include "base/sized.h"
#include "base/thread.h"
#include "gpu/fence.h"

/* Long enough for a short kernel to end. */
#define STREAM_SPIN (100 * HR_MICROSECOND)

struct followed {
    void *stream;
    struct hr_memory memory;
    struct hr_fence fence;
};

const char *hr_direction_name(enum hr_direction direction)
{
    return direction == HR_READ ? "read" : "write";
}

int hr_report_check(const hr_report *report)
{
    return report != NULL ? hr_sized_check(&hr_sized_report, report) : 0;
}

static int copy_options(const hr_options *given, hr_options *options)
{
    if (given == NULL) {
        return 0;
    }
    int rc = hr_sized_check(&hr_sized_options, given);
    if (rc == 0 && (given->flags & ~(uint64_t)(HR_STREAM_ORDERED | HR_NO_CANCEL_AT_EXIT)) != 0) {
        return hr_fail_argument("the options have a flag that version %s lacks", HR_VERSION);
    }
    return rc < 0 ? rc : hr_sized_read(&hr_sized_options, given, options);
}

static void start(struct hr_call *call, enum hr_direction direction)
{
    uint64_t now = hr_now();
    *call = (struct hr_call){.direction = direction,
                             .started = now,
                             .tally.lock = PTHREAD_MUTEX_INITIALIZER,
                             .next_progress = now + HR_PROGRESS_INTERVAL};
}

int hr_call_init(struct hr_call *call, enum hr_direction direction, const hr_options *options)
{
    start(call, direction);
    int rc = copy_options(options, &call->options);
    return rc < 0 ? rc : hr_settings_resolve(call->options.override, &call->settings);
}

int hr_call_begin(struct hr_call *call, enum hr_direction direction, const hr_options *options)
{
    int rc = hr_call_init(call, direction, options);
    if (rc == 0 && (call->options.flags & HR_STREAM_ORDERED) != 0) {
        return hr_fail_argument("this call cannot be stream-ordered");
    }
    if (rc == 0 && call->options.on_outcome != NULL) {
        return hr_fail_argument("this call takes no on_outcome");
    }
    return rc;
}

void hr_call_begin_step(struct hr_call *step, struct hr_call *parent, bool drives_parent)
{
    start(step, parent->direction);
    step->settings = parent->settings;
    step->parent = parent;
    step->drives_parent = drives_parent;
}

static struct followed *followed_at(const struct hr_call *call, size_t index)
{
    return (struct followed *)call->streams.items + index;
}

int hr_call_follow_stream(struct hr_call *call, void *stream, const struct hr_memory *memory)
{
    if (memory->kind == HR_MEMORY_PAGEABLE && stream == NULL) {
        return 0;
    }
    for (size_t i = 0; i < call->streams.count; i++) {
        const struct followed *known = followed_at(call, i);
        if (known->stream == stream && known->memory.kind == memory->kind &&
            known->memory.context == memory->context) {
            return 0;
        }
    }
    struct followed *added = hr_array_add(&call->streams, sizeof *added);
    if (added == NULL) {
        return hr_fail_no_memory();
    }
    *added = (struct followed){.stream = stream, .memory = *memory};
    return hr_fence_after_stream(&added->fence, stream, memory);
}

int hr_call_follow(struct hr_call *call, const void *buffer, size_t size, void *stream,
                   struct hr_context **context)
{
    *context = NULL;
    if (buffer == NULL && size > 0) {
        return hr_fail_argument("the buffer is NULL");
    }
    struct hr_memory memory;
    int rc = hr_memory_identify(buffer, size, &memory);
    if (rc < 0) {
        return rc;
    }
    *context = memory.kind == HR_MEMORY_GPU ? memory.context : NULL;
    return hr_call_follow_stream(call, stream != NULL ? stream : call->options.stream, &memory);
}

static int wait_for_fences(struct hr_call *call, uint64_t spin, uint64_t deadline)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < call->streams.count; i++) {
        rc = hr_fence_wait(&followed_at(call, i)->fence, spin, deadline);
    }
    return rc;
}

int hr_call_poll_streams(struct hr_call *call)
{
    return wait_for_fences(call, 0, 0);
}

int hr_call_await_streams(struct hr_call *call)
{
    int rc;
    while ((rc = wait_for_fences(call, STREAM_SPIN, call->next_progress)) == HR_FENCE_PENDING) {
        rc = hr_call_check(call);
        if (rc < 0) {
            return rc;
        }
    }
    return rc;
}

uint64_t hr_call_progress(const struct hr_call *call)
{
    return call->is_scaled ? call->progress : hr_max(call->progress, call->tally.nbytes);
}

void hr_call_raise_progress(struct hr_call *call, uint64_t done)
{
    call->progress = hr_max(call->progress, done);
}

void hr_call_show_progress(struct hr_call *call, uint64_t pending)
{
    const struct hr_progress_scale *scale = &call->scale;
    uint64_t done = call->tally.nbytes + pending;
    if (call->is_scaled) {
        hr_uint128 moved = hr_min(done - scale->moved_before, scale->moved);
        done = scale->shown_before + (uint64_t)(moved * scale->shown / hr_max(scale->moved, 1));
    }
    hr_call_raise_progress(call, done);
}

void hr_call_scale_progress(struct hr_call *call, uint64_t moved, uint64_t shown)
{
    hr_call_show_progress(call, 0);
    call->scale = (struct hr_progress_scale){call->tally.nbytes, call->progress, moved, shown};
    call->is_scaled = true;
}

void hr_call_end_scale(struct hr_call *call)
{
    hr_call_raise_progress(call, call->scale.shown_before + call->scale.shown);
}

static bool caller_goes_on(const struct hr_call *call)
{
    const hr_options *options = &call->options;
    return options->on_progress == NULL ||
           options->on_progress(options->user_data, hr_call_progress(call));
}

/* A step's progress goes up through its parents, to the call that has on_progress. */
static void report_progress(struct hr_call *call, uint64_t now)
{
    for (; call->drives_parent; call = call->parent) {
        hr_call_show_progress(call->parent, hr_call_progress(call));
    }
    if (now >= call->next_progress) {
        call->next_progress = now + HR_PROGRESS_INTERVAL;
        if (hr_call_is_running(call) && !caller_goes_on(call)) {
            hr_outcome_cancel(&call->outcome);
        }
    }
}

/* For good, since a step whose failure does not matter may be the one that sees the fork. */
static void strand(struct hr_call *call)
{
    for (; call != NULL; call = call->drives_parent ? call->parent : NULL) {
        call->is_stranded = true;
    }
}

int hr_call_check(struct hr_call *call)
{
    uint64_t now = hr_now();
    unsigned generation = hr_fork_generation();
    report_progress(call, now);
    if (generation != hr_fork_generation()) {
        strand(call);
    }
    if (call->is_stranded) {
        return hr_fail_stranded();
    }
    if (now >= call->next_progress) {
        call->next_progress = now + HR_PROGRESS_INTERVAL;
    }
    for (const struct hr_call *parent = call->parent; parent != NULL; parent = parent->parent) {
        if (hr_outcome_is_stopped(&parent->outcome)) {
            hr_outcome_cancel(&call->outcome);
        }
    }
    return call->outcome == HR_OUTCOME_CANCELLED ? hr_fail_cancelled() : 0;
}

static int check(void *call)
{
    return hr_call_check(call);
}

struct hr_cancel_check hr_call_cancel_check(struct hr_call *call)
{
    return (struct hr_cancel_check){check, call};
}

int hr_call_commit(struct hr_call *call)
{
    hr_outcome_settle(&call->outcome, HR_OUTCOME_SUCCEEDED);
    return call->outcome == HR_OUTCOME_CANCELLED ? hr_fail_cancelled() : 0;
}

bool hr_call_may_tidy(struct hr_call *call)
{
    if (call->outcome != HR_OUTCOME_SUCCEEDED) {
        return hr_call_check(call) == 0;
    }
    unsigned generation = hr_fork_generation();
    call->stops_tidying =
        call->stops_tidying || !caller_goes_on(call) || generation != hr_fork_generation();
    return !call->stops_tidying;
}

bool hr_call_fail(struct hr_call *call)
{
    bool is_first = hr_outcome_settle(&call->outcome, HR_OUTCOME_FAILED);
    if (is_first) {
        hr_error_save(&call->error);
    }
    return is_first;
}

int hr_call_status(const struct hr_call *call)
{
    enum hr_outcome outcome = call->outcome;
    if (outcome == HR_OUTCOME_CANCELLED) {
        return hr_fail_cancelled();
    }
    return outcome == HR_OUTCOME_FAILED ? hr_error_restore(&call->error) : 0;
}

/* In place where it fits: a copy would show in the time of a small read. */
static void write_report(const struct hr_call *call, hr_report *report)
{
    hr_report whole;
    hr_report *written = report->size >= sizeof whole ? report : &whole;
    hr_tally_write_report(&call->tally, written);
    written->seconds = (double)call->elapsed / (double)HR_SECOND;
    if (written != report) {
        hr_sized_write(&hr_sized_report, written, report);
    }
}

int hr_call_end(struct hr_call *call, int rc, hr_report *report)
{
    for (size_t i = 0; i < call->streams.count; i++) {
        hr_fence_clear(&followed_at(call, i)->fence);
    }
    free(call->streams.items);
    call->elapsed = hr_now() - call->started;
    if (rc < 0 && hr_call_fail(call)) {
        return rc;
    }
    hr_outcome_settle(&call->outcome, HR_OUTCOME_SUCCEEDED);
    if (hr_outcome_is_stopped(&call->outcome)) {
        return hr_call_status(call);
    }
    if (rc == 0 && report != NULL) {
        write_report(call, report);
    }
    return rc;
}
