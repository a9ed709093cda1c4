#include "engine/watcher.h"

#include "base/clock.h"
#include "base/thread.h"

static struct {
    pthread_mutex_t lock;
    pthread_cond_t arrival;
    struct hr_list arrived;
    bool started;
} watcher = {.lock = PTHREAD_MUTEX_INITIALIZER,
             .arrival = PTHREAD_COND_INITIALIZER,
             .arrived = HR_LIST_INIT(watcher.arrived)};

static void reset_watcher(void)
{
    pthread_mutex_init(&watcher.lock, NULL);
    pthread_cond_init(&watcher.arrival, NULL);
    hr_list_init(&watcher.arrived);
    watcher.started = false;
}
HR_RESET_AFTER_FORK(reset_watcher)

/* Returns whether any run moved on. */
static bool poll_all(struct hr_list *watched)
{
    bool any = false;
    HR_LIST_FOR_EACH (link, watched) {
        struct hr_watched *entry = HR_CONTAINER_OF(link, struct hr_watched, link);
        struct hr_call *call = entry->run->transfer.call;
        int rc = hr_call_is_running(call) ? hr_call_poll_streams(call) : 0;
        if (rc == HR_FENCE_PENDING) {
            continue;
        }
        if (rc < 0) {
            hr_call_fail(call);
        }
        any = true;
        hr_list_remove(link);
        /* A stopped one is not completed here, where the close of a stalled file would hold up
         * all the others. Nor should it wait behind its file's other jobs. */
        if (!hr_call_is_running(call)) {
            hr_job_group_init(&entry->lone_group);
            entry->run->job.group = &entry->lone_group;
        }
        hr_pool_post(&entry->run->job, 1);
    }
    return any;
}

/* Waits for the next poll, which never comes if nothing is watched. Returns whether any came. */
static bool collect_arrivals(struct hr_list *watched, uint64_t next_poll)
{
    pthread_mutex_lock(&watcher.lock);
    while (hr_list_is_empty(&watcher.arrived)) {
        if (hr_list_is_empty(watched)) {
            pthread_cond_wait(&watcher.arrival, &watcher.lock);
        } else if (!hr_cond_wait_until(&watcher.arrival, &watcher.lock, next_poll)) {
            break;
        }
    }
    bool any = !hr_list_is_empty(&watcher.arrived);
    HR_LIST_FOR_EACH (link, &watcher.arrived) {
        hr_list_remove(link);
        hr_list_append(watched, link);
    }
    pthread_mutex_unlock(&watcher.lock);
    return any;
}

static void *watch(void *unused)
{
    (void)unused;
    struct hr_list watched = HR_LIST_INIT(watched);
    uint64_t last_change = hr_now();
    for (;;) {
        uint64_t now = hr_now();
        bool changed = collect_arrivals(&watched, now + hr_fence_poll_interval(now - last_change));
        if (poll_all(&watched) || changed) {
            last_change = hr_now();
        }
    }
    return NULL;
}

int hr_watcher_start(void)
{
    pthread_mutex_lock(&watcher.lock);
    int rc = watcher.started ? 0 : hr_thread_start("headrace-watch", watch, NULL);
    watcher.started = rc == 0;
    pthread_mutex_unlock(&watcher.lock);
    return rc;
}

void hr_watcher_add(struct hr_watched *watched, struct hr_run *run)
{
    watched->run = run;
    pthread_mutex_lock(&watcher.lock);
    hr_list_append(&watcher.arrived, &watched->link);
    pthread_cond_signal(&watcher.arrival);
    pthread_mutex_unlock(&watcher.lock);
}
