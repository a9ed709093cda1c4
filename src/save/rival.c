#include "save/rival.h"

#include <string.h>

#include "base/log.h"
#include "input/head.h"
#include "save/lock.h"
#include "save/references.h"

/* S3 answers for a missing object with a refusal, unless the keys may list the bucket. */
static bool is_absent(int rc)
{
    return rc == -ENOENT || rc == -EACCES;
}

/* True also if the store fails to say. */
static bool may_exist(struct hr_store *store, const char *name, struct hr_entry_status *status)
{
    *status = (struct hr_entry_status){0};
    return !is_absent(store->calls->look(store, name, status));
}

/* Fails only for errors that may pass. A missing or damaged index is left empty. */
static int read_old_index(struct hr_save_job *job, const char *name, struct hr_predecessor *old)
{
    int rc = hr_store_read_index(job->store, name, &old->index);
    old->is_known = rc == 0 || rc == -ENOENT;
    if (rc < 0 && !is_absent(rc) && rc != -ECANCELED) {
        hr_log(HR_LOG_WARNING, "the old index '%s' in '%s' could not be read: %s", name,
               job->target.folder_path, hr_last_error()->cause);
    }
    return is_absent(rc) || rc == -EBADMSG ? 0 : rc;
}

/* Returns 1 if another index names it, 0 if none does, or an error. */
static int find_reference(struct hr_save_job *job, const char *name)
{
    if (job->store->refuses_listing) {
        return 0;
    }
    struct hr_listing file = {0};
    int rc = hr_listing_add(&file, name, NULL, 0);
    rc = rc < 0 ? rc : hr_drop_referenced(job, job->target.name, &file);
    rc = rc < 0 ? rc : file.count == 0;
    hr_listing_free(&file);
    return rc;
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

/* Returns 1 if the rival is part of some other checkpoint, 0 if it is not, or an error. */
static int must_stay(struct hr_save_job *job, struct hr_predecessor *old)
{
    const struct hr_target *target = &job->target;
    if (target->is_sharded) {
        return find_reference(job, target->rival);
    }
    old->index_is_link = old->rivals[0].status.is_link;
    int rc = read_old_index(job, target->rival, old);
    /* The file is then one of that checkpoint's shards, and replaces nothing else. */
    if (hr_index_names(&old->index, target->name)) {
        hr_index_free(&old->index);
        return 1;
    }
    return rc;
}

static int find_rival(struct hr_save_job *job, struct hr_predecessor *old)
{
    const struct hr_target *target = &job->target;
    int rc = target->rival[0] != '\0'
                 ? job->store->calls->look(job->store, target->rival, &old->rivals[0].status)
                 : -ENOENT;
    old->is_known |= !target->is_sharded && rc == -ENOENT;
    old->may_hide_rival = rc < 0 && !is_absent(rc);
    if (rc < 0) {
        return 0;
    }
    rc = must_stay(job, old);
    if (rc < 0) {
        return hr_fail_within("it is not known whether anything needs the older", target->rival);
    }
    if (rc > 0 && strcmp(target->rival, HR_USUAL_FILE) == 0) {
        return hr_fail(HR_ERROR_SYSTEM, EEXIST,
                       "another index needs the folder's " HR_USUAL_FILE ", which transformers "
                       "would load in place of this save; use another folder");
    }
    old->rivals[0].name = rc == 0 ? target->rival : NULL;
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

bool hr_rival_has_changed(struct hr_save_job *job, const struct hr_predecessor *old)
{
    struct hr_entry_status now;
    return job->target.rival[0] != '\0' &&
           job->store->calls->look(job->store, job->target.rival, &now) == 0 &&
           now.version != old->rivals[0].status.version;
}

/* A rival that has changed since it was found belongs to a later save. */
static int remove_if_unchanged(struct hr_store *store, const struct hr_rival *rival)
{
    struct hr_entry_status now;
    if (rival->name == NULL || !may_exist(store, rival->name, &now) ||
        (now.version != rival->status.version && now.version != 0)) {
        return 0;
    }
    return store->calls->remove(store, rival->name, NULL);
}

int hr_rivals_remove(struct hr_save_job *job, const struct hr_predecessor *old)
{
    struct hr_store *store = job->store;
    if (old->may_hide_rival) {
        hr_store_warn(store,
                      "The store would not say whether it has an older %.200s, which other "
                      "loaders may prefer.",
                      job->target.rival);
    }
    if (old->rivals[0].name == NULL && old->rivals[1].name == NULL) {
        return 0;
    }
    /* Two saves of opposite forms could each delete the other's, so they take turns. */
    struct hr_lease lock = {0};
    int rc = store->refuses_listing ? 0 : hr_lock_take(&lock, store, job->target.name);
    struct hr_entry_status own;
    if (rc == 0 && store->calls->look(store, job->target.name, &own) != -ENOENT) {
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
