#include "transfer/upload.h"

#include <string.h>

#include "base/clock.h"
#include "base/pages.h"
#include "gpu/scatter.h"
#include "observe/counters.h"
#include "remote/multipart.h"
#include "transfer/blocking.h"
#include "transfer/staging.h"

/* At S3's rate for each, these are as much as one thread can feed. */
#define MAX_PARTS_AT_ONCE 32

#define TURN (20 * HR_MILLISECOND)

/* A caller who wants to stop first waits this long to learn how the last step ended. */
#define LAST_STEP_PATIENCE (400 * HR_MILLISECOND)

struct sender {
    struct hr_series *series;
    const struct hr_upload *upload;
    struct hr_multipart multipart;
    uint64_t *starts; /* of the items in the object, and then its end */
    struct hr_arena_share staging;
    uint64_t sent;
    uint64_t asks_caller_at; /* past the point of no return, whether to go on waiting */
    bool is_interrupted;
    struct part {
        struct hr_exchange exchange;
        struct sender *sender; /* NULL while this place is free */
        struct hr_text parameters;
        size_t number;
    } parts[MAX_PARTS_AT_ONCE];
};

static int fetch_from_gpu(struct sender *sender, const struct hr_snapshot_item *item,
                          uint64_t skipped, char *bytes, size_t *count)
{
    struct hr_arena_client client =
        hr_staging_client(&sender->staging, item->context, &sender->series->settings);
    struct hr_slot *slot = NULL;
    int rc = 0;
    while (rc == 0 && slot == NULL) {
        rc = sender->series->outcome == HR_OUTCOME_CANCELLED
                 ? hr_fail_cancelled()
                 : hr_arena_acquire(&client, hr_now() + HR_SLOT_PATIENCE, &slot);
    }
    if (slot == NULL) {
        return rc;
    }
    *count = hr_min(*count, slot->size);
    struct hr_scatter copy = {.to_host = true,
                              .host = slot->memory,
                              .host_end = slot->size,
                              .buffer = (char *)item->data,
                              .segments = &(struct hr_range){0, *count, skipped},
                              .count = 1};
    rc = hr_arena_fetch(&client, slot, hr_scatter_work(&copy));
    if (rc == 0) {
        memcpy(bytes, slot->memory, *count);
    }
    hr_arena_release(&client, slot);
    return rc;
}

/* Copies some of the `*count` bytes at `offset` in the object, and says how many. */
static int copy_some(struct sender *sender, uint64_t offset, char *bytes, size_t *count)
{
    const struct hr_upload *upload = sender->upload;
    if (offset < upload->header_size) {
        *count = hr_min(*count, upload->header_size - offset);
        memcpy(bytes, upload->header + offset, *count);
        return 0;
    }
    size_t index = 0;
    for (size_t end = upload->item_count; end - index > 1;) {
        size_t middle = index + ((end - index) / 2);
        *(sender->starts[middle] <= offset ? &index : &end) = middle;
    }
    const struct hr_snapshot_item *item = &upload->items[index];
    uint64_t skipped = offset - sender->starts[index];
    *count = hr_min(*count, item->nbytes - skipped);
    return item->context != NULL ? fetch_from_gpu(sender, item, skipped, bytes, count)
                                 : hr_copy_from_caller(bytes, item->data + skipped, *count);
}

static int give(struct hr_exchange *exchange, uint64_t position, char *bytes, size_t count)
{
    const struct part *part = HR_CONTAINER_OF(exchange, struct part, exchange);
    uint64_t offset = (part->number * part->sender->multipart.part_size) + position;
    int rc = 0;
    for (size_t done = 0, some; rc == 0 && done < count; done += some) {
        some = count - done;
        rc = copy_some(part->sender, offset + done, bytes + done, &some);
    }
    return rc;
}

static int start_part(struct sender *sender, struct hr_line *line, struct part *part, size_t number)
{
    part->parameters.length = 0;
    int rc = hr_multipart_address(&sender->multipart, number, &part->exchange, &part->parameters);
    if (rc == 0) {
        part->sender = sender;
        part->number = number;
        part->exchange.give = give;
        hr_line_add(line, &part->exchange);
    }
    return rc;
}

static int end_part(struct sender *sender, struct part *part)
{
    part->sender = NULL;
    sender->sent += part->exchange.body_size;
    sender->series->progress = sender->series->report.nbytes + sender->sent -
                               hr_min(sender->sent, sender->upload->header_size);
    return hr_multipart_note(&sender->multipart, part->number, &part->exchange);
}

static int send_parts(struct sender *sender, struct hr_line *line, const struct hr_vigil *vigil)
{
    size_t next = 0;
    for (;;) {
        int rc = 0;
        for (struct part *part = sender->parts; rc == 0 && part < sender->parts + MAX_PARTS_AT_ONCE;
             part++) {
            if (part->sender != NULL && hr_exchange_is_over(&part->exchange)) {
                rc = end_part(sender, part);
            }
            if (rc == 0 && part->sender == NULL && next < sender->multipart.part_count &&
                hr_line_has_room(line)) {
                rc = start_part(sender, line, part, next++);
            }
        }
        rc = rc == 0 && line->count > 0 ? hr_vigil_check(vigil) : rc;
        if (rc < 0 || line->count == 0) {
            return rc;
        }
        hr_line_run(line, hr_now() + TURN);
    }
}

