#include "save/reclaim.h"

#include <string.h>

#include "save/mark.h"
#include "save/references.h"

struct sweep {
    struct hr_save_job *job;
    struct hr_store *store;
    uint64_t now;
    bool is_after_commit;
    char prefix[NAME_MAX + 1]; /* of the target's shards */
    struct hr_marks marks;
    struct hr_listing to_delete;
};

static bool is_own_shard(const char *shard)
{
    return strchr(shard, '/') == NULL && hr_ends_with(shard, HR_SAFETENSORS_SUFFIX);
}

int hr_add_shards_of(const struct hr_index *index, struct hr_listing *files)
{
    int rc = 0;
    HR_INDEX_FOR_EACH_SHARD (shard, index) {
        rc = rc == 0 && is_own_shard(shard) ? hr_listing_add(files, shard, NULL, 0) : rc;
    }
    return rc;
}

/* Where a mount cannot rename, a dead save's draft may be the only whole copy of its target. */
static bool may_remove(const struct sweep *sweep, const struct hr_found_mark *found)
{
    bool is_targets = found->mark.key == hr_target_key(sweep->job->target.name);
    if (found->mark.kind == HR_MARK_REPLACED && sweep->job->target.is_alone) {
        return false;
    }
    if (found->mark.kind != HR_MARK_DRAFT) {
        return found->is_abandoned && is_targets;
    }
    return found->is_abandoned &&
           (!sweep->store->lacks_rename || (is_targets && sweep->is_after_commit));
}

/* Deletes a shard only with its lease, or a save that only seems dead could commit without it. */
static int plan_deletion(struct sweep *sweep, const char *name, const char *upload)
{
    const struct hr_found_mark *lease = hr_marks_lease(&sweep->marks, hr_shard_token(name));
    if ((lease != NULL && !may_remove(sweep, lease)) ||
        (upload == NULL && strcmp(name, sweep->job->target.name) == 0)) {
        return 0;
    }
    for (size_t i = 0; upload == NULL && i < sweep->to_delete.count; i++) {
        if (sweep->to_delete.items[i].upload == NULL &&
            strcmp(sweep->to_delete.items[i].name, name) == 0) {
            return 0;
        }
    }
    return hr_listing_add(&sweep->to_delete, name, upload, 0);
}

/* A shard without a native token may be on its way here, by a copy or a save that has no lease. */
static bool is_leftover(const struct sweep *sweep, const struct hr_listed *file)
{
    char expected[NAME_MAX + 1];
    uint64_t token = hr_shard_token(file->name);
    hr_shard_name(sweep->prefix, token, 0, 0, expected);
    size_t length = strlen(expected) - strlen("00000-of-00000" HR_SAFETENSORS_SUFFIX);
    return token != HR_NO_TOKEN && strncmp(file->name, expected, length) == 0 &&
           (hr_token_is_native(token, sweep->store->id) ||
            hr_marks_lease(&sweep->marks, token) != NULL ||
            (file->modified != 0 && file->modified + HR_STALE_AGE < sweep->now));
}

/* Another program's upload has no lease, so one goes only if it began under a lease that lapsed. */
static bool is_upload_of_dead_save(const struct sweep *sweep, const struct hr_listed *upload)
{
    const char *name = sweep->job->target.name;
    uint32_t key = hr_target_key(name);
    bool is_found = false;
    for (size_t i = 0; i < sweep->marks.count; i++) {
        const struct hr_found_mark *found = &sweep->marks.items[i];
        is_found |= found->mark.key == key && found->is_abandoned &&
                    upload->modified <= found->listed->modified + HR_LEASE_TERM;
    }
    /* Before its commit the save holds a lease itself, and has started no upload. */
    return is_found && strcmp(upload->name, name) == 0 &&
           hr_marks_count_leases(&sweep->marks, key) <= (sweep->job->has_lease ? 1U : 0U);
}

/* Other programs reuse names, so a file that is newer than the list is not the one it means. */
static int plan_deletion_of_listed(struct sweep *sweep, const struct hr_listed *list)
{
    struct hr_index index = {0};
    int rc = 0;
    hr_store_read_index(sweep->store, list->name, &index);
    HR_INDEX_FOR_EACH_SHARD (shard, &index) {
        struct hr_entry_status status;
        if (rc == 0 && is_own_shard(shard) &&
            sweep->store->calls->look(sweep->store, shard, &status) == 0 &&
            status.modified <= list->modified) {
            rc = plan_deletion(sweep, shard, NULL);
        }
    }
    hr_index_free(&index);
    return rc;
}

static int remove_marks(struct sweep *sweep, bool takes_lists)
{
    int rc = 0;
    for (size_t i = 0; i < sweep->marks.count; i++) {
        const struct hr_found_mark *found = &sweep->marks.items[i];
        if ((found->mark.kind == HR_MARK_REPLACED) != takes_lists || !may_remove(sweep, found)) {
            continue;
        }
        /* In a folder such as /tmp, other users' drafts are not ours to delete. */
        int removed = sweep->store->calls->remove(sweep->store, found->listed->name, NULL);
        rc = removed < 0 && found->mark.kind != HR_MARK_DRAFT ? removed : rc;
        if (rc < 0) {
            break;
        }
    }
    return rc;
}

