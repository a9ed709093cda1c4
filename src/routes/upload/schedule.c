#include "routes/upload/schedule.h"

#include "base/thread.h"
#include "routes/upload/tuning.h"

struct hr_scheduled_object {
    enum {
        OBJECT_UNOPENED,
        OBJECT_OPEN, /* its parts may go */
        OBJECT_COMPLETING,
        OBJECT_FINISHED
    } state;
    size_t first_part;
    size_t unsent;
};

struct hr_scheduled_part {
    enum {
        PART_UNHASHED,
        PART_READY,
        PART_TAKEN
    } state;
    size_t object;
};

static bool is_single(const struct hr_schedule *schedule, size_t object)
{
    return schedule->uploads[object].part_count == 1;
}

int hr_schedule_init(struct hr_schedule *schedule)
{
    pthread_mutex_init(&schedule->lock, NULL);
    pthread_cond_init(&schedule->changed, NULL);
    size_t count = 0;
    for (size_t i = 0; i < schedule->object_count; i++) {
        count += schedule->uploads[i].part_count;
    }
    schedule->objects = calloc(schedule->object_count + 1, sizeof *schedule->objects);
    schedule->parts = calloc(count + 1, sizeof *schedule->parts);
    if (schedule->objects == NULL || schedule->parts == NULL) {
        return hr_fail_no_memory();
    }
    for (size_t i = 0, part = 0; i < schedule->object_count; i++) {
        schedule->objects[i].first_part = part;
        schedule->objects[i].unsent = schedule->uploads[i].part_count;
        for (size_t end = part + schedule->uploads[i].part_count; part < end; part++) {
            schedule->parts[part].object = i;
        }
    }
    schedule->unsent = schedule->part_count = count;
    schedule->limit = schedule->most;
    schedule->sender_count =
        (unsigned)hr_clamp(hr_min(count, schedule->most), 1, schedule->threads);
    schedule->batch_size = schedule->uploads->checksum_kind == HR_CHECKSUM_MD5
                               ? hr_clamp(hr_divide_up(count, schedule->sender_count),
                                          HR_UPLOAD_LEAST_MD5_BATCH, HR_MD5_LANES)
                               : 1;
    return 0;
}

void hr_schedule_clear(struct hr_schedule *schedule)
{
    pthread_cond_destroy(&schedule->changed);
    pthread_mutex_destroy(&schedule->lock);
    free(schedule->objects);
    free(schedule->parts);
}

static void announce_and_unlock(struct hr_schedule *schedule)
{
    schedule->changes++;
    pthread_cond_broadcast(&schedule->changed);
    pthread_mutex_unlock(&schedule->lock);
}

static struct hr_upload_task task_of_part(const struct hr_schedule *schedule, size_t index)
{
    size_t object = schedule->parts[index].object;
    return (struct hr_upload_task){is_single(schedule, object) ? HR_STEP_PUT : HR_STEP_PART, object,
                                   index - schedule->objects[object].first_part};
}

struct hr_part_batch hr_schedule_take_batch(struct hr_schedule *schedule, struct hr_hasher *hasher)
{
    pthread_mutex_lock(&schedule->lock);
    struct hr_part_batch batch = {schedule->next_to_hash, schedule->next_to_hash};
    if (!schedule->has_stopped && batch.first - schedule->taken < schedule->most) {
        batch.end = hr_min(batch.first + schedule->batch_size, schedule->part_count);
        schedule->next_to_hash = batch.end;
    }
    pthread_mutex_unlock(&schedule->lock);
    for (size_t i = batch.first; i < batch.end; i++) {
        struct hr_upload_task task = task_of_part(schedule, i);
        struct hr_multipart *upload = &schedule->uploads[task.object];
        hr_hasher_add(hasher, (struct hr_hashed_part){&schedule->payloads[task.object],
                                                      task.part * upload->part_size,
                                                      hr_multipart_size_of(upload, task.part),
                                                      &upload->parts[task.part].checksum});
    }
    return batch;
}

void hr_schedule_finish_batch(struct hr_schedule *schedule, struct hr_part_batch batch)
{
    pthread_mutex_lock(&schedule->lock);
    for (size_t i = batch.first; i < batch.end; i++) {
        schedule->parts[i].state = PART_READY;
    }
    announce_and_unlock(schedule);
}

/* The functions from here to hr_schedule_take are called with the lock. */

static bool take_completion(struct hr_schedule *schedule, struct hr_upload_task *task)
{
    for (size_t i = schedule->first_unfinished; i < schedule->begun; i++) {
        struct hr_scheduled_object *object = &schedule->objects[i];
        if (object->state == OBJECT_OPEN && object->unsent == 0 && !schedule->holds_last_step) {
            object->state = OBJECT_COMPLETING;
            *task = (struct hr_upload_task){HR_STEP_COMPLETE, i, 0};
            return true;
        }
    }
    return false;
}

/* An upload is created while its first parts are hashed. */
static bool take_creation(struct hr_schedule *schedule, struct hr_upload_task *task)
{
    while (schedule->begun < schedule->object_count &&
           schedule->begun - schedule->finished <
               hr_min(schedule->limit + 1, HR_UPLOAD_OBJECTS_AT_ONCE) &&
           schedule->objects[schedule->begun].first_part <= schedule->next_to_hash) {
        size_t object = schedule->begun++;
        if (!is_single(schedule, object)) {
            *task = (struct hr_upload_task){HR_STEP_CREATE, object, 0};
            return true;
        }
        schedule->objects[object].state = OBJECT_OPEN;
    }
    return false;
}

