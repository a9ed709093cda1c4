#include "call/exit_guard.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/thread.h"
#include "headrace/remote.h"
#include "remote/http/curl.h"

/* A chunk stuck on a dead server must not keep the process alive. */
#define EXIT_PATIENCE (2 * HR_SECOND)

static struct {
    pthread_mutex_t lock;
    struct hr_list entries;
    bool has_exit_handler[2][2]; /* by whether CUDA was in use, and libcurl loaded */
} guards = {.lock = PTHREAD_MUTEX_INITIALIZER, .entries = HR_LIST_INIT(guards.entries)};

static void reset_guards(void)
{
    pthread_mutex_init(&guards.lock, NULL);
    hr_list_init(&guards.entries);
}
HR_RESET_AFTER_FORK(reset_guards)

/* Returns whether none is left. It only tries the lock, which the exiting thread may hold. */
static bool cancel_all(void)
{
    if (pthread_mutex_trylock(&guards.lock) != 0) {
        return false;
    }
    HR_LIST_FOR_EACH (link, &guards.entries) {
        _Atomic enum hr_outcome *outcome =
            HR_CONTAINER_OF(link, struct hr_exit_guard, link)->outcome;
        if (outcome != NULL) {
            hr_outcome_cancel(outcome);
        }
    }
    bool none_left = hr_list_is_empty(&guards.entries);
    pthread_mutex_unlock(&guards.lock);
    return none_left;
}

static void stop_at_exit(void)
{
    uint64_t deadline = hr_now() + EXIT_PATIENCE;
    while (!cancel_all() && hr_now() < deadline) {
        hr_sleep(HR_MILLISECOND);
    }
}

void hr_exit_guard_add(struct hr_exit_guard *entry, _Atomic enum hr_outcome *outcome,
                       bool uses_cuda)
{
    *entry = (struct hr_exit_guard){
        .outcome = outcome, .is_listed = true, .fork_generation = hr_fork_generation()};
    /* Handlers run last to first, so one registered after a library's start runs before its end. */
    bool *has_handler = &guards.has_exit_handler[uses_cuda][hr_curl_is_loaded()];
    pthread_mutex_lock(&guards.lock);
    hr_list_append(&guards.entries, &entry->link);
    if (!*has_handler) {
        *has_handler = atexit(stop_at_exit) == 0;
    }
    pthread_mutex_unlock(&guards.lock);
}

void hr_exit_guard_add_for_url(struct hr_exit_guard *entry, _Atomic enum hr_outcome *outcome,
                               const char *path)
{
    entry->is_listed = false;
    /* OpenSSL must register its handler first. The call will meet a failure again, and report it.
     */
    if (hr_is_url(path) && hr_curl_load() == 0) {
        hr_exit_guard_add(entry, outcome, false);
    }
}

void hr_exit_guard_remove(struct hr_exit_guard *entry)
{
    if (!entry->is_listed || entry->fork_generation != hr_fork_generation()) {
        return;
    }
    pthread_mutex_lock(&guards.lock);
    hr_list_remove(&entry->link);
    pthread_mutex_unlock(&guards.lock);
}
