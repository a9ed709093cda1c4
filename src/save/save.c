/* Accepts a save, and runs it in its turn: from the caller's memory, or from a snapshot of that. */
#include <string.h>

#include "base/hash.h"
#include "engine/request.h"
#include "headrace/remote.h"
#include "save/packing.h"

struct save {
    struct hr_save_job job;
    struct hr_snapshot *snapshot;
    bool has_begun;
    bool has_committed;
    char path[]; /* for messages */
};

/* On failure, gives NULL and sets an error that names the path. */
static struct save *new_save(const char *path)
{
    if (path == NULL) {
        (void)hr_fail_argument("cannot write: the path is NULL");
        return NULL;
    }
    size_t path_size = strlen(path) + 1;
    struct save *save = calloc(1, sizeof *save + path_size);
    if (save == NULL) {
        (void)hr_fail_no_memory();
        hr_fail_during("write", path);
        return NULL;
    }
    hr_redact(path, save->path, path_size);
    save->job.path = save->path;
    return save;
}

/* Releases everything whose use the caller could notice after the save has completed. */
static void close_save(struct save *save)
{
    hr_store_close(save->job.store);
    save->job.store = NULL;
    hr_snapshot_finish(save->snapshot);
}

/* Only now may the next save start, so that it finds this one's request complete. */
static void free_save(void *argument)
{
    struct save *save = argument;
    hr_snapshot_yield(save->snapshot);
    hr_turn_leave(&save->job.turn, save->has_committed);
    hr_packing_free_snapshot(&save->job);
    hr_layout_free(&save->job.layout);
    free(save->job.like);
    free(save);
}

static int open_store(struct hr_call *call, struct hr_save_job *job, uint64_t flags)
{
    hr_store_close(job->store);
    flags |= job->target.is_sharded ? HR_MAKE_FOLDERS : 0;
    struct hr_store *store;
    int rc = hr_store_open(&job->target, flags, call, &store);
    job->store = store;
    return rc;
}

static void join_queue(struct hr_save_job *job)
{
    hr_turn_join(&job->turn, hr_hash_number(job->store->address, hr_target_key(job->target.name)));
}

/* An earlier save may be about to make the folder, so the question waits for the turn. */
static int settle_whether_folder(struct hr_call *call, const char *path,
                                 const hr_contents *contents, struct hr_save_job *job)
{
    bool is_folder = false;
    int rc = hr_target_find(&job->target, path, contents, true);
    rc = rc != 0 ? rc : open_store(call, job, contents->flags);
    if (rc != 0) {
        return rc;
    }
    join_queue(job);
    rc = hr_turn_await(&job->turn, call);
    rc = rc < 0 ? rc : hr_bucket_exists(job->store, &is_folder);
    if (rc < 0 || is_folder) {
        return rc;
    }
    rc = hr_target_find(&job->target, path, contents, false);
    return rc != 0 ? rc : open_store(call, job, contents->flags);
}

static int accept_save(struct hr_call *call, const char *path, const hr_contents *contents,
                       struct hr_save_job *job)
{
    if (contents->permissions_like != NULL) {
        job->like = strdup(contents->permissions_like);
        if (job->like == NULL) {
            return hr_fail_no_memory();
        }
    }
    int rc = hr_target_find(&job->target, path, contents, false);
    if (rc == 0 && job->target.may_be_folder) {
        rc = settle_whether_folder(call, path, contents, job);
    }
    /* Before any folder is made, so that bad contents change nothing. */
    rc = rc != 0 ? rc : hr_layout_make(call, path, contents, job->target.is_sharded, &job->layout);
    if (rc != 0 || job->store != NULL) {
        return rc;
    }
    rc = open_store(call, job, contents->flags);
    if (rc == 0) {
        join_queue(job);
    }
    return rc;
}

static int begin_once(struct save *save)
{
    const struct hr_writer_calls *writer = save->job.store->writer;
    int rc = save->has_begun || writer->begin == NULL ? 0 : writer->begin(&save->job);
    save->has_begun = true;
    return rc;
}

