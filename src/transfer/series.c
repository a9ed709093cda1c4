#include "transfer/series.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/sized.h"
#include "observe/trace.h"
#include "transfer/blocking.h"

struct hr_series_stream {
    void *stream;
    struct hr_memory memory;
    struct hr_fence fence;
};

static struct hr_series_stream *stream_at(const struct hr_series *series, size_t index)
{
    return (struct hr_series_stream *)series->streams.items + index;
}

int hr_series_begin(struct hr_series *series, enum hr_direction direction,
                    const hr_options *options)
{
    uint64_t now = hr_now();
    *series = (struct hr_series){
        .direction = direction, .started = now, .next_progress = now + HR_PROGRESS_INTERVAL};
    int rc = hr_options_copy(options, &series->options);
    if (rc == 0 && (series->options.flags & HR_STREAM_ORDERED) != 0) {
        return hr_fail_argument("this call cannot be stream-ordered");
    }
    if (rc == 0 && series->options.on_outcome != NULL) {
        return hr_fail_argument("this call takes no on_outcome");
    }
    return rc < 0 ? rc : hr_settings_resolve(series->options.override, &series->settings);
}

static int add_stream(struct hr_series *series, void *stream, const struct hr_memory *memory)
{
    for (size_t i = 0; i < series->streams.count; i++) {
        const struct hr_series_stream *known = stream_at(series, i);
        if (known->stream == stream && known->memory.kind == memory->kind &&
            known->memory.context == memory->context) {
            return 0;
        }
    }
    struct hr_series_stream *added = hr_array_add(&series->streams, sizeof *added);
    if (added == NULL) {
        return hr_fail_no_memory();
    }
    *added = (struct hr_series_stream){.stream = stream, .memory = *memory};
    return hr_fence_after_stream(&added->fence, stream, memory);
}

int hr_series_follow(struct hr_series *series, const void *buffer, size_t size, void *stream,
                     struct hr_context **context)
{
    *context = NULL;
    if (buffer == NULL && size > 0) {
        return hr_fail_argument("the buffer is NULL");
    }
    struct hr_memory memory;
    int rc = hr_memory_identify(buffer, size, &memory);
    stream = stream != NULL ? stream : series->options.stream;
    if (rc < 0 || (memory.kind == HR_MEMORY_PAGEABLE && stream == NULL)) {
        return rc;
    }
    *context = memory.kind == HR_MEMORY_GPU ? memory.context : NULL;
    return add_stream(series, stream, &memory);
}

int hr_series_check(struct hr_series *series)
{
    const hr_options *options = &series->options;
    uint64_t now = hr_now();
    if (now >= series->next_progress) {
        series->next_progress = now + HR_PROGRESS_INTERVAL;
        if (options->on_progress != NULL && series->outcome == HR_OUTCOME_RUNNING &&
            !options->on_progress(options->user_data, series->progress)) {
            hr_outcome_cancel(&series->outcome);
        }
    }
    return series->outcome == HR_OUTCOME_CANCELLED ? hr_fail_cancelled() : 0;
}

bool hr_series_may_tidy(struct hr_series *series)
{
    const hr_options *options = &series->options;
    if (series->outcome != HR_OUTCOME_SUCCEEDED) {
        return hr_series_check(series) == 0;
    }
    return options->on_progress == NULL ||
           options->on_progress(options->user_data, series->progress);
}

int hr_series_await_streams(struct hr_series *series)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < series->streams.count;) {
        rc = hr_fence_wait(&stream_at(series, i)->fence, HR_STREAM_SPIN, series->next_progress);
        i += rc == 0;
        rc = rc < 0 ? rc : hr_series_check(series);
    }
    return rc;
}

void hr_series_explain(struct hr_series *series, const char *sentence)
{
    hr_report *report = &series->report;
    for (size_t i = 0; i < report->reason_count; i++) {
        if (strcmp(report->reasons[i], sentence) == 0) {
            return;
        }
    }
    if (report->reason_count < HR_MAX_REASONS) {
        snprintf(report->reasons[report->reason_count++], HR_REASON_MAX, "%s", sentence);
    }
}

void hr_series_absorb(struct hr_series *series, const hr_report *part)
{
    hr_report *whole = &series->report;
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
        hr_series_explain(series, part->reasons[i]);
    }
    series->progress = whole->nbytes;
}

static bool pass_progress_up(void *argument, uint64_t nbytes)
{
    struct hr_series *series = argument;
    series->progress = series->report.nbytes + nbytes;
    return hr_series_check(series) == 0;
}

static int start_part(struct hr_series *series, struct hr_transfer *part,
                      const struct hr_transfer_arguments *arguments, struct hr_context *context)
{
    int rc = hr_transfer_describe(part, arguments);
    if (context != NULL) {
        part->memory = (struct hr_memory){HR_MEMORY_GPU, context, hr_context_device(context)};
    }
    uint64_t own_size = 0;
    if (rc == 0 && series->source_size > 0) {
        rc = hr_file_measure_for_read(part->file, 0, &own_size);
    }
    part->siblings_size = series->source_size - hr_min(own_size, series->source_size);
    if (rc == 0) {
        rc = hr_gds_check(part);
    }
    if (rc < 0) {
        hr_range_list_free(&part->list);
    }
    return rc;
}

static int run_part(struct hr_series *series, struct hr_transfer_arguments arguments,
                    struct hr_context *context, uint64_t nbytes, hr_report *report)
{
    hr_options options = HR_OPTIONS_INIT;
    options.on_progress = pass_progress_up;
    options.user_data = series;
    arguments.options = &options;
    arguments.settings = &series->settings;
    struct hr_transfer part;
    int rc = hr_series_check(series);
    if (rc == 0) {
        rc = start_part(series, &part, &arguments, context);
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

int hr_series_move(struct hr_series *series, struct hr_transfer_arguments arguments,
                   struct hr_context *context, uint64_t nbytes)
{
    hr_report report = HR_REPORT_INIT;
    int rc = run_part(series, arguments, context, nbytes, &report);
    if (rc == 0) {
        hr_series_absorb(series, &report);
    }
    return rc;
}

int hr_series_peek(struct hr_series *series, struct hr_transfer_arguments arguments,
                   uint64_t nbytes)
{
    hr_report report = HR_REPORT_INIT;
    return run_part(series, arguments, NULL, nbytes, &report);
}

static int keep_vigil(void *series)
{
    return hr_series_check(series);
}

struct hr_vigil hr_series_vigil(struct hr_series *series)
{
    return (struct hr_vigil){keep_vigil, series};
}

int hr_series_commit(struct hr_series *series)
{
    hr_outcome_settle(&series->outcome, HR_OUTCOME_SUCCEEDED);
    return series->outcome == HR_OUTCOME_CANCELLED ? hr_fail_cancelled() : 0;
}

int hr_series_end(struct hr_series *series, int rc, hr_report *report)
{
    for (size_t i = 0; i < series->streams.count; i++) {
        hr_fence_clear(&stream_at(series, i)->fence);
    }
    free(series->streams.items);
    hr_outcome_settle(&series->outcome, rc < 0 ? HR_OUTCOME_FAILED : HR_OUTCOME_SUCCEEDED);
    if (series->outcome == HR_OUTCOME_CANCELLED) {
        return hr_fail_cancelled();
    }
    if (rc == 0 && report != NULL) {
        series->report.seconds = (double)(hr_now() - series->started) / (double)HR_SECOND;
        hr_sized_write(&hr_sized_report, &series->report, report);
    }
    return rc;
}
