#include "save/lock.h"

#include "base/random.h"

/* One renewal may be late, and a mount may show a file's old time for a minute. */
#define LOCK_TERM (3 * HR_RENEWAL_INTERVAL)

/* Our own new lock tells the time by the store's clock, whatever ours says. */
static uint64_t time_of(const struct hr_lease *lock, const struct hr_marks *marks)
{
    for (size_t i = 0; i < marks->count; i++) {
        if (marks->items[i].mark.token == lock->token) {
            return marks->items[i].listed->modified;
        }
    }
    return hr_store_now(lock->store);
}

static bool has_other_holder(const struct hr_lease *lock, uint32_t key)
{
    struct hr_store *store = lock->store;
    struct hr_marks marks = {0};
    hr_marks_find(store, &marks);
    uint64_t now = time_of(lock, &marks);
    bool is_found = false;
    for (size_t i = 0; i < marks.count; i++) {
        const struct hr_found_mark *found = &marks.items[i];
        if (found->mark.kind != HR_MARK_LOCK || found->mark.key != key ||
            hr_lease_is_this_threads(found->mark.token)) {
            continue;
        }
        if (found->is_abandoned || found->listed->modified + LOCK_TERM < now) {
            store->calls->remove(store, found->listed->name, NULL);
        } else {
            is_found = true;
        }
    }
    hr_marks_free(&marks);
    return is_found;
}

int hr_lock_try(struct hr_lease *lock, struct hr_store *store, const char *target_name)
{
    struct hr_mark mark = hr_mark_new(HR_MARK_LOCK, target_name, hr_token_new(store->id, false));
    /* A failure is ignored: a full disk is no reason to leave a stale checkpoint. */
    hr_lease_begin(lock, store, mark);
    if (!has_other_holder(lock, mark.key)) {
        return 0;
    }
    int rc = hr_lease_end(lock, true);
    /* Where nothing can be deleted, a released lock looks like one that is held. */
    return rc == -EACCES || hr_is_lacking_call(-rc)
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, EBUSY, "another save is in the middle of its commit");
}

int hr_lock_take(struct hr_lease *lock, struct hr_store *store, const char *target_name)
{
    uint64_t deadline = hr_now() + LOCK_TERM + HR_RENEWAL_INTERVAL;
    for (uint64_t pause = 0;;) {
        uint64_t started = hr_now();
        int rc = hr_lock_try(lock, store, target_name);
        if (rc == 0 || hr_now() >= deadline) {
            return rc;
        }
        if (!hr_call_may_tidy(store->call)) {
            return hr_fail(HR_ERROR_SYSTEM, EINTR, "the wait for another save was interrupted");
        }
        /* The pause doubles, from a few times what one try takes on this store. */
        pause = hr_clamp(hr_max(2 * pause, 4 * (hr_now() - started)), HR_MILLISECOND, HR_SECOND);
        hr_sleep(hr_random() % pause);
    }
}
