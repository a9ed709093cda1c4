#include "routes/upload/upload.h"

#include "base/crc32.h"
#include "base/latch.h"
#include "base/pool.h"
#include "base/portable.h"
#include "base/thread.h"
#include "observe/counters.h"
#include "routes/upload/sender.h"

/* A caller who wants to stop first waits this long to learn how the last step ended. */
#define LAST_STEP_PATIENCE (400 * HR_MILLISECOND)

struct run {
    struct hr_call *call;
    struct hr_upload *uploads;
    size_t count;
    struct hr_payload *payloads;
    struct hr_multipart *multiparts;
    uint64_t size;       /* of all the objects */
    uint64_t items_size; /* of what they are made from */
    uint64_t uncounted;  /* of that */

    struct hr_schedule schedule;
    struct hr_sender_totals totals;
    struct hr_sender *senders;

    /* Those that no thread has. */
    pthread_mutex_t lock;
    struct hr_list busy_senders; /* longest unattended first */
    struct hr_list idle_senders; /* most recently used first, since those have connections */

    struct hr_job_group group;
    struct hr_job job;
    struct hr_latch workers_gone;

    uint64_t asks_caller_at; /* past the point of no return, whether to go on waiting */
    bool is_interrupted;
};

/*
 * The parts are equal, as some servers demand, and fill a whole number of rounds of the
 * connections, so that no few are left to go alone. `total` counts the other objects too.
 */
static uint64_t part_size_for(uint64_t size, uint64_t total, unsigned connections)
{
    if (size <= HR_UPLOAD_LARGEST_PUT) {
        return HR_UPLOAD_LARGEST_PUT;
    }
    uint64_t rounds = hr_divide_up(total, connections * HR_UPLOAD_USUAL_PART);
    uint64_t even = hr_max(hr_divide_up(total, rounds * connections), HR_MIN_PART_SIZE);
    return hr_align_up(hr_max(even, hr_divide_up(size, HR_MAX_PARTS)), HR_UPLOAD_PART_ALIGNMENT);
}

static int choose_checksum(const struct hr_object *object, enum hr_checksum_kind *kind)
{
    enum hr_crc32_support support = hr_crc32_support_of(object);
    int rc = support != HR_CRC32_UNKNOWN ? hr_crc32_load() : 0;
    *kind = support != HR_CRC32_UNKNOWN && rc == 0 ? HR_CHECKSUM_CRC32 : HR_CHECKSUM_MD5;
    return support == HR_CRC32_REQUIRED ? rc : 0;
}

static int cut_into_parts(struct run *run)
{
    run->payloads = calloc(run->count, sizeof *run->payloads);
    run->multiparts = calloc(run->count, sizeof *run->multiparts);
    if (run->payloads == NULL || run->multiparts == NULL) {
        return hr_fail_no_memory();
    }
    enum hr_checksum_kind kind;
    int rc = choose_checksum(run->uploads->object, &kind);
    for (size_t i = 0; rc == 0 && i < run->count; i++) {
        rc = hr_payload_init(&run->payloads[i], &run->uploads[i]);
        run->size += run->payloads[i].size;
        run->items_size += run->payloads[i].items_size;
        run->uncounted += run->uploads[i].uncounted;
    }
    for (size_t i = 0; rc == 0 && i < run->count; i++) {
        uint64_t size = run->payloads[i].size;
        run->multiparts[i] =
            (struct hr_multipart){.object = run->uploads[i].object,
                                  .settings = &run->call->settings,
                                  .checksum_kind = kind,
                                  .size = size,
                                  .part_size = part_size_for(size, run->size, run->schedule.most)};
        rc = hr_multipart_init(&run->multiparts[i]);
    }
    return rc;
}

/* A sender with work under way goes first. It gets a short turn if another such is waiting. */
static struct hr_sender *take_sender(struct run *run, uint64_t *deadline)
{
    pthread_mutex_lock(&run->lock);
    struct hr_list *senders =
        hr_list_is_empty(&run->busy_senders) ? &run->idle_senders : &run->busy_senders;
    struct hr_list *link = senders->next;
    hr_list_remove(link);
    bool has_rival = !hr_list_is_empty(&run->busy_senders);
    pthread_mutex_unlock(&run->lock);
    *deadline = hr_now() + (has_rival ? HR_UPLOAD_SHORT_TURN : HR_UPLOAD_TURN);
    return HR_CONTAINER_OF(link, struct hr_sender, link);
}

static bool needs_workers(const struct run *run)
{
    return run->schedule.unsent > 0 && !run->schedule.has_stopped;
}

