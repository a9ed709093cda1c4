#include "storage/draft.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "storage/local.h"

#define COPY_BLOCK (4 * HR_MIB)

int hr_draft_create(struct hr_draft *draft, const struct hr_folder *folder, const char *name,
                    bool is_private)
{
    *draft = (struct hr_draft){.folder = folder};
    snprintf(draft->name, sizeof draft->name, "%s", name);
    mode_t mode = is_private ? S_IRUSR | S_IWUSR : DEFFILEMODE;
    draft->fd = openat(folder->fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    /* Without /proc it could never be given a name, nor on a mount that has no hard links. */
    if (draft->fd >= 0 && !folder->is_fuse &&
        access(hr_path_of_descriptor(draft->fd).text, F_OK) == 0) {
        return 0;
    }
    if (draft->fd >= 0) {
        close(draft->fd);
    }
    draft->fd = openat(folder->fd, name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    draft->is_linked = draft->fd >= 0;
    return draft->fd < 0 ? hr_fail_errno(errno) : 0;
}

/* Takes the result of the writes, and returns the file's. */
static int sync_and_close(const struct hr_folder *folder, int fd, int rc)
{
    rc = rc == 0 && folder->syncs ? hr_sync_descriptor(fd, false) : rc;
    /* NFS may report a failed write only here. */
    return close(fd) < 0 && errno != EINTR && rc == 0 ? hr_fail_errno(errno) : rc;
}

/* The name comes before the sync, because Btrfs skips that of a file which has none. */
int hr_draft_seal(struct hr_draft *draft, const struct hr_permissions *permissions)
{
    if (!draft->is_linked && linkat(AT_FDCWD, hr_path_of_descriptor(draft->fd).text,
                                    draft->folder->fd, draft->name, AT_SYMLINK_FOLLOW) < 0) {
        return hr_fail_errno(errno);
    }
    draft->is_linked = true;
    if (permissions->is_known) {
        hr_permissions_apply(permissions, draft->fd);
    }
    int rc = sync_and_close(draft->folder, draft->fd, 0);
    draft->fd = -1;
    return rc;
}

static int write_all(int fd, const char *bytes, size_t count)
{
    while (count > 0) {
        ssize_t written = write(fd, bytes, count);
        if (written < 0 && errno == EINTR) {
            continue;
        }
        if (written <= 0) {
            return hr_fail_errno(written < 0 ? errno : ENOSPC);
        }
        bytes += written;
        count -= (size_t)written;
    }
    return 0;
}

/* A descriptor of an empty `target`, or a negative errno. */
static int open_to_overwrite(struct hr_draft *draft, const char *target, bool replaces)
{
    int folder = draft->folder->fd;
    int flags = O_WRONLY | O_NOFOLLOW | O_CLOEXEC;
    int fd = replaces ? openat(folder, target, flags | O_TRUNC) : -1;
    if (fd >= 0) {
        return fd;
    }
    /* Mountpoint for S3 may allow a deletion and no overwriting. */
    if (replaces && errno != ENOENT && unlinkat(folder, target, 0) < 0) {
        return hr_fail(HR_ERROR_SYSTEM, EPERM,
                       "the mount allows neither renaming, overwriting nor deleting it");
    }
    draft->may_be_published = replaces;
    char path[PATH_MAX];
    hr_folder_path_of(draft->folder, draft->name, path);
    struct hr_permissions permissions = {0};
    hr_permissions_add(&permissions, path);
    fd = openat(folder, target, flags | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR);
    fd = fd < 0 ? hr_fail_errno(errno) : fd;
    if (fd >= 0 && permissions.is_known) {
        hr_permissions_apply(&permissions, fd);
    }
    hr_permissions_clear(&permissions);
    return fd;
}

static ssize_t read_block(int fd, char *block)
{
    ssize_t count;
    do {
        count = read(fd, block, COPY_BLOCK);
    } while (count < 0 && errno == EINTR);
    return count < 0 ? hr_fail_errno(errno) : count;
}

/* The first block is read before the target is emptied, so an index is torn for one write only. */
static int copy_blocks(struct hr_draft *draft, int source, char *block, const char *target,
                       bool replaces)
{
    ssize_t count = read_block(source, block);
    int fd = count < 0 ? (int)count : open_to_overwrite(draft, target, replaces);
    if (fd < 0) {
        return fd;
    }
    draft->may_be_published = true;
    while (count > 0) {
        int rc = write_all(fd, block, (size_t)count);
        count = rc < 0 ? rc : read_block(source, block);
    }
    return sync_and_close(draft->folder, fd, (int)count);
}

static int copy_over(struct hr_draft *draft, const char *target, bool replaces)
{
    int source = openat(draft->folder->fd, draft->name, O_RDONLY | O_CLOEXEC);
    if (source < 0) {
        return hr_fail_errno(errno);
    }
    char *block = malloc(COPY_BLOCK);
    int rc =
        block != NULL ? copy_blocks(draft, source, block, target, replaces) : hr_fail_no_memory();
    free(block);
    close(source);
    draft->was_copied = rc == 0;
    if (rc < 0 && draft->may_be_published) {
        struct hr_saved_error cause;
        hr_error_save(&cause);
        draft->is_kept = true;
        hr_error_set(cause.kind, -rc,
                     "the mount cannot rename, and it may have been replaced only in part (%s); "
                     "the new file is whole in '%s' beside it",
                     cause.cause, draft->name);
    }
    return rc;
}

/* In a sticky folder EPERM means that the target is another user's, who must not get our data. */
static bool cannot_rename(const struct hr_folder *folder, int errnum)
{
    struct stat status;
    if (errnum == EPERM && (fstat(folder->fd, &status) < 0 || (status.st_mode & S_ISVTX) != 0)) {
        return false;
    }
    /* A file that is itself a mount, as containers have, gives EBUSY. */
    return hr_is_lacking_call(errnum) || errnum == EBUSY;
}

int hr_draft_publish(struct hr_draft *draft, const char *target, bool replaces)
{
    int folder = draft->folder->fd;
    if (replaces) {
        int errnum = renameat(folder, draft->name, folder, target) == 0 ? 0 : errno;
        if (!cannot_rename(draft->folder, errnum)) {
            /* NFS can report a failure for a rename that took effect. */
            draft->may_be_published = errnum == 0 || faccessat(folder, draft->name, F_OK, 0) < 0;
            draft->is_linked = !draft->may_be_published;
            return errnum == 0 ? 0 : hr_fail_errno(errnum);
        }
    }
    if (linkat(folder, draft->name, folder, target, 0) == 0) {
        draft->may_be_published = true;
        return 0;
    }
    return replaces || hr_is_lacking_call(errno) ? copy_over(draft, target, replaces)
                                                 : hr_fail_errno(errno);
}

bool hr_draft_discard(struct hr_draft *draft)
{
    if (draft->folder == NULL) {
        return true;
    }
    if (draft->fd >= 0) {
        close(draft->fd);
    }
    bool is_tidy = !draft->is_linked || draft->is_kept ||
                   unlinkat(draft->folder->fd, draft->name, 0) == 0 || errno == ENOENT;
    draft->folder = NULL;
    return is_tidy;
}
