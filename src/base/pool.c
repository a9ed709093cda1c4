#include "base/pool.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/latch.h"
#include "base/resources.h"
#include "base/thread.h"

/* Waking a sleeper takes about this long, so it is worth awaiting the next request awake. */
#define IDLE_SPIN (50 * HR_MICROSECOND)

/* Each recruit calls up this many more, so that no one thread pays for all the system calls. */
#define RECRUITS_PER_THREAD 2
#define MAX_RECRUITS 32

struct idle_worker {
    struct hr_list link;
    struct hr_latch wake;
    uint64_t spin_end;
};

/* Chosen under the lock, and woken or started after it. */
struct recruits {
    struct idle_worker *idle[MAX_RECRUITS];
    unsigned idle_count;
    unsigned new_count;
};

static struct {
    pthread_mutex_t lock;
    struct hr_list groups; /* those with queued jobs; least recently served first */
    struct hr_list idle;   /* most recently busy first */
    unsigned group_count;
    unsigned busy;     /* workers in a job */
    unsigned waiting;  /* those of them in a job that waits */
    unsigned max_busy; /* with the extra ones; for the widest job since the pool was idle */
    unsigned arriving; /* workers on their way to look for one */
    atomic_bool started;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .groups = HR_LIST_INIT(pool.groups),
          .idle = HR_LIST_INIT(pool.idle)};

static void reset_pool(void)
{
    pthread_mutex_init(&pool.lock, NULL);
    hr_list_init(&pool.groups);
    hr_list_init(&pool.idle);
    pool.group_count = 0;
    pool.busy = 0;
    pool.waiting = 0;
    pool.max_busy = 0;
    pool.arriving = 0;
    atomic_store(&pool.started, false);
}
HR_RESET_AFTER_FORK(reset_pool)

void hr_job_group_init(struct hr_job_group *group)
{
    hr_list_init(&group->link);
    hr_list_init(&group->jobs);
    group->workers = 0;
}

static unsigned room(unsigned limit, unsigned used)
{
    return limit > used ? limit - used : 0;
}

/* How many more workers the job's group may have. */
static unsigned group_room(const struct hr_job *job)
{
    unsigned share = (unsigned)hr_divide_up(job->pool_size, pool.group_count);
    unsigned rivals = pool.busy - (job->waits ? 0 : pool.waiting);
    uint64_t allowed = hr_max(room(job->pool_size, rivals), room(share, job->group->workers));
    return (unsigned)hr_min(allowed, room(pool.max_busy, pool.busy));
}

/* The job that the next worker should take, and how many could start on it. */
static struct hr_job *next_job(unsigned *openings)
{
    HR_LIST_FOR_EACH (group_link, &pool.groups) {
        struct hr_job_group *group = HR_CONTAINER_OF(group_link, struct hr_job_group, link);
        HR_LIST_FOR_EACH (job_link, &group->jobs) {
            struct hr_job *job = HR_CONTAINER_OF(job_link, struct hr_job, link);
            if (job->workers >= job->max_workers) {
                continue;
            }
            *openings = (unsigned)hr_min(group_room(job), job->max_workers - job->workers);
            if (*openings > 0) {
                return job;
            }
            /* A group without workers is only refused when the pool is full, as all would be. */
            if (group->workers == 0) {
                return NULL;
            }
            break;
        }
    }
    return NULL;
}

static void choose_recruits(struct recruits *recruits)
{
    unsigned openings = 0;
    unsigned wanted = next_job(&openings) != NULL ? room(openings, pool.arriving) : 0;
    unsigned system_calls = 0;
    uint64_t now = wanted > 0 ? hr_now() : 0;
    recruits->idle_count = 0;
    recruits->new_count = 0;
    for (wanted = (unsigned)hr_min(wanted, MAX_RECRUITS);
         wanted > 0 && system_calls < RECRUITS_PER_THREAD; wanted--) {
        if (hr_list_is_empty(&pool.idle)) {
            recruits->new_count++;
            system_calls++;
        } else {
            struct idle_worker *worker = HR_CONTAINER_OF(pool.idle.next, struct idle_worker, link);
            hr_list_remove(&worker->link);
            recruits->idle[recruits->idle_count++] = worker;
            system_calls += now >= worker->spin_end;
        }
        pool.arriving++;
    }
}

static void *run_worker(void *unused);

