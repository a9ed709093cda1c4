#include "call/call.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sized.h"
#include "engine/blocking.h"
#include "observe/trace.h"

struct hr_call_stream {
    void *stream;
    struct hr_memory memory;
    struct hr_fence fence;
};

static struct hr_call_stream *stream_at(const struct hr_call *call, size_t index)
{
    return (struct hr_call_stream *)call->streams.items + index;
}

int hr_call_begin(struct hr_call *call, enum hr_direction direction, const hr_options *options)
{
    uint64_t now = hr_now();
    *call = (struct hr_call){
        .direction = direction, .started = now, .next_progress = now + HR_PROGRESS_INTERVAL};
    int rc = hr_options_copy(options, &call->options);
    if (rc == 0 && (call->options.flags & HR_STREAM_ORDERED) != 0) {
        return hr_fail_argument("this call cannot be stream-ordered");
    }
    if (rc == 0 && call->options.on_outcome != NULL) {
        return hr_fail_argument("this call takes no on_outcome");
    }
    return rc < 0 ? rc : hr_settings_resolve(call->options.override, &call->settings);
}

static int add_stream(struct hr_call *call, void *stream, const struct hr_memory *memory)
{
    for (size_t i = 0; i < call->streams.count; i++) {
        const struct hr_call_stream *known = stream_at(call, i);
        if (known->stream == stream && known->memory.kind == memory->kind &&
            known->memory.context == memory->context) {
            return 0;
        }
    }
    struct hr_call_stream *added = hr_array_add(&call->streams, sizeof *added);
    if (added == NULL) {
        return hr_fail_no_memory();
    }
    *added = (struct hr_call_stream){.stream = stream, .memory = *memory};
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
    stream = stream != NULL ? stream : call->options.stream;
    if (rc < 0 || (memory.kind == HR_MEMORY_PAGEABLE && stream == NULL)) {
        return rc;
    }
    *context = memory.kind == HR_MEMORY_GPU ? memory.context : NULL;
    return add_stream(call, stream, &memory);
}

int hr_call_check(struct hr_call *call)
{
    const hr_options *options = &call->options;
    uint64_t now = hr_now();
    if (now >= call->next_progress) {
        call->next_progress = now + HR_PROGRESS_INTERVAL;
        if (options->on_progress != NULL && call->outcome == HR_OUTCOME_RUNNING &&
            !options->on_progress(options->user_data, call->progress)) {
            hr_outcome_cancel(&call->outcome);
        }
    }
    return call->outcome == HR_OUTCOME_CANCELLED ? hr_fail_cancelled() : 0;
}

bool hr_call_may_tidy(struct hr_call *call)
{
    const hr_options *options = &call->options;
    if (call->outcome != HR_OUTCOME_SUCCEEDED) {
        return hr_call_check(call) == 0;
    }
    return options->on_progress == NULL || options->on_progress(options->user_data, call->progress);
}

int hr_call_await_streams(struct hr_call *call)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < call->streams.count;) {
        rc = hr_fence_wait(&stream_at(call, i)->fence, HR_STREAM_SPIN, call->next_progress);
        i += rc == 0;
        rc = rc < 0 ? rc : hr_call_check(call);
    }
    return rc;
}

void hr_call_explain(struct hr_call *call, const char *sentence)
{
    hr_report *report = &call->report;
    for (size_t i = 0; i < report->reason_count; i++) {
        if (strcmp(report->reasons[i], sentence) == 0) {
            return;
        }
    }
    if (report->reason_count < HR_MAX_REASONS) {
        snprintf(report->reasons[report->reason_count++], HR_REASON_MAX, "%s", sentence);
    }
}

