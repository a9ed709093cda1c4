#include "staging/stream_queue.h"

#include <stdlib.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/thread.h"

#define MAX_QUEUES 64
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
} queues = {.lock = PTHREAD_MUTEX_INITIALIZER,
            .has_users = PTHREAD_COND_INITIALIZER,
            .all = HR_LIST_INIT(queues.all)};

/* A child that could make queues is one whose parent had made none. */
static void reset_queues(void)
{
    pthread_mutex_init(&queues.lock, NULL);
}
HR_RESET_AFTER_FORK(reset_queues)

/* Needs the lock. */
static void drop_user(struct hr_stream_queue *queue)
{
    queues.users--;
    queue->users--;
    while (queue->users == 0 && queue->ring_size > 0) {
        queues.leased -= queue->is_excused ? 0 : queue->staging.slot_size;
        hr_arena_release(&queue->staging, queue->ring[--queue->ring_size]);
    }
    queue->is_excused = queue->is_excused && queue->users > 0;
}

bool hr_stream_queues_are_idle(void)
{
    pthread_mutex_lock(&queues.lock);
    bool are_idle = queues.users == 0;
    pthread_mutex_unlock(&queues.lock);
    return are_idle;
}

static void *run_queue(void *argument)
{
    struct hr_stream_queue *queue = argument;
    for (;;) {
        pthread_mutex_lock(&queues.lock);
        while (hr_list_is_empty(&queue->tasks)) {
            pthread_cond_wait(&queue->has_task, &queues.lock);
        }
        struct hr_stream_task *task =
            HR_CONTAINER_OF(queue->tasks.next, struct hr_stream_task, link);
        pthread_mutex_unlock(&queues.lock);
        task->run(task);
        pthread_mutex_lock(&queues.lock);
        hr_list_remove(&task->link);
        drop_user(queue);
        pthread_mutex_unlock(&queues.lock);
        task->retire(task);
    }
    return NULL;
}

/* Asks CUDA on the queues' behalf whether their streams can still move. */
static void *run_sentry(void *unused)
{
    pthread_mutex_lock(&queues.lock);
    for (;;) {
        while (queues.users == 0) {
            pthread_cond_wait(&queues.has_users, &queues.lock);
        }
        pthread_mutex_unlock(&queues.lock);
        hr_sleep(SENTRY_INTERVAL);
        pthread_mutex_lock(&queues.lock);
        HR_LIST_FOR_EACH (link, &queues.all) {
            struct hr_stream_queue *queue = HR_CONTAINER_OF(link, struct hr_stream_queue, link);
            if (queue->users == 0 || queue->is_broken) {
                continue;
            }
            pthread_mutex_unlock(&queues.lock);
            /* Giving up on a stream that can still move would leave its copies to run later. */
            int rc = hr_context_check(queue->context);
            queue->failed_checks = rc < 0 && rc != -ENOMEM ? queue->failed_checks + 1 : 0;
            if (queue->failed_checks == CHECKS_TO_BE_SURE) {
                hr_error_save(&queue->failure);
                queue->is_broken = true;
            }
            pthread_mutex_lock(&queues.lock);
        }
    }
    return unused;
}

/* Needs the lock. Prefers the queue that the stream has to an idle one. */
static struct hr_stream_queue *find_queue(const struct hr_context *context,
                                          unsigned long long stream_id)
{
    struct hr_stream_queue *idle = NULL;
    HR_LIST_FOR_EACH (link, &queues.all) {
        struct hr_stream_queue *queue = HR_CONTAINER_OF(link, struct hr_stream_queue, link);
        if (queue->context != context || queue->is_broken) {
            continue;
        }
        if (queue->users > 0 && queue->stream_id == stream_id) {
            return queue;
        }
        idle = idle == NULL && queue->users == 0 ? queue : idle;
    }
    return idle;
}

