/*
 * The rules of Mountpoint for S3. A file is written once, in order and through one handle, and
 * reaches the backing folder whole, at fsync or close. A write out of order loses the upload.
 */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuse_double.h"

#define MAX_HANDLES 4096

enum state {
    CLOSED,
    READING,
    WRITING,
    UPLOADED,
    FAILED
};

struct handle {
    char *path;
    off_t size;    /* written so far */
    pid_t process; /* that opened it */
    enum state state;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct handle handles[MAX_HANDLES]; /* by descriptor */
static struct fuse_operations plain;

/* Requests name a thread. */
static pid_t calling_process(void)
{
    char line[256];
    snprintf(line, sizeof line, "/proc/%d/status", fuse_get_context()->pid);
    FILE *status = fopen(line, "r");
    pid_t process = 0;
    while (status != NULL && process == 0 && fgets(line, sizeof line, status) != NULL) {
        process = strncmp(line, "Tgid:", 5) == 0 ? (pid_t)strtol(line + 5, NULL, 10) : 0;
    }
    if (status != NULL) {
        fclose(status);
    }
    return process;
}

/* A descriptor, or -1. The caller holds the lock. */
static int find(const char *path, enum state state)
{
    for (int fd = 0; fd < MAX_HANDLES; fd++) {
        if (handles[fd].state == state && strcmp(handles[fd].path, path) == 0) {
            return fd;
        }
    }
    return -1;
}

static int find_now(const char *path, enum state state)
{
    pthread_mutex_lock(&lock);
    int fd = find(path, state);
    pthread_mutex_unlock(&lock);
    return fd;
}

static int get_status(const char *path, struct stat *status, struct fuse_file_info *file)
{
    struct fuse_file_info writer = {0};
    int fd = file == NULL ? find_now(path, WRITING) : -1;
    writer.fh = (uint64_t)fd;
    int rc = plain.getattr(path, status, fd >= 0 ? &writer : file);
    status->st_nlink = S_ISDIR(status->st_mode) ? 2 : 1;
    return rc;
}

static int open_backing(const char *path, int flags, enum state *state)
{
    bool exists = access(backing_path(path), F_OK) == 0;
    int access_mode = flags & O_ACCMODE;
    bool writes =
        access_mode == O_WRONLY || (access_mode == O_RDWR && (!exists || (flags & O_TRUNC) != 0));
    *state = writes ? WRITING : READING;
    if (find(path, WRITING) >= 0) {
        return -EPERM;
    }
    if (!writes) {
        return or_errno(open(backing_path(path), O_RDONLY));
    }
    if ((flags & (O_SYNC | O_DSYNC)) != 0) {
        return -EINVAL;
    }
    if (exists && (!options.overwrite || (flags & O_TRUNC) == 0 || find(path, READING) >= 0)) {
        return -EPERM;
    }
    return or_errno(open(".", O_TMPFILE | O_WRONLY, 0644));
}

static int open_file(const char *path, struct fuse_file_info *file)
{
    admit();
    pid_t process = calling_process();
    /* The kernel tells of a close only after it has returned. */
    for (int i = 0; i < 200 && (file->flags & O_TRUNC) != 0 && find_now(path, READING) >= 0; i++) {
        usleep(1000);
    }
    pthread_mutex_lock(&lock);
    enum state state;
    int fd = open_backing(path, file->flags, &state);
    if (fd >= MAX_HANDLES) {
        close(fd);
        fd = -ENFILE;
    }
    if (fd >= 0) {
        handles[fd] = (struct handle){.path = strdup(path), .process = process, .state = state};
        file->fh = (uint64_t)fd;
        file->direct_io = (file->flags & O_DIRECT) != 0;
    }
    pthread_mutex_unlock(&lock);
    return fd < 0 ? fd : 0;
}

static int create_file(const char *path, mode_t mode, struct fuse_file_info *file)
{
    (void)mode;
    return open_file(path, file);
}

static int write_file(const char *path, const char *bytes, size_t size, off_t offset,
                      struct fuse_file_info *file)
{
    (void)path;
    admit_write();
    pthread_mutex_lock(&lock);
    struct handle *handle = &handles[file->fh];
    if (handle->state == WRITING && offset != handle->size) {
        handle->state = FAILED;
    }
    int rc = handle->state == WRITING    ? or_errno(pwrite((int)file->fh, bytes, size, offset))
             : handle->state == READING  ? -EBADF
             : handle->state == UPLOADED ? -EIO
                                         : -EINVAL;
    handle->size += rc > 0 ? rc : 0;
    pthread_mutex_unlock(&lock);
    return rc;
}

static int publish(int fd, const char *path)
{
    char source[32];
    snprintf(source, sizeof source, "/proc/self/fd/%d", fd);
    if (linkat(AT_FDCWD, source, AT_FDCWD, backing_path(path), AT_SYMLINK_FOLLOW) == 0) {
        return 0;
    }
    if (linkat(AT_FDCWD, source, AT_FDCWD, ".upload", AT_SYMLINK_FOLLOW) != 0) {
        return -errno;
    }
    return or_errno(rename(".upload", backing_path(path)));
}

/* `may_wait` leaves an empty file, and one that another process opened, to the last close. */
static int complete(const struct fuse_file_info *file, bool may_wait)
{
    pid_t process = calling_process();
    pthread_mutex_lock(&lock);
    struct handle *handle = &handles[file->fh];
    int rc = handle->state == FAILED ? -EINVAL : 0;
    bool waits = may_wait && (handle->size == 0 || handle->process != process);
    if (handle->state == WRITING && !waits) {
        rc = publish((int)file->fh, handle->path);
        handle->state = rc == 0 ? UPLOADED : FAILED;
    }
    pthread_mutex_unlock(&lock);
    return rc;
}

static int sync_file(const char *path, int only_data, struct fuse_file_info *file)
{
    (void)path, (void)only_data;
    admit_write();
    return complete(file, false);
}

static int flush(const char *path, struct fuse_file_info *file)
{
    (void)path;
    admit();
    return complete(file, true);
}

static int release(const char *path, struct fuse_file_info *file)
{
    complete(file, false);
    pthread_mutex_lock(&lock);
    free(handles[file->fh].path);
    handles[file->fh] = (struct handle){0};
    pthread_mutex_unlock(&lock);
    return plain.release(path, file);
}

/* Also lists the files that are being written. */
static int list_folder(const char *path, void *list, fuse_fill_dir_t add, off_t offset,
                       struct fuse_file_info *file, enum fuse_readdir_flags flags)
{
    pthread_mutex_lock(&lock);
    int rc = plain.readdir(path, list, add, offset, file, flags);
    struct stat folder;
    for (int fd = 0; rc == 0 && fd < MAX_HANDLES; fd++) {
        const char *written = handles[fd].path;
        if (handles[fd].state != WRITING || access(backing_path(written), F_OK) == 0) {
            continue;
        }
        const char *name = strrchr(written, '/') + 1;
        char parent_path[PATH_MAX];
        snprintf(parent_path, sizeof parent_path, ".%.*s", (int)(name - written), written);
        struct stat parent;
        if (fstat((int)file->fh, &folder) == 0 && stat(parent_path, &parent) == 0 &&
            parent.st_ino == folder.st_ino) {
            list_name(add, list, name);
        }
    }
    pthread_mutex_unlock(&lock);
    return rc;
}

static int remove_file(const char *path)
{
    return find_now(path, WRITING) >= 0 ? -EPERM : plain.unlink(path);
}

static int refuse_size(const char *path, off_t size, struct fuse_file_info *file)
{
    (void)path, (void)size, (void)file;
    return -EPERM;
}

static int refuse_mode(const char *path, mode_t mode, struct fuse_file_info *file)
{
    return refuse_size(path, mode, file);
}

static int refuse_owner(const char *path, uid_t user, gid_t group, struct fuse_file_info *file)
{
    (void)group;
    return refuse_size(path, user, file);
}

static int refuse_link(const char *from, const char *to)
{
    (void)from, (void)to;
    return -EPERM;
}

struct fuse_operations sequential_operations(void)
{
    options.rename_errno = options.rename_errno != 0 ? options.rename_errno : ENOSYS;
    plain = passthrough_operations();
    struct fuse_operations own = plain;
    own.getattr = get_status;
    own.create = create_file;
    own.open = open_file;
    own.write = write_file;
    own.fsync = sync_file;
    own.flush = flush;
    own.release = release;
    own.readdir = list_folder;
    own.unlink = remove_file;
    own.truncate = refuse_size;
    own.chmod = refuse_mode;
    own.chown = refuse_owner;
    own.link = own.symlink = refuse_link;
    own.fallocate = NULL;
    own.utimens = NULL;
    return own;
}