static bool take_part(struct hr_schedule *schedule, struct hr_upload_task *task)
{
    while (schedule->parts[schedule->first_untaken].state == PART_TAKEN) {
        schedule->first_untaken++;
    }
    for (size_t i = schedule->first_untaken; i < schedule->next_to_hash; i++) {
        struct hr_scheduled_part *part = &schedule->parts[i];
        if (part->state == PART_READY && schedule->objects[part->object].state == OBJECT_OPEN &&
            !(schedule->holds_last_step && is_single(schedule, part->object))) {
            part->state = PART_TAKEN;
            schedule->taken++;
            *task = task_of_part(schedule, i);
            return true;
        }
    }
    return false;
}

enum hr_offer hr_schedule_take(struct hr_schedule *schedule, unsigned held,
                               struct hr_upload_task *task)
{
    pthread_mutex_lock(&schedule->lock);
    /* A sender that took more than its share at the end would be left to finish alone. */
    size_t share = hr_divide_up(hr_min(schedule->limit, schedule->unsent), schedule->sender_count);
    enum hr_offer offer = HR_OFFER_NONE;
    if (!schedule->has_stopped && schedule->in_flight < schedule->limit &&
        hr_now() >= schedule->paused_until) {
        if (take_completion(schedule, task) || take_creation(schedule, task) ||
            (held < share && take_part(schedule, task))) {
            offer = HR_OFFER_TASK;
            schedule->in_flight++;
        } else if (held < share && schedule->taken < schedule->part_count) {
            offer = HR_OFFER_SOON;
        }
    }
    pthread_mutex_unlock(&schedule->lock);
    return offer;
}

/* As TCP does: quickly up to half of what was too much, and then by one for each full round. */
static void raise_limit(struct hr_schedule *schedule)
{
    schedule->is_throttled = false;
    if (schedule->limit < schedule->most &&
        (schedule->limit < schedule->cautious_from || ++schedule->successes >= schedule->limit)) {
        schedule->limit++;
        schedule->successes = 0;
    }
}

void hr_schedule_finish(struct hr_schedule *schedule, const struct hr_upload_task *task)
{
    struct hr_scheduled_object *object = &schedule->objects[task->object];
    pthread_mutex_lock(&schedule->lock);
    schedule->in_flight--;
    if (hr_step_has_payload(task->step)) {
        object->unsent--;
        schedule->unsent--;
        raise_limit(schedule);
    }
    if (task->step == HR_STEP_CREATE) {
        object->state = OBJECT_OPEN;
    } else if (task->step != HR_STEP_PART) {
        object->state = OBJECT_FINISHED;
        schedule->finished++;
    }
    while (schedule->objects[schedule->first_unfinished].state == OBJECT_FINISHED) {
        schedule->first_unfinished++;
    }
    announce_and_unlock(schedule);
}

bool hr_schedule_yield(struct hr_schedule *schedule, const struct hr_upload_task *task,
                       uint64_t pause)
{
    size_t index = schedule->objects[task->object].first_part + task->part;
    pthread_mutex_lock(&schedule->lock);
    if (!schedule->is_throttled) {
        schedule->cautious_from = schedule->in_flight / 2;
    }
    schedule->is_throttled = true;
    schedule->limit = (unsigned)hr_clamp(schedule->in_flight - 1, 1, schedule->limit);
    schedule->successes = 0;
    schedule->paused_until = hr_max(schedule->paused_until, hr_now() + pause);
    bool yields = schedule->in_flight > 1;
    if (yields) {
        schedule->in_flight--;
        schedule->taken--;
        schedule->parts[index].state = PART_READY;
        schedule->first_untaken = hr_min(schedule->first_untaken, index);
    }
    pthread_mutex_unlock(&schedule->lock);
    return yields;
}

void hr_schedule_drop(struct hr_schedule *schedule)
{
    pthread_mutex_lock(&schedule->lock);
    schedule->in_flight--;
    announce_and_unlock(schedule);
}

void hr_schedule_stop(struct hr_schedule *schedule)
{
    pthread_mutex_lock(&schedule->lock);
    if (!schedule->has_stopped) {
        hr_error_save(&schedule->error);
    }
    schedule->has_stopped = true;
    announce_and_unlock(schedule);
}

bool hr_schedule_awaits_release(struct hr_schedule *schedule)
{
    pthread_mutex_lock(&schedule->lock);
    bool is_due = is_single(schedule, 0) ? schedule->parts->state == PART_READY
                                         : schedule->objects->unsent == 0;
    bool awaits = schedule->holds_last_step && !schedule->has_stopped && is_due;
    pthread_mutex_unlock(&schedule->lock);
    return awaits;
}

void hr_schedule_release(struct hr_schedule *schedule)
{
    pthread_mutex_lock(&schedule->lock);
    schedule->holds_last_step = false;
    announce_and_unlock(schedule);
}

bool hr_schedule_is_over(struct hr_schedule *schedule)
{
    pthread_mutex_lock(&schedule->lock);
    bool is_over = schedule->has_stopped ? schedule->in_flight == 0
                                         : schedule->finished == schedule->object_count;
    pthread_mutex_unlock(&schedule->lock);
    return is_over;
}

int hr_schedule_status(struct hr_schedule *schedule)
{
    return schedule->has_stopped ? hr_error_restore(&schedule->error) : 0;
}

void hr_schedule_await(struct hr_schedule *schedule, unsigned seen, uint64_t deadline)
{
    pthread_mutex_lock(&schedule->lock);
    while (schedule->changes == seen &&
           hr_cond_wait_until(&schedule->changed, &schedule->lock, deadline)) {
    }
    pthread_mutex_unlock(&schedule->lock);
}
