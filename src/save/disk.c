/* A store that is a local folder. */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/thread.h"
#include "engine/extent_batch.h"
#include "save/assembly.h"
#include "save/mark.h"
#include "save/packing.h"
#include "source/file.h"
#include "storage/draft.h"
#include "storage/local_io.h"
#include "storage/replaced.h"

/* What a save may spend on looking for leftovers, on average. */
#define NAMES_PER_SAVE 256

struct disk {
    struct hr_store store;
    struct hr_folder folder;
    unsigned fork_generation;

    /* For writing. */
    struct hr_draft draft;             /* of the target's file or index */
    struct hr_permissions permissions; /* of the old checkpoint's data */
    bool is_owner_only;
    bool is_sequential; /* the mount takes writes only in order */
};

static struct disk *disk_of(struct hr_store *store)
{
    return HR_CONTAINER_OF(store, struct disk, store);
}

/* The folders that were last found to be large. A race between threads costs only a listing. */
static struct large_folder {
    _Atomic uint64_t address;
    _Atomic int64_t saves_until_listing;
} large_folders[64];

static struct large_folder *slot_of(const struct hr_store *store)
{
    return &large_folders[hr_hash_fold(store->address) % HR_COUNT_OF(large_folders)];
}

bool hr_disk_is_due_for_listing(const struct hr_store *store)
{
    struct large_folder *slot = slot_of(store);
    return slot->address != store->address || slot->saves_until_listing-- <= 0;
}

struct visit {
    int folder;
    const char *prefix;
    enum hr_listing_kind kind;
    struct hr_listing *listing;
    int64_t count;
};

