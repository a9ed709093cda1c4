/* After a read, checks the version of each source whose replies could not show it. */
#include <string.h>

#include "base/clock.h"
#include "engine/blocking.h"
#include "remote/stores/stores.h"
#include "routes/mirrors/dispatch.h"

/* These waits come after the turns, so a blocking call's progress is reported from here. */
static int check_running(void *argument)
{
    struct hr_transfer *transfer = argument;
    const hr_options *options = &transfer->options;
    if (transfer->is_blocking && options->on_progress != NULL && hr_transfer_is_running(transfer) &&
        hr_now() >= transfer->drawn.next_progress) {
        transfer->drawn.next_progress = hr_now() + HR_PROGRESS_INTERVAL;
        if (!options->on_progress(options->user_data, hr_transfer_progress(transfer))) {
            hr_transfer_cancel(transfer);
        }
    }
    return hr_transfer_is_running(transfer) ? 0 : hr_fail_cancelled();
}

/* Gives the source that fails, or NULL. */
static struct hr_source *confirm_versions(struct hr_transfer *transfer)
{
    struct hr_sources *sources = transfer->file->sources;
    struct hr_cancel_check cancel = {check_running, transfer};
    for (size_t i = 0; i < sources->count && hr_transfer_is_running(transfer); i++) {
        struct hr_object *object = sources->items[i].object;
        if (object != NULL && hr_object_needs_confirming(object) &&
            transfer->drawn.has_delivered[i]) {
            transfer->drawn.requests++;
            if (hr_object_confirm(object, &transfer->settings, &cancel) < 0) {
                return &sources->items[i];
            }
        }
    }
    return NULL;
}

/* Any of the replica's bytes may be wrong. That is rare enough to read all again, on one thread. */
static int draw_again_without(struct hr_transfer *transfer, struct hr_source *suspect)
{
    struct hr_saved_error cause;
    hr_fail_within("replica", suspect->file->path);
    hr_error_save(&cause);
    hr_source_rest(suspect);
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        transfer->route_bytes[route] = 0;
    }
    transfer->staged_bytes = 0;
    transfer->ring_bytes = 0;
    memset(transfer->drawn.replicas, 0, sizeof transfer->drawn.replicas);
    int rc = hr_arena_drain(&transfer->staging);
    rc = rc < 0 ? rc : hr_draw_begin(transfer);
    if (rc != 0) {
        return rc;
    }
    hr_transfer_note_trouble(transfer, cause.cause);
    struct hr_cancel_check cancel = {check_running, transfer};
    while (rc == 0 && hr_draw_advance(transfer)) {
        rc = hr_check_cancel(&cancel);
    }
    if (rc != -ECHILD) {
        hr_draw_end(transfer);
    }
    return rc;
}

int hr_draw_confirm(struct hr_transfer *transfer)
{
    struct hr_drawn *drawn = &transfer->drawn;
    drawn->next_progress = hr_now() + HR_PROGRESS_INTERVAL;
    int rc = 0;
    struct hr_source *suspect;
    for (size_t tries = 1; rc == 0 && (suspect = confirm_versions(transfer)) != NULL; tries++) {
        rc = hr_last_error()->code;
        if (rc != -ECHILD && rc != -ECANCELED && tries < drawn->replica_count) {
            rc = draw_again_without(transfer, suspect);
        }
    }
    return rc;
}
