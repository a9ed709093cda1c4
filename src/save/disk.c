#include "save/disk.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/text.h"
#include "base/thread.h"
#include "save/mark.h"

/* What a save may spend on looking for leftovers, on average. */
#define NAMES_PER_SAVE 256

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
    int rc = kind == HR_LIST_UPLOADS ? 0 : hr_folder_visit(store->folder, visit_name, &visit);
    if (visit.count >= NAMES_PER_SAVE) {
        slot_of(store)->address = store->address;
        slot_of(store)->saves_until_listing = visit.count / NAMES_PER_SAVE;
    }
    return rc;
}

void hr_disk_draft_name(const struct hr_store *store, const char *name, char draft[NAME_MAX + 1])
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
    hr_disk_draft_name(store, name, from);
    hr_disk_draft_name(store, name, to);
    return !hr_folder_can_rename(store->folder, from, to);
}

static uint64_t creation_time(int folder, const char *name)
{
    struct statx status;
    return statx(folder, name, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW, STATX_BTIME, &status) == 0 &&
                   (status.stx_mask & STATX_BTIME) != 0
               ? ((uint64_t)status.stx_btime.tv_sec * HR_SECOND) + status.stx_btime.tv_nsec
               : 0;
}

uint64_t hr_disk_creation_time(int fd)
{
    return creation_time(fd, "");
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
    struct hr_disk *disk = hr_disk_of(store);
    /* In a forked child the draft is still the parent's. */
    disk->draft.is_kept |= disk->fork_generation != hr_fork_generation();
    hr_draft_discard(&disk->draft);
    hr_permissions_clear(&disk->permissions);
    hr_folder_close(&disk->folder);
    free(disk);
}

static const struct hr_store_calls calls = {list, look, open_file, touch, remove_file, close_disk};

int hr_disk_open(const char *path, uint64_t flags, struct hr_store **store)
{
    struct hr_disk *disk = calloc(1, sizeof *disk);
    if (disk == NULL) {
        return hr_fail_no_memory();
    }
    *store = &disk->store;
    disk->store =
        (struct hr_store){.calls = &calls, .writer = &hr_disk_writer, .folder = &disk->folder};
    disk->fork_generation = hr_fork_generation();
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