/* It has been counted as arriving. If threads are rationed, those that exist do the work. */
static void start_worker(void)
{
    if (hr_thread_start("headrace-io", run_worker, NULL) < 0) {
        pthread_mutex_lock(&pool.lock);
        pool.arriving--;
        /* Others may have left a worker asleep because they counted on this one. */
        if (!hr_list_is_empty(&pool.idle)) {
            struct idle_worker *worker = HR_CONTAINER_OF(pool.idle.next, struct idle_worker, link);
            hr_list_remove(&worker->link);
            pool.arriving++;
            hr_latch_open(&worker->wake);
        }
        pthread_mutex_unlock(&pool.lock);
    }
}

static void unlock_and_recruit(void)
{
    struct recruits recruits;
    choose_recruits(&recruits);
    pthread_mutex_unlock(&pool.lock);
    for (unsigned i = 0; i < recruits.idle_count; i++) {
        hr_latch_open(&recruits.idle[i]->wake);
    }
    for (unsigned i = 0; i < recruits.new_count; i++) {
        start_worker();
    }
}

static void dequeue(struct hr_job *job)
{
    job->queued = false;
    hr_list_remove(&job->link);
    if (hr_list_is_empty(&job->group->jobs)) {
        hr_list_remove(&job->group->link);
        pool.group_count--;
    }
}

/* Called with the lock, which it drops meanwhile, like take_turn. */
static void wait_for_work(uint64_t spin)
{
    struct idle_worker self = {.spin_end = hr_now() + spin};
    hr_list_prepend(&pool.idle, &self.link);
    pthread_mutex_unlock(&pool.lock);
    hr_latch_wait(&self.wake, spin, HR_NEVER);
    pthread_mutex_lock(&pool.lock);
    pool.arriving--;
}

static void take_turn(struct hr_job *job)
{
    struct hr_job_group *group = job->group;
    job->workers++;
    group->workers++;
    pool.busy++;
    bool waits = job->waits;
    pool.waiting += waits;
    hr_list_remove(&group->link);
    hr_list_append(&pool.groups, &group->link);
    unlock_and_recruit();

    bool has_more = job->turn(job->argument);

    pthread_mutex_lock(&pool.lock);
    if (!has_more && job->queued) {
        dequeue(job);
    }
    pool.waiting -= waits;
    job->workers--;
    group->workers--;
    if (!job->queued && job->workers == 0) {
        unlock_and_recruit();
        job->retire(job->argument);
        pthread_mutex_lock(&pool.lock);
    }
    pool.busy--;
    if (pool.busy == 0 && pool.group_count == 0) {
        pool.max_busy = 0;
    }
}

static void *run_worker(void *unused)
{
    (void)unused;
    /* With so few cores, spinning takes them from the thread that would bring the work. */
    uint64_t spin = hr_usable_cores() > 2 ? IDLE_SPIN : 0;
    pthread_mutex_lock(&pool.lock);
    pool.arriving--;
    atomic_store(&pool.started, true);
    for (;;) {
        unsigned openings;
        struct hr_job *job = next_job(&openings);
        if (job != NULL) {
            take_turn(job);
        } else {
            wait_for_work(spin);
        }
    }
    return NULL;
}

int hr_pool_start(void)
{
    if (atomic_load(&pool.started)) {
        return 0;
    }
    int rc = 0;
    pthread_mutex_lock(&pool.lock);
    if (!atomic_load(&pool.started)) {
        rc = hr_thread_start("headrace-io", run_worker, NULL);
        pool.arriving += rc == 0;
        atomic_store(&pool.started, rc == 0);
    }
    pthread_mutex_unlock(&pool.lock);
    return rc;
}

static void set_width(struct hr_job *job, unsigned max_workers)
{
    job->max_workers = max_workers;
    pool.max_busy = (unsigned)hr_max(pool.max_busy, (2 * job->pool_size) + 2);
}

void hr_pool_post(struct hr_job *job, unsigned max_workers)
{
    pthread_mutex_lock(&pool.lock);
    if (hr_list_is_empty(&job->group->jobs)) {
        hr_list_append(&pool.groups, &job->group->link);
        pool.group_count++;
    }
    hr_list_append(&job->group->jobs, &job->link);
    job->queued = true;
    set_width(job, max_workers);
    unlock_and_recruit();
}

void hr_pool_widen(struct hr_job *job, unsigned max_workers)
{
    pthread_mutex_lock(&pool.lock);
    set_width(job, max_workers);
    unlock_and_recruit();
}

void hr_pool_withdraw(struct hr_job *job)
{
    pthread_mutex_lock(&pool.lock);
    bool retires = job->queued && job->workers == 0;
    if (job->queued) {
        dequeue(job);
    }
    unlock_and_recruit();
    if (retires) {
        job->retire(job->argument);
    }
}
