#include "storage/draft.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "storage/local.h"
#include "storage/overwrite.h"

int hr_draft_create(struct hr_draft *draft, const struct hr_folder *folder, const char *name,
                    bool is_private)
{
    *draft = (struct hr_draft){.folder = folder};
    snprintf(draft->name, sizeof draft->name, "%s", name);
    mode_t mode = is_private ? S_IRUSR | S_IWUSR : DEFFILEMODE;
    /* A nameless file can be linked only on a mount with hard links, and only through /proc. */
    draft->fd =
        folder->is_fuse ? -1 : openat(folder->fd, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    if (draft->fd >= 0 && access(hr_path_of_descriptor(draft->fd).text, F_OK) == 0) {
        return 0;
    }
    if (draft->fd >= 0) {
        close(draft->fd);
    }
    draft->fd = openat(folder->fd, name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    draft->is_linked = draft->fd >= 0;
    return draft->fd < 0 ? hr_fail_errno(errno) : 0;
}

int hr_draft_create_in_place(struct hr_draft *draft, const struct hr_folder *folder,
                             const char *name, bool is_private)
{
    int rc = hr_draft_create(draft, folder, name, is_private);
    draft->is_locked = rc == 0 && hr_overwrite_lock_new(draft->fd);
    if (rc < 0 || draft->is_locked) {
        return rc;
    }
    draft->is_kept = true;
    hr_draft_discard(draft);
    return hr_fail_errno(EEXIST);
}

/* Links before it syncs, because Btrfs skips the sync of a nameless file. */
int hr_draft_seal(struct hr_draft *draft, const struct hr_permissions *permissions)
{
    if (!draft->is_linked && linkat(AT_FDCWD, hr_path_of_descriptor(draft->fd).text,
                                    draft->folder->fd, draft->name, AT_SYMLINK_FOLLOW) < 0) {
        return hr_fail_errno(errno);
    }
    draft->is_linked = true;
    hr_permissions_apply(permissions, draft->fd);
    if (draft->is_locked) {
        hr_overwrite_unlock(draft->fd);
    }
    int rc = hr_folder_close_file(draft->folder, draft->fd, 0);
    draft->fd = -1;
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
    return replaces || hr_is_lacking_call(errno) ? hr_overwrite(draft, target, replaces)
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
