#include "staging/stream_queue.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/thread.h"

#define MAX_LANES 64
#define SENTRY_INTERVAL (100 * HR_MILLISECOND)
#define CHECKS_TO_BE_SURE 3
#define FIRST_SLOT_PATIENCE (20 * HR_MILLISECOND)

static struct {
    pthread_mutex_t lock;
    pthread_cond_t has_users;
    struct hr_list all; /* only ever grows at its end */
    unsigned count;
    unsigned users;
    bool has_sentry;
    uint64_t leased;
} lanes = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .has_users = PTHREAD_COND_INITIALIZER,
           .all = HR_LIST_INIT(lanes.all)};

/* A child that could make lanes is one whose parent had made none. */
static void reset_lanes(void)
{
    pthread_mutex_init(&lanes.lock, NULL);
}
HR_RESET_AFTER_FORK(reset_lanes)

/* Needs the lock. */
static void drop_user(struct hr_lane *lane)
{
    lanes.users--;
    lane->users--;
    while (lane->users == 0 && lane->ring_size > 0) {
        lanes.leased -= lane->is_excused ? 0 : lane->staging.slot_size;
        hr_arena_release(&lane->staging, lane->ring[--lane->ring_size]);
    }
    lane->is_excused = lane->is_excused && lane->users > 0;
}

bool hr_lanes_are_idle(void)
{
    pthread_mutex_lock(&lanes.lock);
    bool are_idle = lanes.users == 0;
    pthread_mutex_unlock(&lanes.lock);
    return are_idle;
}

static void *run_lane(void *argument)
{
    struct hr_lane *lane = argument;
    for (;;) {
        pthread_mutex_lock(&lanes.lock);
        while (hr_list_is_empty(&lane->tasks)) {
            pthread_cond_wait(&lane->has_task, &lanes.lock);
        }
        struct hr_lane_task *task = HR_CONTAINER_OF(lane->tasks.next, struct hr_lane_task, link);
        pthread_mutex_unlock(&lanes.lock);
        task->run(task);
        pthread_mutex_lock(&lanes.lock);
        hr_list_remove(&task->link);
        drop_user(lane);
        pthread_mutex_unlock(&lanes.lock);
        task->retire(task);
    }
    return NULL;
}

/* Asks CUDA on the lanes' behalf whether their streams can still move. */
static void *run_sentry(void *unused)
{
    pthread_mutex_lock(&lanes.lock);
    for (;;) {
        while (lanes.users == 0) {
            pthread_cond_wait(&lanes.has_users, &lanes.lock);
        }
        pthread_mutex_unlock(&lanes.lock);
        hr_sleep(SENTRY_INTERVAL);
        pthread_mutex_lock(&lanes.lock);
        HR_LIST_FOR_EACH (link, &lanes.all) {
            struct hr_lane *lane = HR_CONTAINER_OF(link, struct hr_lane, link);
            if (lane->users == 0 || lane->is_broken) {
                continue;
            }
            pthread_mutex_unlock(&lanes.lock);
            /* Giving up on a stream that can still move would leave its copies to run later. */
            int rc = hr_context_check(lane->context);
            lane->failed_checks = rc < 0 && rc != -ENOMEM ? lane->failed_checks + 1 : 0;
            if (lane->failed_checks == CHECKS_TO_BE_SURE) {
                hr_error_save(&lane->failure);
                lane->is_broken = true;
            }
            pthread_mutex_lock(&lanes.lock);
        }
    }
    return unused;
}

/* Needs the lock. Prefers the lane that the stream has to an idle one. */
static struct hr_lane *find_lane(const struct hr_context *context, unsigned long long stream_id)
{
    struct hr_lane *idle = NULL;
    HR_LIST_FOR_EACH (link, &lanes.all) {
        struct hr_lane *lane = HR_CONTAINER_OF(link, struct hr_lane, link);
        if (lane->context != context || lane->is_broken) {
            continue;
        }
        if (lane->users > 0 && lane->stream_id == stream_id) {
            return lane;
        }
        idle = idle == NULL && lane->users == 0 ? lane : idle;
    }
    return idle;
}

/* Called with the lock, which it drops meanwhile. */
static bool add_lane(struct hr_context *context)
{
    lanes.has_sentry =
        lanes.has_sentry || hr_thread_start("headrace-sentry", run_sentry, NULL) == 0;
    if (!lanes.has_sentry || lanes.count == MAX_LANES) {
        return false;
    }
    lanes.count++;
    pthread_mutex_unlock(&lanes.lock);
    struct hr_lane *lane = malloc(sizeof *lane);
    if (lane != NULL) {
        *lane = (struct hr_lane){.context = context,
                                 .submit_lock = PTHREAD_MUTEX_INITIALIZER,
                                 .tasks = HR_LIST_INIT(lane->tasks),
                                 .has_task = PTHREAD_COND_INITIALIZER};
    }
    bool is_made = lane != NULL && hr_gates_create(context, &lane->gates) == 0 &&
                   hr_thread_start("headrace-lane", run_lane, lane) == 0;
    pthread_mutex_lock(&lanes.lock);
    if (!is_made) {
        /* One whose gates are pinned for good still counts, so that there cannot be many. */
        lanes.count -= lane == NULL || lane->gates.words == NULL;
        free(lane);
        return false;
    }
    hr_list_append(&lanes.all, &lane->link);
    return true;
}

