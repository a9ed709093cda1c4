/* Writes a save's files as drafts in a local folder, and commits the last with a rename. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "engine/extent_batch.h"
#include "save/disk.h"
#include "storage/local_io.h"

static void add_permissions_of(const struct hr_disk *disk, const char *name,
                               struct hr_permissions *permissions)
{
    char path[PATH_MAX];
    hr_folder_path_of(&disk->folder, name, path);
    hr_permissions_add(permissions, path);
}

/* What all of the old checkpoint's files allow, in whichever form it is. */
static void find_permissions(const struct hr_save_job *job, struct hr_disk *disk)
{
    const struct hr_target *target = &job->target;
    const char *file = target->is_sharded ? target->rival : target->name;
    const char *index_name = target->is_sharded ? target->name : target->rival;
    struct hr_permissions *permissions = &disk->permissions;
    add_permissions_of(disk, file, permissions);
    struct hr_index index = {0};
    if (*index_name != '\0' && (target->is_sharded || !permissions->is_known)) {
        hr_store_read_index(&disk->store, index_name, &index);
        HR_INDEX_FOR_EACH_SHARD (shard, &index) {
            add_permissions_of(disk, shard, permissions);
        }
        add_permissions_of(disk, index_name, permissions);
    }
    hr_index_free(&index);
    if (!permissions->is_known && job->like != NULL) {
        hr_permissions_add(permissions, job->like);
    }
}

static int check_target(const struct hr_save_job *job, const struct hr_folder *folder)
{
    struct stat status;
    if (fstatat(folder->fd, job->target.name, &status, 0) < 0) {
        return errno == ENAMETOOLONG ? hr_fail_errno(errno) : 0;
    }
    if (S_ISREG(status.st_mode)) {
        return job->target.replaces ? 0 : hr_fail_errno(EEXIST);
    }
    return S_ISDIR(status.st_mode)
               ? hr_fail_errno(EISDIR)
               : hr_fail_argument("it is a device, a pipe or a socket, which a save would replace");
}

/* The draft is made now, so that a lack of permission shows before the long part. */
static int begin(struct hr_save_job *job)
{
    struct hr_disk *disk = hr_disk_of(job->store);
    int rc = check_target(job, &disk->folder);
    if (rc < 0) {
        return rc;
    }
    find_permissions(job, disk);
    disk->store.lacks_rename = hr_disk_lacks_rename(job->store, job->target.name);
    if (disk->store.lacks_rename) {
        return 0;
    }
    char name[NAME_MAX + 1];
    hr_disk_draft_name(job->store, job->target.name, name);
    rc = hr_draft_create(&disk->draft, &disk->folder, name, disk->permissions.is_known);
    job->began = rc == 0 ? hr_disk_creation_time(disk->draft.fd) : 0;
    return rc;
}

static int write_data(struct hr_call *call, const struct hr_save_job *job,
                      const struct hr_output *output, hr_file *file)
{
    const struct hr_snapshot_item *items = job->layout.items;
    uint64_t offset = output->header.length;
    if (job->snapshot != NULL) {
        const char *data = job->snapshot + items[output->first_item].position;
        return hr_step_on_host(hr_step_move, call, file, data, output->data_size, offset);
    }
    struct hr_extent_batch batch = {.call = call};
    int rc = 0;
    for (size_t i = output->first_item; rc == 0 && i < output->end_item; i++) {
        rc = hr_extent_batch_start_buffer(&batch, file, items[i].context, items[i].data,
                                          items[i].nbytes);
        rc = rc < 0 ? rc : hr_extent_batch_add(&batch, offset, items[i].nbytes, items[i].data);
        offset += items[i].nbytes;
    }
    return hr_extent_batch_finish(&batch, rc);
}