/* The last step cannot be cancelled, but a blocked caller may stop waiting for its answer. */
static int keep_vigil(void *argument)
{
    struct sender *sender = argument;
    struct hr_series *series = sender->series;
    const hr_options *options = &series->options;
    if (series->outcome != HR_OUTCOME_SUCCEEDED) {
        return hr_series_check(series);
    }
    if (!sender->is_interrupted && options->on_progress != NULL &&
        hr_now() >= sender->asks_caller_at) {
        sender->asks_caller_at = hr_now() + HR_PROGRESS_INTERVAL;
        sender->is_interrupted = !options->on_progress(options->user_data, series->progress);
    }
    return sender->is_interrupted ? hr_fail(HR_ERROR_SYSTEM, EINTR, "the wait was interrupted") : 0;
}

static int begin_last_step(struct sender *sender)
{
    sender->asks_caller_at = hr_now() + LAST_STEP_PATIENCE;
    return sender->upload->commits ? hr_series_commit(sender->series) : 0;
}

static int send_object(struct sender *sender, uint64_t size)
{
    const struct hr_settings *settings = &sender->series->settings;
    struct hr_multipart *multipart = &sender->multipart;
    struct hr_vigil vigil = {keep_vigil, sender};
    struct hr_line *line = NULL;
    int rc = hr_multipart_begin(multipart, sender->upload->object, size, settings, &vigil);
    bool is_single = multipart->part_count == 1;
    rc = rc == 0 && is_single ? begin_last_step(sender) : rc;
    rc = rc < 0 ? rc : hr_line_take(multipart->object, settings, &line);
    rc = rc != 0 ? rc : send_parts(sender, line, &vigil);
    if (rc == -ECHILD) {
        return rc;
    }
    hr_line_return(line);
    if (is_single) {
        multipart->may_be_done = rc < 0 && sender->parts[0].exchange.may_have_arrived;
    } else if (rc == 0) {
        rc = begin_last_step(sender);
        rc = rc < 0 ? rc : hr_multipart_complete(multipart, &vigil);
    }
    return rc == -ECHILD || hr_multipart_end(multipart, &vigil) < 0 ? -ECHILD : rc;
}

static void account(const struct sender *sender, int rc, uint64_t elapsed)
{
    const struct hr_upload *upload = sender->upload;
    hr_report report = {.requests = sender->multipart.requests,
                        .retries = sender->multipart.retries};
    int device = HR_DEVICE_HOST;
    for (const struct hr_snapshot_item *item = upload->items;
         item < upload->items + upload->item_count; item++) {
        report.nbytes += item->nbytes;
        report.staged_bytes += item->context != NULL ? item->nbytes : 0;
        device = item->context != NULL ? hr_context_device(item->context) : device;
    }
    if (rc == 0) {
        const char *const details[HR_REASON_COUNT] = {NULL};
        hr_reasons reasons =
            HR_BECAUSE(UPLOAD) | (report.staged_bytes > 0 ? HR_BECAUSE(GPU_STAGED) : 0);
        report.routes[HR_ROUTE_REMOTE] = report.nbytes;
        report.reason_count = hr_write_reasons(reasons, details, report.reasons);
        hr_series_absorb(sender->series, &report);
        hr_count_success(device, true, HR_ROUTE_REMOTE, report.nbytes, elapsed);
    } else if (rc != -ECANCELED) {
        hr_count_error(device, true, HR_ROUTE_REMOTE);
    }
}

int hr_upload_run(struct hr_series *series, struct hr_upload *upload)
{
    if (series->settings.require_gds) {
        return hr_fail(HR_ERROR_ROUTE, ENOTSUP,
                       "require_gds is set, but GPUDirect Storage does not reach a server");
    }
    uint64_t started = hr_now();
    struct sender *sender = calloc(1, sizeof *sender);
    uint64_t *starts = calloc(upload->item_count + 1, sizeof *starts);
    if (sender == NULL || starts == NULL) {
        free(sender);
        free(starts);
        return hr_fail_no_memory();
    }
    starts[0] = upload->header_size;
    for (size_t i = 0; i < upload->item_count; i++) {
        starts[i + 1] = starts[i] + upload->items[i].nbytes;
    }
    sender->series = series;
    sender->upload = upload;
    sender->starts = starts;
    struct hr_live live;
    hr_live_add(&live, &series->outcome, series->streams.count > 0);
    int rc = send_object(sender, starts[upload->item_count]);
    if (rc != -ECHILD) {
        hr_live_remove(&live);
    }
    account(sender, rc, hr_now() - started);
    upload->may_be_done = sender->multipart.may_be_done;
    for (size_t i = 0; i < MAX_PARTS_AT_ONCE; i++) {
        hr_reply_clear(&sender->parts[i].exchange.reply);
        free(sender->parts[i].parameters.data);
    }
    free(starts);
    free(sender);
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