static int find_stream_id(const struct hr_context *context, CUstream stream, unsigned long long *id)
{
    struct hr_context_scope scope;
    int rc = hr_context_enter(context, &scope);
    if (rc == 0) {
        rc = HR_CUDA(cuStreamGetId, stream, id);
        hr_context_leave(&scope);
    }
    return rc;
}

struct hr_lane *hr_lane_join(struct hr_context *context, CUstream stream)
{
    unsigned long long id = 0;
    if (find_stream_id(context, stream, &id) < 0) {
        return NULL;
    }
    struct hr_lane *lane;
    pthread_mutex_lock(&lanes.lock);
    while ((lane = find_lane(context, id)) == NULL && add_lane(context)) {
    }
    if (lane != NULL) {
        lane->stream_id = id;
        lane->users++;
        if (lanes.users++ == 0) {
            pthread_cond_signal(&lanes.has_users);
        }
    }
    pthread_mutex_unlock(&lanes.lock);
    if (lane != NULL) {
        pthread_mutex_lock(&lane->submit_lock);
    }
    return lane;
}

void hr_lane_leave(struct hr_lane *lane)
{
    pthread_mutex_unlock(&lane->submit_lock);
    pthread_mutex_lock(&lanes.lock);
    drop_user(lane);
    pthread_mutex_unlock(&lanes.lock);
}

/* Needs the lock. Returns whether it found a lane to make room by. */
static bool excuse_stalled_lane(void)
{
    HR_LIST_FOR_EACH (link, &lanes.all) {
        struct hr_lane *lane = HR_CONTAINER_OF(link, struct hr_lane, link);
        if (lane->ring_size > 0 && !lane->is_excused && hr_lane_is_stalled(lane)) {
            lane->is_excused = true;
            lanes.leased -= (uint64_t)lane->ring_size * lane->staging.slot_size;
            for (unsigned i = 0; i < lane->ring_size; i++) {
                hr_arena_mark_stalled(lane->ring[i]);
            }
            return true;
        }
    }
    return false;
}

/* Lanes have half of the staging memory, and each leaves two thirds of what it finds to others. */
static bool has_room(const struct hr_lane *lane)
{
    size_t size = lane->staging.slot_size;
    uint64_t own = (uint64_t)lane->ring_size * size;
    uint64_t room = (lane->staging.cap / 2) - hr_min(lane->staging.cap / 2, lanes.leased - own);
    return own + size <= (own == 0 ? room : hr_divide_up(room / size, 3) * size);
}

static bool reserve_slot(const struct hr_lane *lane)
{
    pthread_mutex_lock(&lanes.lock);
    while (lane->ring_size == 0 && !has_room(lane) && excuse_stalled_lane()) {
    }
    bool fits = !lane->is_excused && has_room(lane);
    lanes.leased += fits ? lane->staging.slot_size : 0;
    pthread_mutex_unlock(&lanes.lock);
    return fits;
}

static bool lease_slot(struct hr_lane *lane)
{
    if (!reserve_slot(lane)) {
        return false;
    }
    struct hr_slot *slot;
    hr_arena_acquire(&lane->staging, lane->ring_size == 0 ? hr_now() + FIRST_SLOT_PATIENCE : 0,
                     &slot);
    pthread_mutex_lock(&lanes.lock);
    /* CUDA would read memory that is not pinned at once, rather than in the stream's order. */
    bool keeps = slot != NULL && slot->pin_error == CUDA_SUCCESS && !lane->is_excused;
    if (keeps) {
        lane->ring[lane->ring_size++] = slot;
    } else {
        lanes.leased -= lane->staging.slot_size;
    }
    pthread_mutex_unlock(&lanes.lock);
    if (slot != NULL && !keeps) {
        hr_arena_release(&lane->staging, slot);
    }
    return keeps;
}

bool hr_lane_grow(struct hr_lane *lane, const struct hr_arena_client *like, size_t wanted)
{
    if (lane->ring_size == 0) {
        lane->staging = (struct hr_arena_client){.share = &lane->share,
                                                 .context = lane->context,
                                                 .cap = like->cap,
                                                 .slot_size = like->slot_size,
                                                 .leases = true};
    }
    if (lane->staging.slot_size != like->slot_size) {
        return false;
    }
    while (lane->ring_size < hr_min(wanted, HR_MAX_RING) && lease_slot(lane)) {
    }
    return lane->ring_size > 0;
}

uint64_t hr_lane_promised_size(struct hr_lane *lane, const struct stat *file)
{
    uint64_t size = 0;
    pthread_mutex_lock(&lanes.lock);
    HR_LIST_FOR_EACH (link, &lane->tasks) {
        const struct hr_lane_task *task = HR_CONTAINER_OF(link, struct hr_lane_task, link);
        if (task->inode == file->st_ino && task->device == file->st_dev) {
            size = hr_max(size, task->written_end);
        }
    }
    pthread_mutex_unlock(&lanes.lock);
    return size;
}

void hr_lane_add(struct hr_lane *lane, struct hr_lane_task *task)
{
    pthread_mutex_lock(&lanes.lock);
    lane->users++;
    lanes.users++;
    hr_list_append(&lane->tasks, &task->link);
    pthread_cond_signal(&lane->has_task);
    pthread_mutex_unlock(&lanes.lock);
}
