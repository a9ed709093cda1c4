#include "save/lease.h"

#include "base/thread.h"

static struct {
    pthread_mutex_t lock;
    struct hr_list leases;
    struct {
        uint64_t token;
        uint64_t until;
    } lingering[16]; /* a ring of the latest */
    size_t linger_count;
} held = {.lock = PTHREAD_MUTEX_INITIALIZER, .leases = HR_LIST_INIT(held.leases)};

static void reset_held(void)
{
    pthread_mutex_init(&held.lock, NULL);
    hr_list_init(&held.leases);
}
HR_RESET_AFTER_FORK(reset_held)

/* Runs on its own thread, since the save's thread may block for long in a sync or a request. */
static void *keep_renewing(void *argument)
{
    struct hr_lease *lease = argument;
    hr_latch_wait(&lease->thread_is_set_up, 0, HR_NEVER);
    while (!hr_latch_wait(&lease->is_ending, 0, hr_now() + HR_RENEWAL_INTERVAL)) {
        lease->store->calls->touch(lease->store, lease->name, &lease->is_ending);
    }
    hr_latch_open(&lease->thread_has_ended);
    return NULL;
}

int hr_lease_begin(struct hr_lease *lease, struct hr_store *store, struct hr_mark mark)
{
    *lease = (struct hr_lease){.store = store,
                               .token = mark.token,
                               .fork_generation = hr_fork_generation(),
                               .taker = pthread_self()};
    hr_mark_name(&mark, lease->name);
    pthread_mutex_lock(&held.lock);
    hr_list_append(&held.leases, &lease->link);
    pthread_mutex_unlock(&held.lock);
    int rc = store->calls->touch(store, lease->name, NULL);
    /* Without the thread a lease still lasts its term, and hr_lease_confirm tells if it lapsed. */
    lease->has_thread = rc == 0 && hr_thread_start("headrace-lease", keep_renewing, lease) == 0;
    hr_latch_open(&lease->thread_is_set_up);
    return rc;
}

int hr_lease_confirm(const struct hr_lease *lease)
{
    struct hr_entry_status status;
    if (lease->store != NULL &&
        lease->store->calls->look(lease->store, lease->name, &status) == -ENOENT) {
        return hr_fail(HR_ERROR_SYSTEM, ESTALE,
                       "its lease is gone: the folder was emptied, or this process stood still "
                       "for so long that another save took it for dead");
    }
    return 0;
}

int hr_lease_end(struct hr_lease *lease, bool deletes)
{
    struct hr_store *store = lease->store;
    if (store == NULL || lease->fork_generation != hr_fork_generation()) {
        return 0;
    }
    hr_latch_open(&lease->is_ending);
    if (lease->has_thread) {
        hr_latch_wait(&lease->thread_has_ended, 0, HR_NEVER);
    }
    int rc = deletes ? store->calls->remove(store, lease->name, NULL) : 0;
    pthread_mutex_lock(&held.lock);
    hr_list_remove(&lease->link);
    pthread_mutex_unlock(&held.lock);
    lease->store = NULL;
    return rc;
}

void hr_lease_linger(const struct hr_lease *lease)
{
    pthread_mutex_lock(&held.lock);
    size_t place = held.linger_count++ % HR_COUNT_OF(held.lingering);
    held.lingering[place].token = lease->token;
    held.lingering[place].until = hr_now() + HR_LEASE_TERM;
    pthread_mutex_unlock(&held.lock);
}

/* Needs the lock. NULL if there is none. */
static const struct hr_lease *find_held(uint64_t token)
{
    HR_LIST_FOR_EACH (link, &held.leases) {
        const struct hr_lease *lease = HR_CONTAINER_OF(link, struct hr_lease, link);
        if (lease->token == token) {
            return lease;
        }
    }
    return NULL;
}

bool hr_lease_is_ours(uint64_t token)
{
    pthread_mutex_lock(&held.lock);
    bool is_found = find_held(token) != NULL;
    for (size_t i = 0; i < HR_COUNT_OF(held.lingering); i++) {
        is_found |= held.lingering[i].token == token && hr_now() < held.lingering[i].until;
    }
    pthread_mutex_unlock(&held.lock);
    return is_found;
}

bool hr_lease_is_this_threads(uint64_t token)
{
    pthread_mutex_lock(&held.lock);
    const struct hr_lease *lease = find_held(token);
    bool is_found = lease != NULL && pthread_equal(lease->taker, pthread_self());
    pthread_mutex_unlock(&held.lock);
    return is_found;
}
