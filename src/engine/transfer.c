/* The acceptance of a transfer. It goes on in prepare.c, execute.c and conclude.c. */
#include "engine/transfer.h"

#include <string.h>

#include "base/clock.h"
#include "base/sized.h"
#include "observe/counters.h"
#include "observe/trace.h"

const char *hr_direction_name(enum hr_direction direction)
{
    return direction == HR_READ ? "read" : "write";
}

int hr_report_check(const hr_report *report)
{
    return report != NULL ? hr_sized_check(&hr_sized_report, report) : 0;
}

int hr_options_copy(const hr_options *given, hr_options *options)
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

static int check_arguments(const struct hr_transfer_arguments *arguments)
{
    const struct hr_local *local = &arguments->file->local;
    if (!(arguments->direction == HR_READ ? local->readable : local->writable)) {
        return hr_fail(HR_ERROR_SYSTEM, EBADF, "it is not open for %s",
                       arguments->direction == HR_READ ? "reading" : "writing");
    }
    if (arguments->buffer == NULL && arguments->size > 0) {
        return hr_fail_argument("the buffer is NULL");
    }
    if (arguments->offset > INT64_MAX || arguments->size > INT64_MAX - arguments->offset) {
        return hr_fail_argument("the offset plus the size is past the largest file offset, 2^63-1");
    }
    return 0;
}

int hr_transfer_describe(struct hr_transfer *transfer,
                         const struct hr_transfer_arguments *arguments)
{
    hr_file *file = arguments->file;
    *transfer = (struct hr_transfer){
        .direction = arguments->direction,
        .file = file,
        .path = file->path,
        .extent = {&transfer->facts, arguments->offset, arguments->size, arguments->buffer},
        .memory = {.kind = HR_MEMORY_PAGEABLE, .device = HR_DEVICE_HOST},
        .started = hr_now(),
        .first_route = HR_NO_ROUTE,
    };
    int rc = hr_options_copy(arguments->options, &transfer->options);
    if (rc == 0) {
        rc = check_arguments(arguments);
    }
    if (rc == 0 && arguments->settings != NULL) {
        transfer->settings = *arguments->settings;
    } else if (rc == 0) {
        rc = hr_settings_resolve(transfer->options.override, &transfer->settings);
    }
    if (rc < 0) {
        return rc;
    }
    transfer->files = arguments->files;
    transfer->list.buffer_size = arguments->size;
    hr_file_claim_for_process(file);
    transfer->threads = hr_settings_threads(&transfer->settings);
    transfer->job.group = &file->jobs;
    transfer->job.pool_size = transfer->threads;
    if (file->sources != NULL) {
        transfer->job.pool_size = (unsigned)hr_max(transfer->threads, HR_WAITING_WORKERS);
        transfer->job.waits = true;
    }
    if (!arguments->has_ranges) {
        return 0;
    }
    transfer->list.spans_allocations = arguments->spans_allocations;
    transfer->list.group = &file->jobs;
    transfer->list.threads = transfer->threads;
    return arguments->ranges != NULL ? hr_range_list_accept(&transfer->list, arguments->ranges)
                                     : hr_fail_argument("the ranges are NULL");
}

/* A transfer on host memory still has to follow the stream that makes its offsets. */
static const struct hr_memory *ordered_memory(const struct hr_transfer *transfer)
{
    bool follows_arrays =
        transfer->memory.kind != HR_MEMORY_GPU && transfer->list.arrays.kind == HR_MEMORY_GPU;
    return follows_arrays ? &transfer->list.arrays : &transfer->memory;
}

int hr_transfer_set_fence(struct hr_transfer *transfer)
{
    return hr_fence_after_stream(&transfer->fence, transfer->options.stream,
                                 ordered_memory(transfer));
}

void hr_transfer_go_live(struct hr_transfer *transfer)
{
    bool uses_cuda = transfer->memory.kind != HR_MEMORY_PAGEABLE ||
                     transfer->options.stream != NULL || transfer->order.context != NULL ||
                     transfer->list.arrays.kind == HR_MEMORY_GPU;
    bool is_spared = (transfer->options.flags & HR_NO_CANCEL_AT_EXIT) != 0;
    hr_exit_guard_add(&transfer->live, is_spared ? NULL : &transfer->outcome, uses_cuda);
}

/* Even pageable memory can be in the order of the current context's default stream. */
static int find_stream_to_hold(struct hr_transfer *transfer)
{
    struct hr_memory memory = *ordered_memory(transfer);
    if (memory.kind == HR_MEMORY_PAGEABLE && hr_driver_is_present() &&
        hr_context_current(&memory.context) < 0) {
        memory.context = NULL;
    }
    return hr_stream_resolve(transfer->options.stream, &memory, &transfer->order.context,
                             &transfer->order.stream);
}

int hr_transfer_accept(struct hr_transfer *transfer, const struct hr_transfer_arguments *arguments)
{
    const char *operation = hr_direction_name(arguments->direction);
    if (arguments->file == NULL) {
        return hr_fail_argument("cannot %s: the file is NULL", operation);
    }
    int rc = hr_transfer_describe(transfer, arguments);
    if (rc == 0) {
        rc = hr_memory_identify(arguments->buffer, arguments->size, &transfer->memory);
    }
    if (rc == 0) {
        rc = hr_gds_check(transfer);
    }
    if (rc == 0) {
        bool holds_stream =
            arguments->is_submit && (transfer->options.flags & HR_STREAM_ORDERED) != 0;
        rc = holds_stream ? find_stream_to_hold(transfer) : hr_transfer_set_fence(transfer);
    }
    if (rc < 0) {
        hr_range_list_free(&transfer->list);
        hr_count_error(transfer->memory.device, transfer->direction == HR_WRITE, HR_NO_ROUTE);
        return hr_fail_during(operation, transfer->path);
    }
    transfer->trace_range = hr_trace_start(operation, transfer->path, arguments->size);
    return 0;
}
