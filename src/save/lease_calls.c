/* The public calls on leases. */
#include <fnmatch.h>

#include "headrace/remote.h"
#include "save/lock.h"
#include "save/store.h"

#define LEASE_FLAGS (HR_LEASE_FOR_READING | HR_LEASE_IF_SHARED | HR_LEASE_EXCLUSIVE)

/* The folder of a path, on a disk or in a bucket. */
struct place {
    struct hr_call call; /* a bucket's requests need one */
    struct hr_target target;
    struct hr_store *store;
    struct hr_exit_guard guard;
};

struct public_lease {
    struct hr_lease lease;
    struct place place;
    pthread_mutex_t lock; /* for checks, since one thread at a time may ask a bucket */
};

/* The caller closes it, also after a failure. `flags` are hr_contents'. */
static int open_place(struct place *place, const char *path, uint64_t flags,
                      const hr_options *options)
{
    int rc = hr_call_begin(&place->call, HR_WRITE, options);
    hr_exit_guard_add_for_url(&place->guard, &place->call.outcome, path);
    rc = rc < 0
             ? rc
             : hr_target_find(&place->target, path, &(hr_contents){.format = HR_FORMAT_RAW}, false);
    return rc != 0 ? rc : hr_store_open(&place->target, flags, &place->call, &place->store);
}

static void close_place(struct place *place)
{
    hr_store_close(place->store);
    hr_exit_guard_remove(&place->guard);
}

static bool needs_no_file(const struct place *place, uint64_t flags)
{
    const struct hr_store *store = place->store;
    return store->folder != NULL &&
           (((flags & HR_LEASE_IF_SHARED) != 0 && !store->folder->is_shared) ||
            ((flags & HR_LEASE_FOR_READING) != 0 &&
             hr_disk_lacks_rename(store, place->target.name)));
}

static int take(struct hr_lease *lease, struct place *place, uint64_t flags)
{
    if (needs_no_file(place, flags)) {
        return 0;
    }
    const char *name = place->target.name;
    if ((flags & HR_LEASE_EXCLUSIVE) != 0) {
        int rc = hr_lock_try(lease, place->store, name);
        /* A lock passes over the store's failures, but must not over a cancel. */
        return hr_call_is_running(&place->call) ? rc : hr_call_check(&place->call);
    }
    uint64_t token = hr_token_new(place->store->id, false);
    int rc = hr_lease_begin(lease, place->store, hr_mark_new(HR_MARK_LEASE, name, token));
    if (rc == -EACCES) {
        hr_lease_end(lease, false);
    }
    return rc;
}

int hr_lease_take_with(const char *path, uint64_t flags, const hr_options *options,
                       hr_lease **lease)
{
    if (path == NULL || lease == NULL || (flags & ~(uint64_t)LEASE_FLAGS) != 0) {
        return hr_fail_argument(
            "cannot lease: the path or the result's address is NULL, or a flag is unknown");
    }
    *lease = NULL;
    struct public_lease *taken = calloc(1, sizeof *taken);
    if (taken == NULL) {
        (void)hr_fail_no_memory();
        return hr_fail_during("lease", path);
    }
    pthread_mutex_init(&taken->lock, NULL);
    struct place *place = &taken->place;
    bool is_for_reading = (flags & HR_LEASE_FOR_READING) != 0;
    int rc = open_place(place, path, is_for_reading ? HR_NO_SYNC : HR_MAKE_FOLDERS, options);
    rc = rc != 0 ? rc : take(&taken->lease, place, flags);
    hr_exit_guard_remove(&place->guard);
    /* The lease outlives what the options point to. Its store has copied what it needs. */
    place->call.options = (hr_options)HR_OPTIONS_INIT;
    if (rc < 0) {
        hr_lease_release(&taken->lease);
        return hr_fail_during("lease", path);
    }
    *lease = &taken->lease;
    return 0;
}

int hr_lease_take(const char *path, uint64_t flags, hr_lease **lease)
{
    return hr_lease_take_with(path, flags, NULL, lease);
}

int hr_lease_check(const hr_lease *lease)
{
    if (lease == NULL) {
        return hr_fail_argument("the lease is NULL");
    }
    struct public_lease *taken = HR_CONTAINER_OF((hr_lease *)lease, struct public_lease, lease);
    pthread_mutex_lock(&taken->lock);
    int rc = hr_lease_confirm(lease);
    pthread_mutex_unlock(&taken->lock);
    return rc;
}

void hr_lease_release(hr_lease *lease)
{
    if (lease == NULL) {
        return;
    }
    struct public_lease *taken = HR_CONTAINER_OF(lease, struct public_lease, lease);
    struct hr_saved_error error;
    hr_error_save(&error);
    struct place *place = &taken->place;
    hr_exit_guard_add_for_url(&place->guard, &place->call.outcome, place->target.folder_path);
    hr_lease_end(lease, true);
    hr_error_restore(&error);
    close_place(place);
    free(taken);
}

/* In a bucket one that has lapsed counts until it is deleted, since only that tells its holder. */
static int count_in(const struct place *place, size_t *count)
{
    struct hr_store *store = place->store;
    uint32_t key = hr_target_key(place->target.name);
    struct hr_marks marks = {0};
    int rc = hr_marks_find(store, &marks);
    for (size_t i = 0; i < marks.count; i++) {
        struct hr_found_mark *found = &marks.items[i];
        if (found->is_abandoned && found->mark.key == key) {
            int removed = store->calls->remove(store, found->listed->name, NULL);
            found->is_abandoned = removed == 0 || store->folder != NULL;
        }
    }
    *count = hr_marks_count_leases(&marks, key);
    hr_marks_free(&marks);
    return rc;
}

int hr_lease_count_with(const char *path, const hr_options *options, size_t *count)
{
    if (path == NULL || count == NULL) {
        return hr_fail_argument("hr_lease_count was given NULL");
    }
    struct place place = {0};
    int rc = open_place(&place, path, HR_NO_SYNC, options);
    rc = rc != 0 ? rc : count_in(&place, count);
    close_place(&place);
    return hr_call_end(&place.call, rc, NULL) < 0 ? hr_fail_during("count the leases on", path) : 0;
}

int hr_lease_count(const char *path, size_t *count)
{
    return hr_lease_count_with(path, NULL, count);
}

/* Uploads are listed before leases, so the lease of any that is running is seen. */
static int abort_uploads(const struct place *place, const char *pattern)
{
    struct hr_store *store = place->store;
    struct hr_listing uploads = {0};
    size_t leases = 0;
    int rc = store->calls->list(store, "", HR_LIST_UPLOADS, &uploads);
    rc = rc == 0 && uploads.count > 0 ? count_in(place, &leases) : rc;
    for (size_t i = 0; rc == 0 && leases == 0 && i < uploads.count; i++) {
        const struct hr_listed *upload = &uploads.items[i];
        if (fnmatch(pattern, upload->name, 0) == 0) {
            rc = store->calls->remove(store, upload->name, upload->upload);
        }
    }
    hr_listing_free(&uploads);
    return rc;
}

int hr_lease_abort_uploads(const char *path, const char *pattern, const hr_options *options)
{
    if (path == NULL || pattern == NULL) {
        return hr_fail_argument("hr_lease_abort_uploads was given NULL");
    }
    if (!hr_is_url(path)) {
        return 0;
    }
    struct place place = {0};
    int rc = open_place(&place, path, 0, options);
    rc = rc != 0 ? rc : abort_uploads(&place, pattern);
    close_place(&place);
    return hr_call_end(&place.call, rc, NULL) < 0 ? hr_fail_during("abort the uploads beside", path)
                                                  : 0;
}