/* Called with the lock, which it drops meanwhile. */
static bool add_queue(struct hr_context *context)
{
    queues.has_sentry =
        queues.has_sentry || hr_thread_start("headrace-sentry", run_sentry, NULL) == 0;
    if (!queues.has_sentry || queues.count == MAX_QUEUES) {
        return false;
    }
    queues.count++;
    pthread_mutex_unlock(&queues.lock);
    struct hr_stream_queue *queue = malloc(sizeof *queue);
    if (queue != NULL) {
        *queue = (struct hr_stream_queue){.context = context,
                                          .submit_lock = PTHREAD_MUTEX_INITIALIZER,
                                          .tasks = HR_LIST_INIT(queue->tasks),
                                          .has_task = PTHREAD_COND_INITIALIZER};
    }
    bool is_made = queue != NULL && hr_gates_create(context, &queue->gates) == 0 &&
                   hr_thread_start("headrace-queue", run_queue, queue) == 0;
    pthread_mutex_lock(&queues.lock);
    if (!is_made) {
        /* One whose gates are pinned for good still counts, so that there cannot be many. */
        queues.count -= queue == NULL || queue->gates.words == NULL;
        free(queue);
        return false;
    }
    hr_list_append(&queues.all, &queue->link);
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

struct hr_stream_queue *hr_stream_queue_join(struct hr_context *context, CUstream stream)
{
    unsigned long long id = 0;
    if (find_stream_id(context, stream, &id) < 0) {
        return NULL;
    }
    struct hr_stream_queue *queue;
    pthread_mutex_lock(&queues.lock);
    while ((queue = find_queue(context, id)) == NULL && add_queue(context)) {
    }
    if (queue != NULL) {
        queue->stream_id = id;
        queue->users++;
        if (queues.users++ == 0) {
            pthread_cond_signal(&queues.has_users);
        }
    }
    pthread_mutex_unlock(&queues.lock);
    if (queue != NULL) {
        pthread_mutex_lock(&queue->submit_lock);
    }
    return queue;
}

void hr_stream_queue_leave(struct hr_stream_queue *queue)
{
    pthread_mutex_unlock(&queue->submit_lock);
    pthread_mutex_lock(&queues.lock);
    drop_user(queue);
    pthread_mutex_unlock(&queues.lock);
}

/* Needs the lock. Returns whether it found a queue to make room by. */
static bool excuse_stalled_queue(void)
{
    HR_LIST_FOR_EACH (link, &queues.all) {
        struct hr_stream_queue *queue = HR_CONTAINER_OF(link, struct hr_stream_queue, link);
        if (queue->ring_size > 0 && !queue->is_excused && hr_stream_queue_is_stalled(queue)) {
            queue->is_excused = true;
            queues.leased -= (uint64_t)queue->ring_size * queue->staging.slot_size;
            for (unsigned i = 0; i < queue->ring_size; i++) {
                hr_arena_mark_stalled(queue->ring[i]);
            }
            return true;
        }
    }
    return false;
}

/* Queues have half of the staging memory, and each leaves two thirds of what it finds to others. */
static bool has_room(const struct hr_stream_queue *queue)
{
    size_t size = queue->staging.slot_size;
    uint64_t own = (uint64_t)queue->ring_size * size;
    uint64_t room = (queue->staging.cap / 2) - hr_min(queue->staging.cap / 2, queues.leased - own);
    return own + size <= (own == 0 ? room : hr_divide_up(room / size, 3) * size);
}

static bool reserve_slot(const struct hr_stream_queue *queue)
{
    pthread_mutex_lock(&queues.lock);
    while (queue->ring_size == 0 && !has_room(queue) && excuse_stalled_queue()) {
    }
    bool fits = !queue->is_excused && has_room(queue);
    queues.leased += fits ? queue->staging.slot_size : 0;
    pthread_mutex_unlock(&queues.lock);
    return fits;
}

static bool lease_slot(struct hr_stream_queue *queue)
{
    if (!reserve_slot(queue)) {
        return false;
    }
    struct hr_slot *slot;
    hr_arena_acquire(&queue->staging, queue->ring_size == 0 ? hr_now() + FIRST_SLOT_PATIENCE : 0,
                     &slot);
    pthread_mutex_lock(&queues.lock);
    /* CUDA would read memory that is not pinned at once, rather than in the stream's order. */
    bool keeps = slot != NULL && slot->pin_error == CUDA_SUCCESS && !queue->is_excused;
    if (keeps) {
        queue->ring[queue->ring_size++] = slot;
    } else {
        queues.leased -= queue->staging.slot_size;
    }
    pthread_mutex_unlock(&queues.lock);
    if (slot != NULL && !keeps) {
        hr_arena_release(&queue->staging, slot);
    }
    return keeps;
}

bool hr_stream_queue_grow(struct hr_stream_queue *queue, const struct hr_arena_client *like,
                          size_t wanted)
{
    if (queue->ring_size == 0) {
        queue->staging = (struct hr_arena_client){.share = &queue->share,
                                                  .context = queue->context,
                                                  .cap = like->cap,
                                                  .slot_size = like->slot_size,
                                                  .leases = true};
    }
    if (queue->staging.slot_size != like->slot_size) {
        return false;
    }
    while (queue->ring_size < hr_min(wanted, HR_MAX_RING) && lease_slot(queue)) {
    }
    return queue->ring_size > 0;
}

uint64_t hr_stream_queue_promised_size(struct hr_stream_queue *queue, const struct stat *file)
{
    uint64_t size = 0;
    pthread_mutex_lock(&queues.lock);
    HR_LIST_FOR_EACH (link, &queue->tasks) {
        const struct hr_stream_task *task = HR_CONTAINER_OF(link, struct hr_stream_task, link);
        if (task->inode == file->st_ino && task->device == file->st_dev) {
            size = hr_max(size, task->written_end);
        }
    }
    pthread_mutex_unlock(&queues.lock);
    return size;
}

void hr_stream_queue_add(struct hr_stream_queue *queue, struct hr_stream_task *task)
{
    pthread_mutex_lock(&queues.lock);
    queue->users++;
    queues.users++;
    hr_list_append(&queue->tasks, &task->link);
    pthread_cond_signal(&queue->has_task);
    pthread_mutex_unlock(&queues.lock);
}
