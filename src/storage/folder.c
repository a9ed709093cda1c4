#include "storage/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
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
static int make_one_folder(const char *path, mode_t mode, bool syncs)
{
    struct stat status;
    if (stat(path, &status) == 0) {
        return 0;
    }
    if (mkdir(path, mode) < 0 && errno != EEXIST) {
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

int hr_make_folders(const char *path, mode_t mode, bool syncs)
{
    if (access(path, F_OK) == 0) {
        return 0;
    }
    char prefix[PATH_MAX];
    size_t length = strlen(path);
    int rc = length < PATH_MAX ? 0 : hr_fail_errno(ENAMETOOLONG);
    for (size_t end = 1; rc == 0 && end <= length; end++) {
        if (end == length || path[end] == '/') {
            *(char *)mempcpy(prefix, path, end) = '\0';
            rc = make_one_folder(prefix, mode, syncs);
        }
    }
    return rc;
}

int hr_folder_open(struct hr_folder *folder, const char *path, bool makes, bool syncs)
{
    *folder = (struct hr_folder){.fd = -1, .syncs = syncs};
    int rc = open_folder(path, folder);
    if (rc == -ENOENT && makes) {
        rc = hr_make_folders(path, ACCESSPERMS, syncs);
        rc = rc < 0 ? rc : open_folder(path, folder);
    }
    if (rc == 0) {
        struct hr_descriptor_path own = hr_path_of_descriptor(folder->fd);
        snprintf(folder->path, sizeof folder->path, "%s",
                 access(own.text, F_OK) == 0 ? own.text : path);
        uint32_t type = hr_mount_type_of(folder->fd);
        folder->is_fuse = hr_mount_kind(type) == HR_MOUNT_FUSE;
        folder->is_shared = hr_mount_may_be_shared(type);
    }
    return rc;
}

void hr_folder_close(const struct hr_folder *folder)
{
    if (folder->fd >= 0) {
        close(folder->fd);
    }
}

int hr_visit_folder(int at, const char *path, int (*visit)(void *argument, const char *name),
                    void *argument)
{
    int fd = openat(at, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *names = fd >= 0 ? fdopendir(fd) : NULL;
    if (names == NULL) {
        int rc = hr_fail_errno(errno);
        if (fd >= 0) {
            close(fd);
        }
        return rc;
    }
    int rc = 0;
    while (rc == 0) {
        errno = 0;
        const struct dirent *entry = readdir(names);
        if (entry == NULL) {
            rc = errno != 0 ? hr_fail_errno(errno) : 0;
            break;
        }
        rc = visit(argument, entry->d_name);
    }
    closedir(names);
    return rc;
}

void hr_folder_path_of(const struct hr_folder *folder, const char *name, char path[PATH_MAX])
{
    if (snprintf(path, PATH_MAX, "%s/%s", folder->path, name) >= PATH_MAX) {
        path[0] = '\0';
    }
}

bool hr_is_lacking_call(int errnum)
{
    return errnum == ENOSYS || errnum == EPERM || errnum == EOPNOTSUPP || errnum == EXDEV ||
           errnum == EINVAL;
}

bool hr_folder_can_rename(const struct hr_folder *folder, const char *name, const char *new_name)
{
    if (mkdirat(folder->fd, name, S_IRWXU) < 0) {
        return true;
    }
    int errnum = renameat(folder->fd, name, folder->fd, new_name) == 0 ? 0 : errno;
    unlinkat(folder->fd, errnum == 0 ? new_name : name, AT_REMOVEDIR);
    return !hr_is_lacking_call(errnum);
}

int hr_folder_close_file(const struct hr_folder *folder, int fd, int rc)
{
    rc = rc == 0 && folder->syncs ? hr_sync_descriptor(fd, false) : rc;
    /* NFS may report a failed write only here. */
    return close(fd) < 0 && errno != EINTR && rc == 0 ? hr_fail_errno(errno) : rc;
}