void hr_call_absorb(struct hr_call *call, const hr_report *part)
{
    hr_report *whole = &call->report;
    whole->nbytes += part->nbytes;
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        whole->routes[route] += part->routes[route];
    }
    whole->staged_bytes += part->staged_bytes;
    whole->io_uring_bytes += part->io_uring_bytes;
    whole->cufile.n += part->cufile.n;
    whole->cufile.nvfs += part->cufile.nvfs;
    whole->cufile.p2p += part->cufile.p2p;
    whole->cufile.posix += part->cufile.posix;
    whole->cufile.unaligned += part->cufile.unaligned;
    whole->requests += part->requests;
    whole->retries += part->retries;
    whole->replica_count = hr_max(whole->replica_count, part->replica_count);
    for (size_t i = 0; i < part->replica_count; i++) {
        whole->replicas[i] += part->replicas[i];
    }
    for (size_t i = 0; i < part->reason_count; i++) {
        hr_call_explain(call, part->reasons[i]);
    }
    call->progress = whole->nbytes;
}

static bool pass_progress_up(void *argument, uint64_t nbytes)
{
    struct hr_call *call = argument;
    call->progress = call->report.nbytes + nbytes;
    return hr_call_check(call) == 0;
}

static int start_part(struct hr_call *call, struct hr_transfer *part,
                      const struct hr_transfer_arguments *arguments, struct hr_context *context)
{
    int rc = hr_transfer_describe(part, arguments);
    if (context != NULL) {
        part->memory = (struct hr_memory){HR_MEMORY_GPU, context, hr_context_device(context)};
    }
    uint64_t own_size = 0;
    if (rc == 0 && call->source_size > 0) {
        rc = hr_file_measure_for_read(part->file, 0, &own_size);
    }
    part->siblings_size = call->source_size - hr_min(own_size, call->source_size);
    if (rc == 0) {
        rc = hr_gds_check(part);
    }
    if (rc < 0) {
        hr_range_list_free(&part->list);
    }
    return rc;
}

static int run_part(struct hr_call *call, struct hr_transfer_arguments arguments,
                    struct hr_context *context, uint64_t nbytes, hr_report *report)
{
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = pass_progress_up;
    options.user_data = call;
    arguments.options = &options;
    arguments.settings = &call->settings;
    struct hr_transfer part;
    int rc = hr_call_check(call);
    if (rc == 0) {
        rc = start_part(call, &part, &arguments, context);
    }
    if (rc != 0) {
        return rc;
    }
    part.trace_range = hr_trace_start(hr_direction_name(part.direction), part.path, nbytes);
    rc = hr_run_to_end(&part, report);
    return rc == 0 && report->nbytes != nbytes
               ? hr_fail(HR_ERROR_SYSTEM, ENODATA, "the file was shortened after it was opened")
               : rc;
}

int hr_call_move(struct hr_call *call, struct hr_transfer_arguments arguments,
                 struct hr_context *context, uint64_t nbytes)
{
    hr_report report = HR_REPORT_INIT;
    int rc = run_part(call, arguments, context, nbytes, &report);
    if (rc == 0) {
        hr_call_absorb(call, &report);
    }
    return rc;
}

int hr_call_peek(struct hr_call *call, struct hr_transfer_arguments arguments, uint64_t nbytes)
{
    hr_report report = HR_REPORT_INIT;
    return run_part(call, arguments, NULL, nbytes, &report);
}

static int check_cancel(void *call)
{
    return hr_call_check(call);
}

struct hr_cancel_check hr_call_cancel_check(struct hr_call *call)
{
    return (struct hr_cancel_check){check_cancel, call};
}

int hr_call_commit(struct hr_call *call)
{
    hr_outcome_settle(&call->outcome, HR_OUTCOME_SUCCEEDED);
    return call->outcome == HR_OUTCOME_CANCELLED ? hr_fail_cancelled() : 0;
}

int hr_call_end(struct hr_call *call, int rc, hr_report *report)
{
    for (size_t i = 0; i < call->streams.count; i++) {
        hr_fence_clear(&stream_at(call, i)->fence);
    }
    free(call->streams.items);
    hr_outcome_settle(&call->outcome, rc < 0 ? HR_OUTCOME_FAILED : HR_OUTCOME_SUCCEEDED);
    if (call->outcome == HR_OUTCOME_CANCELLED) {
        return hr_fail_cancelled();
    }
    if (rc == 0 && report != NULL) {
        call->report.seconds = (double)(hr_now() - call->started) / (double)HR_SECOND;
        hr_sized_write(&hr_sized_report, &call->report, report);
    }
    return rc;
}