/* Files are listed before leases, so the lease of any file whose save is running is seen. */
static int find_deletions(struct sweep *sweep, const struct hr_listing *replaced)
{
    struct hr_store *store = sweep->store;
    const struct hr_target *target = &sweep->job->target;
    bool has_shards = target->is_sharded || target->rival[0] != '\0';
    struct hr_listing files = {0};
    int rc = has_shards ? store->calls->list(store, sweep->prefix, HR_LIST_TIMES, &files) : 0;
    /* Listing uploads needs a permission of its own, so a failure must not stop the rest. */
    if (rc == 0 && !sweep->is_after_commit) {
        store->calls->list(store, "", HR_LIST_UPLOADS, &files);
        /* MinIO lists uploads only by their whole key. */
        store->calls->list(store, target->name, HR_LIST_UPLOADS, &files);
    }
    rc = rc < 0 ? rc : hr_marks_find(store, &sweep->marks);
    for (size_t i = 0; rc == 0 && i < files.count; i++) {
        const struct hr_listed *file = &files.items[i];
        if (is_leftover(sweep, file) ||
            (file->upload != NULL && is_upload_of_dead_save(sweep, file))) {
            rc = plan_deletion(sweep, file->name, file->upload);
        }
    }
    hr_listing_free(&files);
    for (size_t i = 0; rc == 0 && replaced != NULL && i < replaced->count; i++) {
        rc = plan_deletion(sweep, replaced->items[i].name, NULL);
    }
    for (size_t i = 0; rc == 0 && i < sweep->marks.count; i++) {
        const struct hr_found_mark *found = &sweep->marks.items[i];
        if (found->mark.kind == HR_MARK_REPLACED && may_remove(sweep, found)) {
            rc = plan_deletion_of_listed(sweep, found->listed);
        }
    }
    return rc;
}

/* Where a mount cannot rename, the draft of a save that died may be the only index left. */
static int spare_shards_of_drafts(struct sweep *sweep)
{
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < sweep->marks.count; i++) {
        const struct hr_found_mark *found = &sweep->marks.items[i];
        if (found->mark.kind == HR_MARK_DRAFT &&
            found->mark.key == hr_target_key(sweep->job->target.name)) {
            rc = hr_drop_named_by(sweep->store, found->listed->name, &sweep->to_delete);
        }
    }
    return rc;
}

static int remove_files(struct hr_store *store, const struct hr_listing *files)
{
    for (size_t i = 0; i < files->count; i++) {
        const struct hr_listed *file = &files->items[i];
        if (store->calls->remove(store, file->name, file->upload) < 0) {
            return hr_fail_within("file", file->name);
        }
    }
    return 0;
}

static void warn_of_leftovers(const struct hr_save_job *job)
{
    hr_store_warn(job->store,
                  "Files that are no longer needed could not be deleted from '%.150s': %s.",
                  job->target.folder_path, hr_last_error()->cause);
}

void hr_reclaim(struct hr_save_job *job, const struct hr_listing *replaced)
{
    struct sweep sweep = {.job = job,
                          .store = job->store,
                          .now = hr_store_now(job->store),
                          .is_after_commit = replaced != NULL};
    hr_shard_prefix(job->target.name, sweep.prefix);
    int rc = find_deletions(&sweep, replaced);
    /* Leases go first, so a save that only seemed dead can no longer commit without its shards. */
    rc = rc < 0 ? rc : remove_marks(&sweep, false);
    /* The indexes are read last, so they include that of any save whose lease was not seen. */
    rc = rc < 0 ? rc : hr_drop_referenced(job, NULL, &sweep.to_delete);
    if (rc == 0 && job->store->lacks_rename && !sweep.is_after_commit) {
        rc = spare_shards_of_drafts(&sweep);
    }
    rc = rc < 0 ? rc : remove_files(job->store, &sweep.to_delete);
    rc = rc < 0 ? rc : remove_marks(&sweep, true);
    if (rc < 0 && sweep.is_after_commit) {
        warn_of_leftovers(job);
    }
    hr_marks_free(&sweep.marks);
    hr_listing_free(&sweep.to_delete);
}

void hr_reclaim_unlisted(struct hr_save_job *job, const struct hr_listing *replaced)
{
    for (size_t i = 0; i < replaced->count; i++) {
        const char *name = replaced->items[i].name;
        if (hr_shard_token(name) != HR_NO_TOKEN &&
            job->store->calls->remove(job->store, name, NULL) < 0) {
            hr_fail_within("file", name);
            warn_of_leftovers(job);
            return;
        }
    }
}