/* There is a sender for each thread that may call this. */
static void take_turn(struct run *run, unsigned changes_seen)
{
    uint64_t deadline;
    struct hr_sender *sender = take_sender(run, &deadline);
    bool is_busy = hr_sender_work(sender, deadline);
    pthread_mutex_lock(&run->lock);
    if (is_busy) {
        hr_list_append(&run->busy_senders, &sender->link);
    } else {
        hr_list_prepend(&run->idle_senders, &sender->link);
    }
    bool may_rest = hr_list_is_empty(&run->busy_senders);
    pthread_mutex_unlock(&run->lock);
    if (may_rest) {
        /* The workers that leave at the end may leave busy senders behind. */
        hr_schedule_await(&run->schedule, changes_seen,
                          needs_workers(run) ? deadline : hr_now() + HR_UPLOAD_SHORT_TURN);
    }
}

static bool take_workers_turn(void *argument)
{
    struct run *run = argument;
    unsigned seen = run->schedule.changes;
    if (needs_workers(run)) {
        take_turn(run, seen);
    }
    return needs_workers(run);
}

static void announce_workers_gone(void *run)
{
    hr_latch_open(&((struct run *)run)->workers_gone);
}

static int start_senders(struct run *run)
{
    unsigned count = run->schedule.sender_count;
    run->senders = calloc(count, sizeof *run->senders);
    if (run->senders == NULL) {
        return hr_fail_no_memory();
    }
    hr_list_init(&run->busy_senders);
    hr_list_init(&run->idle_senders);
    for (struct hr_sender *sender = run->senders; sender < run->senders + count; sender++) {
        hr_sender_init(sender, run->call, &run->schedule, &run->totals);
        hr_list_append(&run->idle_senders, &sender->link);
    }
    if (count > 1) {
        hr_job_group_init(&run->group);
        run->job = (struct hr_job){.turn = take_workers_turn,
                                   .retire = announce_workers_gone,
                                   .argument = run,
                                   .group = &run->group,
                                   .pool_size = run->schedule.threads};
        hr_pool_post(&run->job, count - 1);
    }
    return 0;
}

static void end_senders(struct run *run)
{
    if (run->schedule.sender_count > 1) {
        hr_pool_withdraw(&run->job);
        hr_latch_wait(&run->workers_gone, 0, HR_NEVER);
    }
    for (size_t i = 0; i < run->schedule.sender_count; i++) {
        hr_sender_end(&run->senders[i]);
    }
}

/* The last step cannot be cancelled, but a blocked caller may stop waiting for its answer. */
static int check_cancel(void *argument)
{
    struct run *run = argument;
    struct hr_call *call = run->call;
    if (call->outcome != HR_OUTCOME_SUCCEEDED) {
        return hr_call_check(call);
    }
    if (!run->is_interrupted && hr_now() >= run->asks_caller_at) {
        run->asks_caller_at = hr_now() + HR_PROGRESS_INTERVAL;
        run->is_interrupted = !hr_call_may_tidy(call);
    }
    return run->is_interrupted ? hr_fail(HR_ERROR_SYSTEM, EINTR, "the wait was interrupted") : 0;
}

static int begin_last_step(struct run *run)
{
    const struct hr_upload *upload = run->uploads;
    unsigned generation = hr_fork_generation();
    int rc = upload->may_commit != NULL ? upload->may_commit(upload->argument) : 0;
    if (generation != hr_fork_generation()) {
        return hr_fail_stranded();
    }
    run->asks_caller_at = hr_now() + LAST_STEP_PATIENCE;
    rc = rc < 0 ? rc : hr_call_commit(run->call);
    if (rc == 0) {
        hr_schedule_release(&run->schedule);
    }
    return rc;
}

static void show_progress(const struct run *run)
{
    uint64_t done =
        (uint64_t)((hr_uint128)run->totals.given * run->items_size / hr_max(run->size, 1));
    hr_call_show_progress(run->call, done - hr_min(done, run->uncounted));
}

/* The calling thread sends too, so an upload ends even if the pool has no worker to spare. */
static int drive(struct run *run, const struct hr_cancel_check *cancel)
{
    struct hr_schedule *schedule = &run->schedule;
    for (uint64_t gives_up_at = HR_NEVER;;) {
        unsigned seen = schedule->changes;
        if (hr_schedule_is_over(schedule) || hr_now() >= gives_up_at) {
            return 0;
        }
        show_progress(run);
        int rc = hr_check_cancel(cancel);
        rc = rc == 0 && hr_schedule_awaits_release(schedule) ? begin_last_step(run) : rc;
        if (rc < 0) {
            return rc;
        }
        if (schedule->has_stopped) {
            gives_up_at = hr_min(gives_up_at, hr_tidying_deadline(false));
        }
        take_turn(run, seen);
    }
}