static int write_output(const struct hr_save_job *job, const struct hr_output *output,
                        hr_file *file)
{
    struct hr_call *call = job->store->call;
    const struct hr_text *header = &output->header;
    bool is_sequential = hr_disk_of(job->store)->is_sequential;
    /* In memory, reserving would only be a second pass over the pages. */
    int rc = is_sequential || hr_local_is_in_memory(&file->local)
                 ? 0
                 : hr_local_reserve(&file->local, 0, header->length + output->data_size);
    if (rc == 0 && header->length > 0) {
        struct hr_operation operation = {
            .memory = header->data, .length = header->length, .needed = header->length};
        rc = hr_local_run(&file->local, HR_WRITE, false, &operation, 1);
    }
    struct hr_settings settings = call->settings;
    if (is_sequential) {
        call->settings.threads = 1;
        call->settings.cache = HR_CACHE_KEEP;
    }
    if (is_sequential && settings.compat_mode != HR_COMPAT_OFF && !settings.require_gds) {
        call->settings.compat_mode = HR_COMPAT_ON;
    }
    rc = rc == 0 && output->data_size > 0 ? write_data(call, job, output, file) : rc;
    call->settings = settings;
    return rc;
}

static int write_draft_once(const struct hr_save_job *job, const struct hr_output *output,
                            const struct hr_draft *draft)
{
    hr_file *file = NULL;
    int rc = hr_file_open(job->path, &draft->fd, draft->is_linked ? "w" : "r+", &file);
    if (rc != 0) {
        return rc;
    }
    rc = write_output(job, output, file);
    struct hr_saved_error error;
    hr_error_save(&error);
    int closed = hr_close(file);
    return rc < 0 ? hr_error_restore(&error) : closed;
}

/*
 * The engine writes in order on FUSE. Any other mount that needs that, such as a sandbox's view of
 * one, shows it only by refusing a write.
 */
static bool may_need_order(const struct hr_disk *disk, int rc)
{
    return !disk->is_sequential && hr_last_error()->kind == HR_ERROR_SYSTEM &&
           (hr_is_lacking_call(-rc) || rc == -ESPIPE);
}

static int write_draft(const struct hr_save_job *job, const struct hr_output *output,
                       struct hr_draft *draft)
{
    struct hr_disk *disk = hr_disk_of(job->store);
    struct hr_call *call = job->store->call;
    int rc = write_draft_once(job, output, draft);
    if (rc < 0 && may_need_order(disk, rc)) {
        char name[NAME_MAX + 1];
        memcpy(name, draft->name, sizeof name);
        hr_draft_discard(draft);
        disk->is_sequential = true;
        rc = hr_draft_create(draft, &disk->folder, name, disk->permissions.is_known);
        rc = rc < 0 ? rc : write_draft_once(job, output, draft);
    }
    if (rc == 0 && disk->is_sequential) {
        hr_tally_remark(&call->tally,
                        "The mount refused a write, so one thread wrote it all in order.");
    }
    return rc < 0 ? rc : hr_call_check(call);
}

static int add(struct hr_save_job *job, const struct hr_output *output)
{
    struct hr_disk *disk = hr_disk_of(job->store);
    struct hr_draft draft;
    int rc = hr_draft_create(&draft, &disk->folder, output->name, disk->permissions.is_known);
    rc = rc < 0 ? rc : write_draft(job, output, &draft);
    rc = rc < 0 ? rc : hr_draft_seal(&draft, &disk->permissions);
    /* The caller deletes it by its name if the save fails. */
    draft.is_kept = true;
    hr_draft_discard(&draft);
    return rc;
}

/* The target's own come first, as they are now: they may have changed during a long save. */
static int seal_target(const struct hr_save_job *job, struct hr_disk *disk)
{
    struct hr_permissions own = {0};
    add_permissions_of(disk, job->target.name, &own);
    int rc = hr_draft_seal(&disk->draft, own.is_known ? &own : &disk->permissions);
    hr_permissions_clear(&own);
    return rc;
}