static int run_save(struct hr_call *call, void *argument)
{
    struct save *save = argument;
    save->job.store->call = call;
    int rc = hr_turn_await(&save->job.turn, call);
    rc = rc < 0 ? rc : begin_once(save);
    rc = rc < 0 ? rc : hr_call_await_streams(call);
    rc = rc < 0 ? rc : hr_commit_run(&save->job);
    save->has_committed = rc == 0 && call->outcome != HR_OUTCOME_CANCELLED;
    close_save(save);
    return rc;
}

int hr_save(const char *path, const hr_contents *contents, const hr_options *options,
            hr_report *report)
{
    struct save *save = new_save(path);
    if (save == NULL) {
        return hr_last_error()->code;
    }
    struct hr_call call;
    hr_contents copy;
    int rc = hr_call_begin(&call, HR_WRITE, options);
    struct hr_exit_guard guard;
    hr_exit_guard_add_for_url(&guard, &call.outcome, path);
    rc = rc < 0 ? rc : hr_report_check(report);
    rc = rc < 0 ? rc : hr_contents_copy(contents, &copy);
    rc = rc != 0 ? rc : accept_save(&call, path, &copy, &save->job);
    if (rc == 0) {
        rc = run_save(&call, save);
    } else {
        close_save(save);
    }
    hr_exit_guard_remove(&guard);
    free_save(save);
    return hr_call_end(&call, rc, report) < 0 ? hr_fail_during("write", path) : 0;
}

/* Waits for the target's earlier save first, so that its snapshot's memory can be reused. */
static int take_snapshot(struct hr_call *call, struct save *save)
{
    const struct hr_layout *layout = &save->job.layout;
    int rc = hr_turn_await(&save->job.turn, call);
    rc = rc == 0 ? begin_once(save) : rc;
    rc = rc < 0 ? rc : hr_call_await_streams(call);
    if (rc == 0 && hr_packing_suits_snapshot(layout)) {
        return hr_packing_take_snapshot(&save->job, &save->snapshot);
    }
    rc = rc < 0 ? rc : hr_snapshot_claim(call, layout->snapshot_size, &save->snapshot);
    return rc != 0 ? rc
                   : hr_snapshot_take(save->snapshot, call, layout->items, layout->item_count,
                                      &save->job.snapshot);
}

/* On success, the other thread frees the save. */
static int hand_over(struct hr_call *call, struct save *save, uint64_t flags, hr_request **request)
{
    int rc = (flags & HR_NO_SNAPSHOT) == 0 ? take_snapshot(call, save) : 0;
    if (rc != 0) {
        return rc;
    }
    hr_turn_hand_over(&save->job.turn);
    return hr_call_submit(call, save->path, (struct hr_call_task){run_save, free_save, save},
                          request);
}

static int do_nothing(struct hr_call *call, void *argument)
{
    (void)call;
    (void)argument;
    return 0;
}

/* Stays on this thread. On another it would deadlock with the save that it interrupts. */
static int run_nested(struct hr_call *call, struct save *save, hr_request **request)
{
    int rc = run_save(call, save);
    struct hr_call_task task = {.run = do_nothing};
    rc = rc < 0 ? rc : hr_call_submit(call, save->path, task, request);
    if (rc == 0) {
        free_save(save);
    }
    return rc;
}

int hr_submit_save(const char *path, const hr_contents *contents, const hr_options *options,
                   hr_request **request)
{
    if (request != NULL) {
        *request = NULL;
    }
    struct save *save = new_save(path);
    if (save == NULL) {
        return hr_last_error()->code;
    }
    struct hr_call call;
    hr_contents copy;
    int rc = hr_call_begin(&call, HR_WRITE, options);
    struct hr_exit_guard guard;
    hr_exit_guard_add_for_url(&guard, &call.outcome, path);
    rc = rc < 0 ? rc : hr_contents_copy(contents, &copy);
    rc = rc != 0 ? rc : accept_save(&call, path, &copy, &save->job);
    if (rc == 0) {
        rc = hr_turn_is_nested(&save->job.turn) ? run_nested(&call, save, request)
                                                : hand_over(&call, save, copy.flags, request);
    }
    hr_exit_guard_remove(&guard);
    if (rc == 0) {
        return 0;
    }
    close_save(save);
    free_save(save);
    hr_call_end(&call, rc, NULL);
    return hr_fail_during("write", path);
}
