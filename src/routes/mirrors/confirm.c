/* After a read, checks the version of each mirror whose replies could not show it. */
#include "remote/stores/stores.h"
#include "routes/mirrors/dispatch.h"

/* Gives the mirror that fails, or NULL. */
static struct hr_mirror *confirm_versions(const struct hr_transfer *transfer,
                                          unsigned have_delivered)
{
    struct hr_call *call = transfer->call;
    struct hr_mirrors *mirrors = transfer->source->file->mirrors;
    struct hr_cancel_check cancel = hr_call_cancel_check(call);
    for (size_t i = 0; i < mirrors->count && hr_call_is_running(call); i++) {
        struct hr_object *object = mirrors->items[i].object;
        if (object != NULL && hr_object_needs_confirming(object) &&
            (have_delivered >> i & 1) != 0) {
            call->tally.requests++;
            if (hr_object_confirm(object, &call->settings, &cancel) < 0) {
                return &mirrors->items[i];
            }
        }
    }
    return NULL;
}

/* A file with replicas is always alone in its list, so these bytes are all its own. */
static void forget_bytes(struct hr_call *call)
{
    struct hr_tally *tally = &call->tally;
    hr_call_show_progress(call, 0);
    tally->nbytes = tally->staged_bytes = tally->ring_bytes = 0;
    for (int route = 0; route < HR_MAX_ROUTES; route++) {
        tally->routes[route] = 0;
    }
    for (size_t i = 0; i < HR_MAX_REPLICAS; i++) {
        tally->replicas[i] = 0;
    }
}

/* Any of the replica's bytes may be wrong. That is rare enough to read all again, on one thread. */
static int read_again_without(struct hr_transfer *transfer, struct hr_mirror *suspect,
                              unsigned *have_delivered)
{
    struct hr_saved_error cause;
    hr_fail_within("replica", suspect->file->path);
    hr_error_save(&cause);
    hr_mirror_rest(suspect);
    forget_bytes(transfer->call);
    int rc = hr_mirrors_start(transfer);
    if (rc != 0) {
        return rc;
    }
    hr_mirrors_note_trouble(transfer, cause.cause);
    struct hr_cancel_check cancel = hr_call_cancel_check(transfer->call);
    while (rc == 0 && hr_mirrors_take_turn(transfer)) {
        rc = hr_check_cancel(&cancel);
    }
    if (rc == -ECHILD) {
        return rc;
    }
    *have_delivered = hr_mirrors_stop(transfer);
    int drained = hr_arena_drain(&transfer->staging);
    return rc < 0 ? rc : drained;
}

int hr_mirrors_confirm(struct hr_transfer *transfer, unsigned have_delivered)
{
    int rc = 0;
    struct hr_mirror *suspect;
    for (size_t tries = 1;
         rc == 0 && (suspect = confirm_versions(transfer, have_delivered)) != NULL; tries++) {
        rc = hr_last_error()->code;
        if (rc != -ECHILD && rc != -ECANCELED && tries < transfer->call->tally.replica_count) {
            rc = read_again_without(transfer, suspect, &have_delivered);
        }
    }
    return rc;
}
