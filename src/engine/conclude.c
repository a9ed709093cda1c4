/* The end of a run: its routes' ends, and its entry in the counters and the log. */
#include <inttypes.h>

#include "base/log.h"
#include "engine/run.h"
#include "headrace/remote.h"
#include "observe/counters.h"
#include "observe/trace.h"
#include "staging/surplus.h"

void hr_run_finish(struct hr_run *run)
{
    struct hr_transfer *transfer = &run->transfer;
    if (transfer->staging.context != NULL && hr_arena_drain(&transfer->staging) < 0) {
        hr_transfer_fail(transfer);
    }
    for (int kind = 0; kind < HR_ROUTE_KIND_COUNT; kind++) {
        if (hr_routes[kind]->end != NULL && hr_routes[kind]->end(transfer) < 0) {
            hr_transfer_fail(transfer);
        }
        transfer->states[kind] = NULL;
    }
    hr_plan_free(&transfer->plan);
    hr_surplus_free(transfer->call->settings.staging_size);
}

bool hr_run_next_plan(struct hr_run *run)
{
    struct hr_transfer *transfer = &run->transfer;
    size_t next = transfer->plan.end_source;
    if (next == transfer->extents->source_count || !hr_transfer_is_running(transfer)) {
        return false;
    }
    hr_run_finish(run);
    transfer->source = &transfer->extents->sources[next];
    transfer->plan.first_source = next;
    return true;
}

void hr_run_tell_outcome(const struct hr_run *run)
{
    struct hr_call *call = run->transfer.call;
    hr_options *options = &call->options;
    if (options->on_outcome == NULL) {
        return;
    }
    int status = hr_call_status(call);
    if (status < 0) {
        (void)hr_fail_during(hr_direction_name(call->direction), run->transfer.extents->path);
    }
    options->on_outcome(options->user_data, status, call->tally.nbytes);
    options->on_outcome = NULL;
}

static void count_success(const struct hr_call *call, const struct hr_extents *extents)
{
    int device = extents->memory.device;
    bool is_write = call->direction == HR_WRITE;
    if (call->tally.nbytes == 0) {
        hr_count_success(device, is_write, HR_NO_ROUTE, 0, call->elapsed);
    }
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        uint64_t nbytes = call->tally.routes[route];
        if (nbytes == 0) {
            continue;
        }
        hr_count_success(device, is_write, route, nbytes, call->elapsed);
        if (hr_log_wants(HR_LOG_DEBUG)) {
            hr_log(HR_LOG_DEBUG, "%s '%s': %" PRIu64 " bytes by %s in %.6f s",
                   hr_direction_name(call->direction), extents->path, nbytes, hr_route_name(route),
                   (double)call->elapsed / (double)HR_SECOND);
        }
    }
}

void hr_run_count(const struct hr_run *run)
{
    const struct hr_call *call = run->transfer.call;
    const struct hr_extents *extents = run->transfer.extents;
    hr_trace_end(run->trace_range);
    if (call->outcome == HR_OUTCOME_SUCCEEDED) {
        count_success(call, extents);
    } else if (call->outcome == HR_OUTCOME_FAILED) {
        hr_count_error(extents->memory.device, call->direction == HR_WRITE,
                       run->transfer.error_route);
        char name[HR_REASON_MAX];
        hr_redact(extents->path, name, sizeof name);
        hr_log(HR_LOG_DEBUG, "cannot %s '%s': %s", hr_direction_name(call->direction), name,
               call->error.cause);
    }
}
