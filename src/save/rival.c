#include "save/rival.h"

#include <string.h>

#include "base/log.h"
#include "formats/head.h"
#include "save/lease.h"
#include "save/references.h"

/* S3 answers for a missing object with a refusal, unless the keys may list the bucket. */
static bool is_absent(int rc)
{
    return rc == -ENOENT || rc == -EACCES;
}

/* One that the store will not tell about may exist. */
static bool may_exist(struct hr_store *store, const char *name, struct hr_entry_status *status)
{
    *status = (struct hr_entry_status){0};
    return !is_absent(store->calls->look(store, name, status));
}

static void read_old_index(struct hr_save_job *job, const char *name, struct hr_predecessor *old)
{
    int rc = hr_store_read_index(job->store, name, &old->index);
    old->is_known = rc == 0 || rc == -ENOENT;
    if (rc < 0 && !is_absent(rc) && rc != -ECANCELED) {
        hr_log(HR_LOG_WARNING, "the old index '%s' in '%s' could not be read: %s", name,
               job->target.folder_path, hr_last_error()->cause);
    }
}

static bool is_named_by_another_index(struct hr_save_job *job, const char *name)
{
    struct hr_listing file = {0};
    bool is_named = hr_listing_add(&file, name, NULL, 0) == 0 &&
                    hr_drop_referenced(job->store, job->target.name, &file) == 0 && file.count == 0;
    hr_listing_free(&file);
    return is_named;
}

static bool folder_itself_is_checkpoint(struct hr_store *store)
{
    hr_file *file = NULL;
    struct hr_head head;
    bool is_found = store->calls->open(store, HR_FOLDER_ITSELF, &file) == 0 &&
                    hr_head_read(file, store->reading, &head) == 0 && hr_head_is_safetensors(&head);
    hr_close(file);
    return is_found;
}

static int find_rival(struct hr_save_job *job, struct hr_predecessor *old)
{
    const struct hr_target *target = &job->target;
    struct hr_rival *rival = &old->rivals[0];
    if (target->rival[0] == '\0' || !may_exist(job->store, target->rival, &rival->status)) {
        return 0;
    }
    if (!target->is_sharded) {
        read_old_index(job, target->rival, old);
        old->index_is_link = rival->status.is_link;
        /* The file is then one of that checkpoint's shards, and replaces nothing else. */
        if (hr_index_names(&old->index, target->name)) {
            hr_index_free(&old->index);
            return 0;
        }
    } else if (is_named_by_another_index(job, target->rival)) {
        return strcmp(target->rival, HR_USUAL_FILE) != 0
                   ? 0
                   : hr_fail(HR_ERROR_SYSTEM, EEXIST,
                             "another index needs the folder's " HR_USUAL_FILE ", which "
                             "transformers would load in place of this save; use another folder");
    }
    rival->name = target->rival;
    return 0;
}

int hr_predecessor_find(struct hr_save_job *job, struct hr_predecessor *old)
{
    struct hr_store *store = job->store;
    const struct hr_target *target = &job->target;
    if (store->folder != NULL) {
        may_exist(store, target->name, &old->status);
        old->index_is_link = old->status.is_link;
    }
    if (target->is_sharded) {
        read_old_index(job, target->name, old);
    }
    bool is_folders_own =
        target->rival[0] != '\0' && hr_target_key(target->name) == hr_target_key(HR_USUAL_FILE);
    if (store->folder == NULL && is_folders_own && folder_itself_is_checkpoint(store) &&
        may_exist(store, HR_FOLDER_ITSELF, &old->rivals[1].status)) {
        old->rivals[1].name = HR_FOLDER_ITSELF;
    }
    return find_rival(job, old);
}

void hr_predecessor_free(struct hr_predecessor *old)
{
    hr_index_free(&old->index);
    *old = (struct hr_predecessor){0};
}

/* One that has changed since is a later save's. */
static int remove_if_unchanged(struct hr_store *store, const struct hr_rival *rival)
{
    struct hr_entry_status now;
    if (rival->name == NULL || !may_exist(store, rival->name, &now) ||
        (now.version != rival->status.version && now.version != 0 && rival->status.version != 0)) {
        return 0;
    }
    return store->calls->remove(store, rival->name, NULL);
}

/*
 * Two saves of opposite forms could each delete the other's. So a save announces itself, steps back
 * if it then sees another, and makes sure that its own file is still there.
 */
static bool wins_lock(struct hr_save_job *job, struct hr_lease *lock)
{
    struct hr_store *store = job->store;
    struct hr_mark mark =
        hr_mark_new(HR_MARK_LOCK, job->target.name, hr_token_new(store->id, false));
    struct hr_marks marks = {0};
    /* A full disk is no reason to leave a stale checkpoint. */
    size_t own_count = hr_lease_begin(lock, store, mark) == 0;
    hr_marks_find(store, &marks);
    bool is_alone = hr_marks_count_held(&marks, HR_MARK_LOCK, mark.key) <= own_count;
    hr_marks_free(&marks);
    struct hr_entry_status status;
    return is_alone && may_exist(store, job->target.name, &status);
}

int hr_rivals_remove(struct hr_save_job *job, const struct hr_predecessor *old, bool can_lock)
{
    if (old->rivals[0].name == NULL && old->rivals[1].name == NULL) {
        return 0;
    }
    struct hr_store *store = job->store;
    struct hr_lease lock = {0};
    int rc = 0;
    if (can_lock && !wins_lock(job, &lock)) {
        hr_store_warn(store,
                      "Another save to '%.200s' ended at the same moment, and a load may "
                      "get either.",
                      job->path);
    } else {
        rc = remove_if_unchanged(store, &old->rivals[0]);
        rc = rc < 0 ? rc : remove_if_unchanged(store, &old->rivals[1]);
        rc = rc == 0 && store->folder != NULL ? hr_folder_sync(store->folder) : rc;
    }
    struct hr_saved_error cause;
    hr_error_save(&cause);
    hr_lease_end(&lock, true);
    return rc == 0
               ? 0
               : hr_fail(cause.kind, -rc,
                         "it has been replaced, but other loaders may get the older %s, which "
                         "could not be deleted: %s",
                         old->rivals[0].name != NULL ? old->rivals[0].name : "object", cause.cause);
}
