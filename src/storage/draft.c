#include "storage/draft.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/random.h"
#include "storage/local.h"

int hr_folder_sync(const struct hr_folder *folder)
{
    /* Some file systems' names need no sync, or can have none. */
    return folder->syncs ? hr_sync_descriptor(folder->fd, true) : 0;
}

static int open_folder(const char *path, struct hr_folder *folder)
{
    folder->fd = open(path, (folder->syncs ? O_RDONLY : O_PATH) | O_DIRECTORY | O_CLOEXEC);
    return folder->fd < 0 ? hr_fail_errno(errno) : 0;
}

/* A new folder's own name must be durable too, or a power cut loses all that is in it. */
static int make_one_folder(const char *path, bool syncs)
{
    struct stat status;
    if (stat(path, &status) == 0) {
        return 0;
    }
    if (mkdir(path, 0777) < 0 && errno != EEXIST) {
        return hr_fail_errno(errno);
    }
    char parent_path[PATH_MAX + sizeof "/.."];
    snprintf(parent_path, sizeof parent_path, "%s/..", path);
    struct hr_folder parent = {.syncs = syncs};
    int rc = open_folder(parent_path, &parent);
    if (rc == 0) {
        rc = hr_folder_sync(&parent);
        hr_folder_close(&parent);
    }
    return rc;
}

static int make_folders(const char *path, bool syncs)
{
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    int rc = length < PATH_MAX ? 0 : hr_fail_errno(ENAMETOOLONG);
    for (size_t end = 1; rc == 0 && end <= length; end++) {
        if (end == length || path[end] == '/') {
            *(char *)mempcpy(prefix, path, end) = '\0';
            rc = make_one_folder(prefix, syncs);
        }
    }
    return rc;
}

int hr_folder_open(struct hr_folder *folder, const char *path, bool makes, bool syncs)
{
    *folder = (struct hr_folder){.fd = -1, .syncs = syncs};
    int rc = makes ? make_folders(path, syncs) : 0;
    return rc < 0 ? rc : open_folder(path, folder);
}

void hr_folder_close(const struct hr_folder *folder)
{
    if (folder->fd >= 0) {
        close(folder->fd);
    }
}

static int open_draft(struct hr_draft *draft, mode_t mode)
{
    int folder = draft->folder->fd;
    draft->fd = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
    /* Without /proc it could never be given a name. */
    if (draft->fd >= 0 && access(hr_path_of_descriptor(draft->fd).text, F_OK) == 0) {
        return 0;
    }
    if (draft->fd >= 0) {
        close(draft->fd);
    }
    draft->fd = openat(folder, draft->name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
    draft->is_linked = draft->fd >= 0;
    return draft->fd < 0 ? hr_fail_errno(errno) : 0;
}

/* As far as this user and this file system allow. */
static void take_after(int fd, const struct stat *model)
{
    if (fchown(fd, model->st_uid, model->st_gid) < 0) {
        (void)!fchown(fd, (uid_t)-1, model->st_gid);
    }
    fchmod(fd, model->st_mode & ACCESSPERMS);
}

int hr_draft_create(struct hr_draft *draft, const struct hr_folder *folder, const char *name,
                    const char *model)
{
    *draft = (struct hr_draft){.folder = folder, .fd = -1};
    struct stat status;
    bool has_model = fstatat(folder->fd, model, &status, 0) == 0;
    if (!has_model && errno == ENAMETOOLONG) {
        return hr_fail_errno(errno);
    }
    if (has_model && !S_ISREG(status.st_mode)) {
        return S_ISDIR(status.st_mode)
                   ? hr_fail_errno(EISDIR)
                   : hr_fail_argument(
                         "it is a device, a pipe or a socket, which a save would replace");
    }
    if (name != NULL) {
        snprintf(draft->name, sizeof draft->name, "%s", name);
    } else {
        snprintf(draft->name, sizeof draft->name, ".headrace-%016" PRIx64 ".tmp", hr_random());
    }
    int rc = open_draft(draft, has_model ? S_IRUSR | S_IWUSR : DEFFILEMODE);
    if (draft->fd >= 0 && has_model) {
        take_after(draft->fd, &status);
    }
    return rc;
}

/* The name comes first, because Btrfs skips the sync of a file that has none. */
int hr_draft_seal(struct hr_draft *draft)
{
    if (!draft->is_linked && linkat(AT_FDCWD, hr_path_of_descriptor(draft->fd).text,
                                    draft->folder->fd, draft->name, AT_SYMLINK_FOLLOW) < 0) {
        return hr_fail_errno(errno);
    }
    draft->is_linked = true;
    int rc = draft->folder->syncs ? hr_sync_descriptor(draft->fd, false) : 0;
    /* NFS may report a failed write only here. */
    if (close(draft->fd) < 0 && errno != EINTR && rc == 0) {
        rc = hr_fail_errno(errno);
    }
    draft->fd = -1;
    return rc;
}

int hr_draft_rename(const struct hr_draft *draft, const char *target)
{
    int folder = draft->folder->fd;
    return renameat(folder, draft->name, folder, target) == 0 ? 0 : hr_fail_errno(errno);
}

void hr_draft_discard(struct hr_draft *draft)
{
    if (draft->folder == NULL) {
        return;
    }
    if (draft->fd >= 0) {
        close(draft->fd);
    }
    if (draft->is_linked && !draft->is_kept) {
        unlinkat(draft->folder->fd, draft->name, 0);
    }
    draft->folder = NULL;
}
