/* The public calls on leases. */
#include "headrace/remote.h"
#include "save/lock.h"
#include "save/store.h"

struct public_lease {
    struct hr_lease lease;
    struct hr_store *store;
};

static int open_folder_of(const char *path, uint64_t flags, struct hr_target *target,
                          struct hr_store **store)
{
    if (hr_is_url(path)) {
        return hr_fail_argument("a lease needs a local path");
    }
    int rc = hr_target_find(target, path, &(hr_contents){.format = HR_FORMAT_RAW}, false);
    return rc < 0 ? rc : hr_disk_open(target->folder_path, flags, store);
}

static int take(const char *path, uint64_t flags, struct public_lease *taken)
{
    bool is_for_reading = (flags & HR_LEASE_FOR_READING) != 0;
    struct hr_target target;
    int rc =
        open_folder_of(path, is_for_reading ? HR_NO_SYNC : HR_MAKE_FOLDERS, &target, &taken->store);
    if (rc != 0 || ((flags & HR_LEASE_IF_SHARED) != 0 && !taken->store->folder->is_shared) ||
        (is_for_reading && hr_disk_lacks_rename(taken->store, target.name))) {
        return rc;
    }
    if ((flags & HR_LEASE_EXCLUSIVE) != 0) {
        return hr_lock_try(&taken->lease, taken->store, target.name);
    }
    uint64_t token = hr_token_new(taken->store->id, false);
    return hr_lease_begin(&taken->lease, taken->store,
                          hr_mark_new(HR_MARK_LEASE, target.name, token));
}

int hr_lease_take(const char *path, uint64_t flags, hr_lease **lease)
{
    if (path == NULL || lease == NULL ||
        (flags & ~(uint64_t)(HR_LEASE_FOR_READING | HR_LEASE_IF_SHARED | HR_LEASE_EXCLUSIVE)) !=
            0) {
        return hr_fail_argument(
            "cannot lease: the path or the result's address is NULL, or a flag is unknown");
    }
    *lease = NULL;
    struct public_lease *taken = calloc(1, sizeof *taken);
    if (taken == NULL) {
        (void)hr_fail_no_memory();
        return hr_fail_during("lease", path);
    }
    if (take(path, flags, taken) < 0) {
        hr_lease_release(&taken->lease);
        return hr_fail_during("lease", path);
    }
    *lease = &taken->lease;
    return 0;
}

int hr_lease_check(const hr_lease *lease)
{
    return lease != NULL ? hr_lease_confirm(lease) : hr_fail_argument("the lease is NULL");
}

void hr_lease_release(hr_lease *lease)
{
    if (lease == NULL) {
        return;
    }
    struct public_lease *taken = HR_CONTAINER_OF(lease, struct public_lease, lease);
    struct hr_saved_error error;
    hr_error_save(&error);
    hr_lease_end(lease, true);
    hr_error_restore(&error);
    hr_store_close(taken->store);
    free(taken);
}

static int count_in(struct hr_store *store, uint32_t key, size_t *count)
{
    struct hr_marks marks = {0};
    int rc = hr_marks_find(store, &marks);
    for (size_t i = 0; i < marks.count; i++) {
        if (marks.items[i].is_abandoned && marks.items[i].mark.key == key) {
            store->calls->remove(store, marks.items[i].listed->name, NULL);
        }
    }
    *count = hr_marks_count_leases(&marks, key);
    hr_marks_free(&marks);
    return rc;
}

int hr_lease_count(const char *path, size_t *count)
{
    if (path == NULL || count == NULL) {
        return hr_fail_argument("hr_lease_count was given NULL");
    }
    struct hr_target target;
    struct hr_store *store = NULL;
    int rc = open_folder_of(path, HR_NO_SYNC, &target, &store);
    rc = rc != 0 ? rc : count_in(store, hr_target_key(target.name), count);
    hr_store_close(store);
    return rc < 0 ? hr_fail_during("count the leases on", path) : 0;
}