/* After -ECHILD, its locks and connections are the parent's and must be left alone. */
static int send_objects(struct run *run)
{
    struct hr_cancel_check cancel = {check_cancel, run};
    struct hr_schedule *schedule = &run->schedule;
    schedule->uploads = run->multiparts;
    schedule->payloads = run->payloads;
    int rc = hr_check_cancel(&cancel);
    if (rc < 0) {
        return rc;
    }
    rc = hr_schedule_init(schedule);
    rc = rc < 0 ? rc : start_senders(run);
    if (rc == 0) {
        rc = drive(run, &cancel);
        if (rc == -ECHILD) {
            return rc;
        }
        if (rc < 0) {
            hr_schedule_stop(schedule);
        }
        end_senders(run);
        rc = hr_schedule_status(schedule);
    }
    for (size_t i = 0; i < run->count; i++) {
        run->uploads[i].has_begun = i < schedule->begun;
        run->uploads[i].may_be_done = run->multiparts[i].may_be_done;
    }
    hr_schedule_clear(schedule);
    return hr_multipart_abort(run->multiparts, run->count, &cancel) < 0 ? -ECHILD : rc;
}

static void account(const struct run *run, int rc, uint64_t elapsed)
{
    hr_report report = {.nbytes = run->items_size - run->uncounted,
                        .requests = run->totals.requests,
                        .retries = run->totals.retries};
    int device = HR_DEVICE_HOST;
    for (const struct hr_upload *upload = run->uploads; upload < run->uploads + run->count;
         upload++) {
        for (size_t i = 0; i < upload->item_count; i++) {
            const struct hr_snapshot_item *item = &upload->items[i];
            report.staged_bytes += item->context != NULL ? item->nbytes : 0;
            device = item->context != NULL ? hr_context_device(item->context) : device;
        }
    }
    if (rc == 0) {
        report.routes[HR_ROUTE_REMOTE] = report.nbytes;
        hr_tally_add_report(&run->call->tally, &report);
        run->call->tally.reasons |=
            HR_BECAUSE(UPLOAD) | (report.staged_bytes > 0 ? HR_BECAUSE(GPU_STAGED) : 0);
        hr_count_success(device, true, HR_ROUTE_REMOTE, report.nbytes, elapsed);
    } else if (rc != -ECANCELED) {
        hr_count_error(device, true, HR_ROUTE_REMOTE);
    }
}

static void clear_run(struct run *run)
{
    for (size_t i = 0; run->payloads != NULL && run->multiparts != NULL && i < run->count; i++) {
        hr_payload_clear(&run->payloads[i]);
        hr_multipart_clear(&run->multiparts[i]);
    }
    free(run->payloads);
    free(run->multiparts);
    free(run->senders);
}

int hr_upload_run_all(struct hr_call *call, struct hr_upload *uploads, size_t count)
{
    if (call->settings.require_gds) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                       "require_gds is set, but GPUDirect Storage does not reach a server");
    }
    uint64_t started = hr_now();
    uint64_t threads = hr_min(hr_settings_threads(&call->settings), HR_UPLOAD_MAX_SENDERS);
    uint64_t most =
        hr_min(hr_connection_limit(&call->settings), threads * HR_UPLOAD_REQUESTS_PER_SENDER);
    struct run run = {.call = call,
                      .uploads = uploads,
                      .count = count,
                      .schedule = {.object_count = count,
                                   .most = (unsigned)most,
                                   .threads = (unsigned)threads,
                                   .holds_last_step = uploads->commits},
                      .lock = PTHREAD_MUTEX_INITIALIZER};
    struct hr_exit_guard guard;
    hr_exit_guard_add(&guard, &call->outcome, call->streams.count > 0);
    int rc = cut_into_parts(&run);
    rc = rc < 0 ? rc : send_objects(&run);
    if (rc == -ECHILD) {
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the parent's threads were changing it */
        return rc;
    }
    hr_exit_guard_remove(&guard);
    account(&run, rc, hr_now() - started);
    clear_run(&run);
    return rc;
}

int hr_upload_run(struct hr_call *call, struct hr_upload *upload)
{
    int rc = hr_upload_run_all(call, upload, 1);
    if (upload->may_be_done && upload->commits) {
        struct hr_saved_error cause;
        hr_error_save(&cause);
        hr_error_set(
            cause.kind, -cause.code,
            "it may or may not have been replaced, since the last step's answer was lost: %s",
            cause.cause);
    }
    return rc;
}
