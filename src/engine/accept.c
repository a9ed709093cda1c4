#include "engine/accept.h"

#include "observe/counters.h"
#include "observe/trace.h"

static int check_arguments(const struct hr_arguments *arguments)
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

int hr_describe(struct hr_accepted *accepted, const struct hr_arguments *arguments)
{
    struct hr_extents *extents = &accepted->extents;
    *extents = (struct hr_extents){.buffer = (char *)arguments->buffer,
                                   .buffer_size = arguments->size,
                                   .memory = HR_HOST_MEMORY,
                                   .is_scattered = arguments->files != NULL,
                                   .files = arguments->files};
    int rc = hr_call_init(&accepted->call, arguments->direction, arguments->options);
    rc = rc < 0 ? rc : check_arguments(arguments);
    if (rc < 0) {
        return rc;
    }
    if (arguments->has_ranges) {
        return hr_extents_set_ranges(extents, arguments->file, arguments->ranges,
                                     hr_settings_threads(&accepted->call.settings));
    }
    return arguments->files != NULL
               ? hr_extents_add_source(extents, arguments->file)
               : hr_extents_set_one(extents, arguments->file, arguments->offset);
}

const struct hr_memory *hr_ordered_memory(const struct hr_extents *extents)
{
    bool follows_arrays =
        extents->memory.kind != HR_MEMORY_GPU && extents->arrays.kind == HR_MEMORY_GPU;
    return follows_arrays ? &extents->arrays : &extents->memory;
}

/* Even pageable memory can be in the order of the current context's default stream. */
static int find_stream_to_hold(void *stream, struct hr_memory memory, struct hr_held_stream *held)
{
    if (memory.kind == HR_MEMORY_PAGEABLE && hr_driver_is_present() &&
        hr_context_current(&memory.context) < 0) {
        memory.context = NULL;
    }
    return hr_stream_resolve(stream, &memory, &held->context, &held->stream);
}

int hr_accept(struct hr_accepted *accepted, const struct hr_arguments *arguments,
              struct hr_held_stream *held)
{
    const char *operation = hr_direction_name(arguments->direction);
    if (arguments->file == NULL) {
        return hr_fail_argument("cannot %s: the file is NULL", operation);
    }
    struct hr_call *call = &accepted->call;
    struct hr_extents *extents = &accepted->extents;
    int rc = hr_describe(accepted, arguments);
    rc = rc < 0 ? rc : hr_memory_identify(arguments->buffer, arguments->size, &extents->memory);
    rc = rc < 0 ? rc : hr_run_init(&accepted->run, call, extents);
    if (rc == 0) {
        const struct hr_memory *memory = hr_ordered_memory(extents);
        rc = held != NULL && (call->options.flags & HR_STREAM_ORDERED) != 0
                 ? find_stream_to_hold(call->options.stream, *memory, held)
                 : hr_call_follow_stream(call, call->options.stream, memory);
    }
    if (rc < 0) {
        hr_call_end(call, rc, NULL);
        hr_extents_free(extents);
        hr_count_error(extents->memory.device, arguments->direction == HR_WRITE, HR_NO_ROUTE);
        return hr_fail_during(operation, arguments->file->path);
    }
    accepted->run.trace_range = hr_trace_start(operation, extents->path, arguments->size);
    return 0;
}

void hr_guard_against_exit(struct hr_accepted *accepted, bool holds_stream)
{
    struct hr_call *call = &accepted->call;
    bool is_spared = (call->options.flags & HR_NO_CANCEL_AT_EXIT) != 0;
    hr_exit_guard_add(&call->guard, is_spared ? NULL : &call->outcome,
                      holds_stream || call->streams.count > 0);
}

int hr_conclude(struct hr_accepted *accepted, hr_report *report)
{
    hr_call_end(&accepted->call, 0, report);
    hr_run_count(&accepted->run);
    hr_extents_free(&accepted->extents);
    /* This sets the thread's error again, which the log's handler may have replaced. */
    return hr_call_status(&accepted->call);
}