static int pass_point_of_no_return(struct hr_save_job *job)
{
    /* The index must never reach the disk before the names of its shards. */
    int rc = job->target.is_sharded ? hr_folder_sync(job->store->folder) : 0;
    rc = rc < 0 ? rc : hr_commit_check(job);
    return rc != 0 ? rc : hr_call_commit(job->store->call);
}

static int commit_draft(struct hr_save_job *job, struct hr_disk *disk,
                        const struct hr_output *output)
{
    int rc = write_draft(job, output, &disk->draft);
    rc = rc < 0 ? rc : seal_target(job, disk);
    rc = rc < 0 ? rc : pass_point_of_no_return(job);
    disk->draft.cannot_wait = hr_turn_is_nested(&job->turn);
    rc = rc != 0 ? rc : hr_draft_publish(&disk->draft, job->target.name, job->target.replaces);
    job->may_be_committed = disk->draft.may_be_published;
    if (disk->draft.was_copied) {
        hr_store_warn(&disk->store,
                      "The mount cannot rename, so '%.150s' was not replaced atomically: it was "
                      "overwritten from a whole copy, which a kill would have left beside it.",
                      job->path);
    }
    if (!hr_draft_discard(&disk->draft) && rc == 0) {
        hr_store_warn(&disk->store, "The mount would not delete the copy '%.150s'.",
                      disk->draft.name);
    }
    return rc;
}

/* With nothing to lose, a draft would only double the writes, and might be impossible to delete. */
static int commit_in_place(struct hr_save_job *job, struct hr_disk *disk,
                           const struct hr_output *output)
{
    int rc = write_draft(job, output, &disk->draft);
    /* A signal handler's save has deleted the file, and the name is now its own. */
    if (job->turn.is_overtaken) {
        disk->draft.is_kept = true;
        return rc == -ECANCELED ? rc : HR_OVERTAKEN;
    }
    rc = rc < 0 ? rc : hr_draft_seal(&disk->draft, &disk->permissions);
    rc = rc < 0 ? rc : hr_call_commit(job->store->call);
    disk->draft.is_kept = rc == 0;
    job->may_be_committed = rc == 0 || !hr_draft_discard(&disk->draft);
    if (rc == 0) {
        hr_store_warn(&disk->store,
                      "The mount cannot rename, so '%.150s' was not created atomically: a kill "
                      "could have left a part of it.",
                      job->path);
    }
    return rc;
}

static int commit_without_rename(struct hr_save_job *job, struct hr_disk *disk,
                                 const struct hr_output *output)
{
    bool is_private = disk->permissions.is_known;
    struct stat status;
    if (fstatat(disk->folder.fd, job->target.name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        int rc = job->target.is_sharded ? hr_folder_sync(&disk->folder) : 0;
        rc = rc < 0 ? rc : hr_commit_check(job);
        rc = rc != 0 ? rc
                     : hr_draft_create_in_place(&disk->draft, &disk->folder, job->target.name,
                                                is_private);
        if (rc != -EEXIST || !job->target.replaces) {
            return rc != 0 ? rc : commit_in_place(job, disk, output);
        }
    }
    char name[NAME_MAX + 1];
    hr_disk_draft_name(job->store, job->target.name, name);
    int rc = hr_draft_create(&disk->draft, &disk->folder, name, is_private);
    return rc < 0 ? rc : commit_draft(job, disk, output);
}

static int commit(struct hr_save_job *job, const struct hr_output *output)
{
    struct hr_disk *disk = hr_disk_of(job->store);
    int rc = disk->store.lacks_rename ? commit_without_rename(job, disk, output)
                                      : commit_draft(job, disk, output);
    if (rc == 0 && hr_folder_sync(&disk->folder) < 0) {
        int errnum = -hr_last_error()->code;
        return hr_fail(HR_ERROR_SYSTEM, errnum,
                       "it has been replaced, but a power cut may undo that: %s",
                       hr_errno_text(errnum));
    }
    return rc;
}

const struct hr_writer_calls hr_disk_writer = {begin, add, commit};
