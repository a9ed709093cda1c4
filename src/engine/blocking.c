#include "engine/blocking.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/latch.h"
#include "base/resources.h"
#include "base/sized.h"
#include "base/thread.h"
#include "routes/upload/upload.h"

/* Long enough for a helper to finish a cached chunk. */
#define HELPER_SPIN (500 * HR_MICROSECOND)

struct call {
    struct hr_transfer *transfer;
    unsigned fork_generation;
    uint64_t next_progress;
    struct hr_latch helpers_gone;
};

static bool was_forked(const struct call *call)
{
    return call->fork_generation != hr_fork_generation();
}

/* Returns false if the callback forked, and this is the child. */
static bool report_progress(struct call *call)
{
    struct hr_transfer *transfer = call->transfer;
    uint64_t now = hr_now();
    if (now < call->next_progress) {
        return true;
    }
    call->next_progress = now + HR_PROGRESS_INTERVAL;
    if (transfer->options.on_progress != NULL && hr_transfer_is_running(transfer) &&
        !transfer->options.on_progress(transfer->options.user_data,
                                       hr_transfer_progress(transfer))) {
        hr_transfer_cancel(transfer);
    }
    return !was_forked(call);
}

static void wait_for_stream(struct call *call)
{
    struct hr_transfer *transfer = call->transfer;
    int rc;
    do {
        rc = hr_fence_wait(&transfer->fence, HR_STREAM_SPIN, call->next_progress);
    } while (rc == HR_FENCE_PENDING && report_progress(call) && hr_transfer_is_running(transfer));
    if (rc < 0) {
        hr_transfer_fail(transfer);
    }
}

static bool help(void *call)
{
    return hr_transfer_take_turn(((struct call *)call)->transfer);
}

static void announce_helpers_gone(void *call)
{
    hr_latch_open(&((struct call *)call)->helpers_gone);
}

static void move_chunks(struct call *call)
{
    struct hr_transfer *transfer = call->transfer;
    bool has_helpers = transfer->plan.workers > 1;
    if (has_helpers) {
        transfer->job.turn = help;
        transfer->job.retire = announce_helpers_gone;
        transfer->job.argument = call;
        hr_pool_post(&transfer->job, transfer->plan.workers - 1);
    }
    while (hr_transfer_advance(transfer)) {
        if (!report_progress(call)) {
            return;
        }
    }
    if (has_helpers) {
        hr_pool_withdraw(&transfer->job);
        uint64_t spin = hr_usable_cores() > 1 ? HELPER_SPIN : 0;
        while (!hr_latch_wait(&call->helpers_gone, spin, call->next_progress) &&
               report_progress(call)) {
            spin = 0;
        }
    }
}

bool hr_run_blocking(struct hr_transfer *transfer)
{
    struct call call = {.transfer = transfer,
                        .fork_generation = hr_fork_generation(),
                        .next_progress = transfer->started + HR_PROGRESS_INTERVAL};
    transfer->is_blocking = true;
    wait_for_stream(&call);
    if (!was_forked(&call) && hr_transfer_prepare(transfer)) {
        move_chunks(&call);
    }
    return !was_forked(&call);
}

void hr_move_chunks(struct hr_transfer *transfer)
{
    struct call call = {.transfer = transfer, .fork_generation = hr_fork_generation()};
    move_chunks(&call);
}

int hr_run_to_end(struct hr_transfer *transfer, hr_report *report)
{
    hr_transfer_go_live(transfer);
    if (!hr_run_blocking(transfer)) {
        return hr_fail_stranded();
    }
    hr_transfer_quiesce(transfer);
    hr_exit_guard_remove(&transfer->live);
    return hr_transfer_conclude(transfer, report);
}

static int transfer_and_wait(const struct hr_transfer_arguments *arguments, hr_report *report)
{
    struct hr_transfer transfer;
    int rc = hr_report_check(report);
    if (rc == 0 && hr_is_upload(arguments)) {
        return hr_put(arguments, report);
    }
    if (rc == 0) {
        rc = hr_transfer_accept(&transfer, arguments);
    }
    if (rc < 0) {
        return rc;
    }
    rc = hr_run_to_end(&transfer, report);
    return rc < 0 ? hr_fail_during(hr_direction_name(arguments->direction), transfer.path) : 0;
}

int hr_read(hr_file *file, void *buffer, size_t size, uint64_t offset, const hr_options *options,
            hr_report *report)
{
    struct hr_transfer_arguments arguments =
        hr_arguments_at(HR_READ, file, buffer, size, offset, options);
    return transfer_and_wait(&arguments, report);
}

int hr_write(hr_file *file, const void *buffer, size_t size, uint64_t offset,
             const hr_options *options, hr_report *report)
{
    struct hr_transfer_arguments arguments =
        hr_arguments_at(HR_WRITE, file, buffer, size, offset, options);
    return transfer_and_wait(&arguments, report);
}

int hr_read_ranges(hr_file *file, void *buffer, size_t size, const hr_ranges *ranges,
                   const hr_options *options, hr_report *report)
{
    struct hr_transfer_arguments arguments =
        hr_arguments_of(HR_READ, file, buffer, size, ranges, options);
    return transfer_and_wait(&arguments, report);
}

int hr_write_ranges(hr_file *file, const void *buffer, size_t size, const hr_ranges *ranges,
                    const hr_options *options, hr_report *report)
{
    struct hr_transfer_arguments arguments =
        hr_arguments_of(HR_WRITE, file, buffer, size, ranges, options);
    return transfer_and_wait(&arguments, report);
}

static int copy_file_list(const hr_file_list *given, hr_file_list *files)
{
    int rc = hr_sized_read(&hr_sized_file_list, given, files);
    for (size_t i = 0; rc == 0 && i < files->count; i++) {
        if (files->paths == NULL || files->paths[i] == NULL) {
            rc = hr_fail_argument("a path is NULL");
        }
    }
    return rc;
}

int hr_read_files(hr_file_list *files, void *buffer, size_t size, const hr_options *options,
                  hr_report *report)
{
    hr_file_list list;
    if (copy_file_list(files, &list) < 0) {
        return hr_fail_during("read", "<files>");
    }
    files->failed = list.failed = list.count;
    char name[40];
    snprintf(name, sizeof name, "<%zu files>", list.count);
    hr_file *stand_in = hr_file_stand_in(name);
    if (stand_in == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_transfer_arguments arguments =
        hr_arguments_at(HR_READ, stand_in, buffer, size, 0, options);
    arguments.files = &list;
    int rc = transfer_and_wait(&arguments, report);
    hr_sized_write(&hr_sized_file_list, &list, files);
    hr_close(stand_in);
    return rc;
}