static int visit_name(void *argument, const char *name)
{
    struct visit *visit = argument;
    struct stat status = {0};
    visit->count++;
    if (!hr_starts_with(name, visit->prefix)) {
        return 0;
    }
    if (visit->kind == HR_LIST_TIMES &&
        fstatat(visit->folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        return errno == ENOENT ? 0 : hr_fail_errno(errno);
    }
    return hr_listing_add(visit->listing, name, NULL, hr_nanoseconds(status.st_mtim));
}

static int list(struct hr_store *store, const char *prefix, enum hr_listing_kind kind,
                struct hr_listing *listing)
{
    struct visit visit = {store->folder->fd, prefix, kind, listing, 0};
    int rc = kind == HR_LIST_UPLOADS ? 0 : hr_visit_folder(visit.folder, ".", visit_name, &visit);
    if (visit.count >= NAMES_PER_SAVE) {
        slot_of(store)->address = store->address;
        slot_of(store)->saves_until_listing = visit.count / NAMES_PER_SAVE;
    }
    return rc;
}

/* A new name for a draft of the file `name`. */
static void draft_name(const struct hr_store *store, const char *name, char draft[NAME_MAX + 1])
{
    struct hr_mark mark = hr_mark_new(HR_MARK_DRAFT, name, hr_token_new(store->id, false));
    hr_mark_name(&mark, draft);
}

bool hr_disk_lacks_rename(const struct hr_store *store, const char *name)
{
    if (!store->folder->is_fuse) {
        return false;
    }
    char from[NAME_MAX + 1];
    char to[NAME_MAX + 1];
    draft_name(store, name, from);
    draft_name(store, name, to);
    return !hr_folder_can_rename(store->folder, from, to);
}

/* 0 if its file system does not tell. With an empty name, `folder` is the open file itself. */
static uint64_t creation_time(int folder, const char *name)
{
    struct statx status;
    return statx(folder, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BTIME, &status) == 0 &&
                   (status.stx_mask & STATX_BTIME) != 0
               ? ((uint64_t)status.stx_btime.tv_sec * HR_SECOND) + status.stx_btime.tv_nsec
               : 0;
}

static int look(struct hr_store *store, const char *name, struct hr_entry_status *found)
{
    int folder = store->folder->fd;
    struct stat status;
    if (fstatat(folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        return hr_fail_errno(errno);
    }
    bool is_link = S_ISLNK(status.st_mode);
    if ((is_link && fstatat(folder, name, &status, 0) < 0) || !S_ISREG(status.st_mode)) {
        return hr_fail_errno(ENOENT);
    }
    uint64_t modified = hr_nanoseconds(status.st_mtim);
    /* A FUSE mount may give one file another inode at each look. */
    uint64_t inode = store->folder->is_fuse ? 0 : status.st_ino;
    *found = (struct hr_entry_status){
        .modified = modified,
        .created = creation_time(folder, name),
        .version = hr_hash_number(hr_hash_number(inode, modified), (uint64_t)status.st_size),
        .is_link = is_link};
    return 0;
}

static int open_file(struct hr_store *store, const char *name, hr_file **file)
{
    char path[PATH_MAX];
    hr_folder_path_of(store->folder, name, path);
    return hr_file_open(path, NULL, "r", file);
}

static int renew(int folder, const char *name)
{
    if (utimensat(folder, name, NULL, AT_SYMLINK_NOFOLLOW) == 0) {
        return 0;
    }
    /* Object stores keep no times of ours, but give one to each upload. */
    int fd = openat(folder, name, O_WRONLY | O_TRUNC | O_NOFOLLOW | O_CLOEXEC);
    return fd < 0 ? hr_fail_errno(errno) : close(fd);
}

static int touch(struct hr_store *store, const char *name, const struct hr_latch *stop)
{
    const struct hr_folder *folder = store->folder;
    if (stop != NULL) {
        return renew(folder->fd, name);
    }
    int fd = openat(folder->fd, name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, DEFFILEMODE);
    if (fd < 0) {
        return hr_fail_errno(errno);
    }
    /* Mountpoint for S3 would upload an empty file only some time after its close. */
    if (folder->is_fuse && (folder->syncs || store->lacks_rename)) {
        hr_sync_descriptor(fd, true);
    }
    /* The server has just stamped the file with its own clock. */
    struct stat status;
    if (folder->is_shared && fstat(fd, &status) == 0) {
        store->clock_lead = (int64_t)(hr_time_of_day() - hr_nanoseconds(status.st_mtim));
    }
    close(fd);
    return 0;
}

static int remove_file(struct hr_store *store, const char *name, const char *upload)
{
    (void)upload;
    int folder = store->folder->fd;
    struct hr_mark mark;
    int rc = unlinkat(folder, name, 0);
    /* A kill may have left the folder with which a rename was tried. */
    if (rc < 0 && errno == EISDIR && hr_mark_parse(name, &mark)) {
        rc = unlinkat(folder, name, AT_REMOVEDIR);
    }
    return rc == 0 || errno == ENOENT ? 0 : hr_fail_errno(errno);
}

static void close_disk(struct hr_store *store)
{
    struct disk *disk = disk_of(store);
    /* In a forked child the draft is still the parent's. */
    disk->draft.is_kept |= disk->fork_generation != hr_fork_generation();
    hr_draft_discard(&disk->draft);
    hr_permissions_clear(&disk->permissions);
    hr_folder_close(&disk->folder);
    free(disk);
}

/* A save's files are written as drafts, and the last is committed with a rename. */

/* Whether drafts are their owner's alone, until any permissions are applied. */
static bool starts_private(const struct disk *disk)
{
    return disk->is_owner_only || disk->permissions.is_known;
}

static void add_permissions_of(const struct disk *disk, const char *name,
                               struct hr_permissions *permissions)
{
    if (disk->is_owner_only) {
        return;
    }
    char path[PATH_MAX];
    hr_folder_path_of(&disk->folder, name, path);
    hr_permissions_add(permissions, path);
}

/* What all of the old checkpoint's files allow, in whichever form it is. */
static void find_permissions(const struct hr_save_job *job, struct disk *disk)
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
    if (!permissions->is_known && !disk->is_owner_only && job->like != NULL) {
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
    struct disk *disk = disk_of(job->store);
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
    draft_name(job->store, job->target.name, name);
    rc = hr_draft_create(&disk->draft, &disk->folder, name, starts_private(disk));
    job->began = rc == 0 ? creation_time(disk->draft.fd, "") : 0;
    return rc;
}

static int write_data(struct hr_call *call, const struct hr_save_job *job,
                      const struct hr_output *output, hr_file *file)
{
    const struct hr_snapshot_item *items = job->layout.items;
    uint64_t offset = output->frame.length;
    if (job->snapshot != NULL) {
        const char *data = job->snapshot + items[output->first_item].position;
        return hr_step_on_host(hr_step_move, call, file, data, output->data_size, offset);
    }
    struct hr_extent_batch batch = {.call = call};
    int rc = 0;
    for (size_t i = output->first_item; rc == 0 && i < output->end_item; i++) {
        rc = hr_extent_batch_start_buffer(&batch, file, items[i].context, items[i].data,
                                          items[i].nbytes);
        struct hr_rows whole = {offset, items[i].nbytes, .count = 1};
        rc = rc < 0 ? rc : hr_extent_batch_add(&batch, whole, items[i].data);
        offset += items[i].nbytes;
    }
    return hr_extent_batch_finish(&batch, rc);
}

/* cuFile needs each tensor as an extent of its own, and cannot give an archive's CRCs. */
static bool is_assembled(const struct hr_save_job *job, const struct hr_output *output)
{
    return job->layout.archive != NULL || (job->layout.is_unaligned && output->data_size > 0 &&
                                           !hr_cufile_is_demanded(&job->store->call->settings));
}

static int write_header_and_data(struct hr_call *call, const struct hr_save_job *job,
                                 const struct hr_output *output, hr_file *file)
{
    const struct hr_text *header = &output->frame;
    struct hr_operation operation = {
        .memory = header->data, .length = header->length, .needed = header->length};
    int rc = header->length > 0 ? hr_local_run(&file->local, HR_WRITE, false, &operation, 1) : 0;
    return rc == 0 && output->data_size > 0 ? write_data(call, job, output, file) : rc;
}

/* `packing` is NULL for a plain file. */
static int write_output(const struct hr_save_job *job, const struct hr_output *output,
                        struct hr_packing *packing, hr_file *file)
{
    uint64_t size = packing != NULL ? hr_packing_size(packing) : hr_output_size(output);
    struct hr_call *call = job->store->call;
    bool is_sequential = disk_of(job->store)->is_sequential;
    /* In memory, reserving would only be a second pass over the pages. */
    int rc = is_sequential || hr_local_is_in_memory(&file->local)
                 ? 0
                 : hr_local_reserve(&file->local, 0, size);
    if (rc < 0) {
        return rc;
    }
    struct hr_settings settings = call->settings;
    if (is_sequential) {
        call->settings.threads = 1;
        call->settings.cache = HR_CACHE_KEEP;
    }
    if (is_sequential && settings.compat_mode != HR_COMPAT_OFF && !settings.require_gds) {
        call->settings.compat_mode = HR_COMPAT_ON;
    }
    if (packing != NULL) {
        rc = hr_packing_write(packing, file);
    } else {
        rc = is_assembled(job, output) ? hr_assembly_write(job, output, file)
                                       : write_header_and_data(call, job, output, file);
    }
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
    struct hr_packing *packing = NULL;
    rc = output->is_packed ? hr_packing_begin(job, output, &packing) : 0;
    rc = rc < 0 ? rc : write_output(job, output, packing, file);
    hr_packing_end(job, packing);
    struct hr_saved_error error;
    hr_error_save(&error);
    int closed = hr_close(file);
    return rc < 0 ? hr_error_restore(&error) : closed;
}

/*
 * The engine writes in order on FUSE. Any other mount that needs that, such as a sandbox's view of
 * one, shows it only by refusing a write.
 */
static bool may_need_order(const struct disk *disk, int rc)
{
    return !disk->is_sequential && hr_last_error()->kind == HR_ERROR_SYSTEM &&
           (hr_is_lacking_call(-rc) || rc == -ESPIPE);
}

static int write_draft(const struct hr_save_job *job, const struct hr_output *output,
                       struct hr_draft *draft)
{
    struct disk *disk = disk_of(job->store);
    struct hr_call *call = job->store->call;
    int rc = write_draft_once(job, output, draft);
    if (rc < 0 && may_need_order(disk, rc)) {
        char name[NAME_MAX + 1];
        memcpy(name, draft->name, sizeof name);
        hr_draft_discard(draft);
        disk->is_sequential = true;
        rc = hr_draft_create(draft, &disk->folder, name, starts_private(disk));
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
    struct disk *disk = disk_of(job->store);
    struct hr_draft draft;
    int rc = hr_draft_create(&draft, &disk->folder, output->name, starts_private(disk));
    rc = rc < 0 ? rc : write_draft(job, output, &draft);
    rc = rc < 0 ? rc : hr_draft_seal(&draft, &disk->permissions);
    /* The caller deletes it by its name if the save fails. */
    draft.is_kept = true;
    hr_draft_discard(&draft);
    return rc;
}

/* The target's own come first, as they are now: they may have changed during a long save. */
static int seal_target(const struct hr_save_job *job, struct disk *disk)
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

static int commit_draft(struct hr_save_job *job, struct disk *disk, const struct hr_output *output)
{
    int rc = write_draft(job, output, &disk->draft);
    rc = rc < 0 ? rc : seal_target(job, disk);
    rc = rc < 0 ? rc : pass_point_of_no_return(job);
    disk->draft.cannot_wait = hr_turn_is_nested(&job->turn);
    if (rc == 0) {
        struct hr_replaced *old = hr_replaced_hold(&disk->folder, job->target.name);
        rc = hr_draft_publish(&disk->draft, job->target.name, job->target.replaces);
        hr_replaced_drop(old);
    }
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
static int commit_in_place(struct hr_save_job *job, struct disk *disk,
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

static int commit_without_rename(struct hr_save_job *job, struct disk *disk,
                                 const struct hr_output *output)
{
    bool is_private = starts_private(disk);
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
    draft_name(job->store, job->target.name, name);
    int rc = hr_draft_create(&disk->draft, &disk->folder, name, is_private);
    return rc < 0 ? rc : commit_draft(job, disk, output);
}

static int commit(struct hr_save_job *job, const struct hr_output *output)
{
    struct disk *disk = disk_of(job->store);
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

static const struct hr_store_calls calls = {list, look, open_file, touch, remove_file, close_disk};
static const struct hr_writer_calls writer = {begin, add, commit, NULL};

int hr_disk_open(const char *path, uint64_t flags, struct hr_store **store)
{
    struct disk *disk = calloc(1, sizeof *disk);
    if (disk == NULL) {
        return hr_fail_no_memory();
    }
    *store = &disk->store;
    disk->store = (struct hr_store){.calls = &calls, .writer = &writer, .folder = &disk->folder};
    disk->fork_generation = hr_fork_generation();
    disk->is_owner_only = (flags & HR_OWNER_ONLY) != 0;
    int rc = hr_folder_open(&disk->folder, path, (flags & HR_MAKE_FOLDERS) != 0,
                            (flags & HR_NO_SYNC) == 0);
    struct stat status = {0};
    if (rc == 0 && fstat(disk->folder.fd, &status) < 0) {
        return hr_fail_errno(errno);
    }
    disk->store.id = hr_folder_id_of_path(disk->folder.path);
    disk->store.address = hr_hash_number(disk->store.id, status.st_dev);
    return rc;
}
