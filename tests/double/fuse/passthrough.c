/* An ordinary file system, less what the options take away. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "fuse_double.h"

static int get_status(const char *path, struct stat *status, struct fuse_file_info *file)
{
    admit();
    return or_errno(file != NULL ? fstat((int)file->fh, status)
                                 : lstat(backing_path(path), status));
}

static int get_usage(const char *path, struct statvfs *usage)
{
    (void)path;
    admit();
    return or_errno(statvfs(".", usage));
}

static int create_file(const char *path, mode_t mode, struct fuse_file_info *file)
{
    admit();
    /* libfuse's buffers are not aligned. */
    int fd = open(backing_path(path), file->flags & ~O_DIRECT, mode);
    file->fh = (uint64_t)fd;
    return fd < 0 ? -errno : 0;
}

static int open_file(const char *path, struct fuse_file_info *file)
{
    return create_file(path, 0, file);
}

static int release(const char *path, struct fuse_file_info *file)
{
    (void)path;
    return or_errno(close((int)file->fh));
}

static int read_file(const char *path, char *bytes, size_t size, off_t offset,
                     struct fuse_file_info *file)
{
    (void)path;
    admit_read(offset, size);
    return or_errno(pread((int)file->fh, bytes, size, offset));
}

static int write_file(const char *path, const char *bytes, size_t size, off_t offset,
                      struct fuse_file_info *file)
{
    (void)path;
    admit_write();
    return or_errno(pwrite((int)file->fh, bytes, size, offset));
}

static int sync_file(const char *path, int only_data, struct fuse_file_info *file)
{
    (void)path, (void)only_data;
    admit_write();
    return or_errno(fsync((int)file->fh));
}

static int allocate(const char *path, int mode, off_t offset, off_t length,
                    struct fuse_file_info *file)
{
    (void)path;
    admit_write();
    return or_errno(fallocate((int)file->fh, mode, offset, length));
}

static int set_size(const char *path, off_t size, struct fuse_file_info *file)
{
    admit();
    return or_errno(file != NULL ? ftruncate((int)file->fh, size)
                                 : truncate(backing_path(path), size));
}

static int set_mode(const char *path, mode_t mode, struct fuse_file_info *file)
{
    admit();
    return or_errno(file != NULL ? fchmod((int)file->fh, mode) : chmod(backing_path(path), mode));
}

static int set_owner(const char *path, uid_t user, gid_t group, struct fuse_file_info *file)
{
    admit();
    return or_errno(file != NULL ? fchown((int)file->fh, user, group)
                                 : lchown(backing_path(path), user, group));
}

static int set_times(const char *path, const struct timespec times[2], struct fuse_file_info *file)
{
    admit();
    return or_errno(file != NULL
                        ? futimens((int)file->fh, times)
                        : utimensat(AT_FDCWD, backing_path(path), times, AT_SYMLINK_NOFOLLOW));
}

static int list_folder(const char *path, void *list, fuse_fill_dir_t add, off_t offset,
                       struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
    (void)path, (void)offset, (void)flags;
    admit();
    int fd = openat((int)file->fh, ".", O_RDONLY);
    DIR *folder = fd < 0 ? NULL : fdopendir(fd);
    if (folder == NULL) {
        return -errno;
    }
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        list_name(add, list, entry->d_name);
    }
    return or_errno(closedir(folder));
}

static int make_folder(const char *path, mode_t mode)
{
    admit();
    return or_errno(mkdir(backing_path(path), mode));
}

static int remove_folder(const char *path)
{
    admit();
    return or_errno(rmdir(backing_path(path)));
}

static int remove_file(const char *path)
{
    admit();
    return options.unlink_errno != 0 ? -options.unlink_errno : or_errno(unlink(backing_path(path)));
}

static int rename_file(const char *from, const char *to, unsigned flags)
{
    admit();
    return options.rename_errno != 0 ? -options.rename_errno
                                     : or_errno(renameat2(AT_FDCWD, backing_path(from), AT_FDCWD,
                                                          backing_path(to), flags));
}

static int link_file(const char *from, const char *to)
{
    admit();
    return options.link_errno != 0 ? -options.link_errno
                                   : or_errno(link(backing_path(from), backing_path(to)));
}

static int make_symlink(const char *target, const char *path)
{
    admit();
    return or_errno(symlink(target, backing_path(path)));
}

static int read_symlink(const char *path, char *target, size_t size)
{
    admit();
    memset(target, 0, size);
    return readlink(backing_path(path), target, size - 1) < 0 ? -errno : 0;
}

static int refuse_lock(const char *path, struct fuse_file_info *file, int command,
                       struct flock *lock)
{
    (void)path, (void)file, (void)command, (void)lock;
    return -options.lock_errno;
}

static int refuse_flock(const char *path, struct fuse_file_info *file, int operation)
{
    return refuse_lock(path, file, operation, NULL);
}

struct fuse_operations passthrough_operations(void)
{
    /* Without these two operations the kernel keeps the locks, for this machine alone. */
    bool refuses_locks = options.lock_errno != 0;
    return (struct fuse_operations){.getattr = get_status,
                                    .statfs = get_usage,
                                    .create = create_file,
                                    .open = open_file,
                                    .release = release,
                                    .read = read_file,
                                    .write = write_file,
                                    .fsync = sync_file,
                                    .fallocate = allocate,
                                    .truncate = set_size,
                                    .chmod = set_mode,
                                    .chown = set_owner,
                                    .utimens = set_times,
                                    .opendir = open_file,
                                    .readdir = list_folder,
                                    .releasedir = release,
                                    .mkdir = make_folder,
                                    .rmdir = remove_folder,
                                    .unlink = remove_file,
                                    .rename = rename_file,
                                    .link = link_file,
                                    .symlink = make_symlink,
                                    .readlink = read_symlink,
                                    .lock = refuses_locks ? refuse_lock : NULL,
                                    .flock = refuses_locks ? refuse_flock : NULL};
}
