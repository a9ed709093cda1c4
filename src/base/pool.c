#include "base/pool.h"

#include <string.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/latch.h"
#include "base/resources.h"
#include "base/stall.h"
#include "base/thread.h"

/* Waking a sleeper takes about this long, so it is worth awaiting the next request awake. */
#define IDLE_SPIN (50 * HR_MICROSECOND)

/* Each recruit calls up this many more, so that no one thread pays for all the system calls. */
#define RECRUITS_PER_THREAD 2
#define MAX_RECRUITS 32

#define MONITOR_INTERVAL (HR_STALL_AGE / 5)

/* A worker's time in a job's turn, or in its retirement. */
struct turn {
    struct hr_hold hold;
    struct hr_job_group *group; /* NULL in a retirement, which may free it */
    bool waits;
};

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
    unsigned waiting;  /* those of them in a job that waits, unless they have stalled */
    unsigned stalled;  /* those of them that have */
    unsigned max_busy; /* with the extra ones; for the widest job since the pool was idle */
    unsigned probes;   /* workers beyond that, for groups that have none */
    unsigned arriving; /* workers on their way to look for one */
    unsigned threads;
    unsigned max_threads; /* the highest max_busy so far, which only stalls exceed */
    atomic_uint starting; /* calls to hr_thread_start that have yet to return */
    atomic_bool started;

    struct hr_holds turns;
    pthread_cond_t has_rivals;
    bool has_monitor;
    bool is_monitored;
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER,
          .groups = HR_LIST_INIT(pool.groups),
          .idle = HR_LIST_INIT(pool.idle),
          .turns = {.running = HR_LIST_INIT(pool.turns.running)},
          .has_rivals = PTHREAD_COND_INITIALIZER};

static void reset_pool(void)
{
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, NULL);
    hr_list_init(&pool.groups);
    hr_list_init(&pool.idle);
    hr_holds_init(&pool.turns);
    pthread_cond_init(&pool.has_rivals, NULL);
}
HR_RESET_AFTER_FORK(reset_pool)

void hr_job_group_init(struct hr_job_group *group)
{
    *group = (struct hr_job_group){0};
    hr_list_init(&group->link);
    hr_list_init(&group->jobs);
}

static unsigned room(unsigned limit, unsigned used)
{
    return limit > used ? limit - used : 0;
}

/*
 * How many more workers the job's group may have. A group may disregard the others' stalled workers
 * only for its first, or while its turns are ending, so that each further stall costs one thread.
 */
static unsigned group_room(const struct hr_job *job)
{
    const struct hr_job_group *group = job->group;
    bool is_moving = pool.stalled > 0 && hr_is_recent(group->last_turn_end);
    unsigned busy =
        pool.busy - (is_moving || group->workers == 0 ? pool.stalled - group->stalled : 0);
    unsigned max_busy = pool.max_busy + (group->workers == 0 ? pool.probes : 0);
    unsigned share = (unsigned)hr_divide_up(job->pool_size, pool.group_count);
    unsigned rivals = busy - (job->waits ? 0 : pool.waiting);
    uint64_t allowed = hr_max(room(job->pool_size, rivals), room(share, group->workers));
    return (unsigned)hr_min(allowed, room(max_busy, busy));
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
            pool.starting++;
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
    int rc = hr_thread_start("headrace-io", run_worker, NULL);
    pool.starting--;
    if (rc < 0) {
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

static void begin_turn(struct turn *turn, struct hr_job_group *group, bool waits)
{
    turn->group = group;
    turn->waits = waits;
    pool.waiting += waits;
    hr_hold_begin(&pool.turns, &turn->hold);
}

static uint64_t end_turn(struct turn *turn)
{
    pool.waiting -= turn->waits;
    pool.stalled -= turn->hold.is_stalled;
    return hr_hold_end(&pool.turns, &turn->hold);
}

static void take_turn(struct hr_job *job)
{
    struct hr_job_group *group = job->group;
    struct turn turn;
    job->workers++;
    group->workers++;
    pool.busy++;
    begin_turn(&turn, group, job->waits);
    hr_list_remove(&group->link);
    hr_list_append(&pool.groups, &group->link);
    unlock_and_recruit();

    bool has_more = job->turn(job->argument);

    pthread_mutex_lock(&pool.lock);
    if (!has_more && job->queued) {
        dequeue(job);
    }
    group->last_turn_end = end_turn(&turn);
    group->stalled -= turn.hold.is_stalled;
    job->workers--;
    group->workers--;
    if (!job->queued && job->workers == 0) {
        /* The close of a file can stall too. */
        begin_turn(&turn, NULL, false);
        unlock_and_recruit();
        job->retire(job->argument);
        pthread_mutex_lock(&pool.lock);
        end_turn(&turn);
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
    pool.threads++;
    atomic_store(&pool.started, true);
    for (;;) {
        unsigned openings;
        struct hr_job *job = next_job(&openings);
        if (job != NULL) {
            take_turn(job);
        } else if (pool.threads - pool.stalled > hr_max(pool.max_threads, 1)) {
            break;
        } else {
            wait_for_work(spin);
        }
    }
    pool.threads--;
    pthread_mutex_unlock(&pool.lock);
    /* It must outlast the call of hr_thread_start that made it. */
    while (pool.starting > 0) {
        hr_sleep(HR_MILLISECOND);
    }
    return NULL;
}

/* Returns whether there were any new ones. */
static bool mark_stalled_turns(void)
{
    unsigned before = pool.stalled;
    for (struct hr_hold *hold; (hold = hr_holds_find_stalled(&pool.turns)) != NULL;) {
        struct turn *turn = HR_CONTAINER_OF(hold, struct turn, hold);
        pool.stalled++;
        pool.waiting -= turn->waits;
        turn->waits = false;
        if (turn->group != NULL) {
            turn->group->stalled++;
        }
    }
    return pool.stalled > before;
}

/* A thread of its own, since every worker may have stalled. It sleeps while no job is queued. */
static void *run_monitor(void *unused)
{
    uint64_t last_found = 0;
    for (;;) {
        pthread_mutex_lock(&pool.lock);
        pool.is_monitored = pool.group_count > 0;
        while (!pool.is_monitored) {
            pool.probes = 0;
            pthread_cond_wait(&pool.has_rivals, &pool.lock);
        }
        last_found = mark_stalled_turns() ? hr_coarse_now() : last_found;
        /* Each round then tries twice as many groups, to get through a long queue of stalled ones.
         */
        pool.probes = hr_is_recent(last_found) ? pool.stalled : 0;
        unlock_and_recruit();
        hr_sleep(MONITOR_INTERVAL);
    }
    return unused;
}

static void wake_monitor(void)
{
    pool.has_monitor =
        pool.has_monitor || hr_thread_start("headrace-stalls", run_monitor, NULL) == 0;
    pool.is_monitored = pool.has_monitor;
    pthread_cond_signal(&pool.has_rivals);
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
    pool.max_threads = (unsigned)hr_max(pool.max_threads, pool.max_busy);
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
    if (!pool.is_monitored && (pool.busy > 0 || pool.group_count > 1)) {
        wake_monitor();
    }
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
