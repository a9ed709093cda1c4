#include "files.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

struct kept_file {
    struct kept_file *next;
    struct open_file opened; /* its descriptor is a duplicate that we own */
};

static pthread_mutex_t kept_lock = PTHREAD_MUTEX_INITIALIZER;
static struct kept_file *kept_files;

static void lock_kept(void)
{
    pthread_mutex_lock(&kept_lock);
}

static void unlock_kept(void)
{
    pthread_mutex_unlock(&kept_lock);
}

__attribute__((constructor)) static void hold_kept_lock_across_forks(void)
{
    pthread_atfork(lock_kept, unlock_kept, unlock_kept);
}

/*
 * Asked as the open file, so that the process's own locks show. Linux tells of only one lock, so
 * another process's counts too: it may hide ours. One with no PID is an open file's, or remote.
 */
static bool is_locked(int fd)
{
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK && lock.l_pid > 0;
}

static bool is_still_its_descriptor(const struct open_file *opened)
{
    struct stat status;
    return fstat(opened->fd, &status) == 0 && status.st_dev == opened->device &&
           status.st_ino == opened->inode;
}

/* So that registering a locked file again and again takes no more descriptors. NULL if none. */
static hr_file *share_kept(const struct open_file *wanted)
{
    lock_kept();
    const struct kept_file *kept = kept_files;
    while (kept != NULL &&
           (kept->opened.device != wanted->device || kept->opened.inode != wanted->inode ||
            kept->opened.flags != wanted->flags)) {
        kept = kept->next;
    }
    hr_file *file = kept != NULL ? hr_file_retain(kept->opened.file) : NULL;
    unlock_kept();
    return file;
}

CUfileError_t open_file(int fd, struct open_file *opened)
{
    *opened = (struct open_file){.fd = fd, .flags = fcntl(fd, F_GETFL)};
    struct stat status;
    if (opened->flags < 0 || fstat(fd, &status) < 0) {
        return refuse(CU_FILE_INVALID_VALUE, "the descriptor is not open");
    }
    if ((opened->flags & (O_APPEND | O_PATH)) != 0) {
        return refuse(CU_FILE_INVALID_FILE_OPEN_FLAG, "the descriptor has O_APPEND or O_PATH");
    }
    opened->device = status.st_dev;
    opened->inode = status.st_ino;
    opened->file = share_kept(opened);
    if (opened->file != NULL) {
        return OK;
    }
    static const char *const modes[O_ACCMODE + 1] = {
        [O_RDONLY] = "r", [O_WRONLY] = "w", [O_RDWR] = "r+", [O_ACCMODE] = "r"};
    int rc = hr_open_fd(fd, modes[opened->flags & O_ACCMODE], &opened->file);
    if (rc == -EINVAL || rc == -EISDIR) {
        return refuse(CU_FILE_INVALID_FILE_TYPE, hr_last_error()->message);
    }
    return rc < 0 ? refuse_as_library(CU_FILE_GETNEWFD_FAILED) : OK;
}

/* Takes a reference of its own, unless the file is kept already or there is no memory. */
static void keep(const struct open_file *opened)
{
    lock_kept();
    struct kept_file *kept = kept_files;
    while (kept != NULL && kept->opened.file != opened->file) {
        kept = kept->next;
    }
    struct kept_file *added = kept == NULL ? malloc(sizeof *added) : NULL;
    if (added != NULL) {
        *added = (struct kept_file){kept_files, *opened};
        added->opened.fd = fcntl(opened->fd, F_DUPFD_CLOEXEC, 0);
        hr_file_retain(opened->file);
        kept_files = added;
    }
    unlock_kept();
}

void close_file(const struct open_file *opened)
{
    /* If the program has closed its descriptor, that has dropped the locks. */
    if (opened->file != NULL && is_locked(opened->fd) && is_still_its_descriptor(opened)) {
        keep(opened);
    }
    hr_close(opened->file);
}

void close_unlocked_files(void)
{
    struct kept_file *unlocked = NULL;
    lock_kept();
    for (struct kept_file **link = &kept_files; *link != NULL;) {
        struct kept_file *kept = *link;
        if (is_locked(kept->opened.fd)) {
            link = &kept->next;
        } else {
            *link = kept->next;
            kept->next = unlocked;
            unlocked = kept;
        }
    }
    unlock_kept();
    while (unlocked != NULL) {
        struct kept_file *kept = unlocked;
        unlocked = kept->next;
        if (kept->opened.fd >= 0) {
            close(kept->opened.fd);
        }
        hr_close(kept->opened.file);
        free(kept);
    }
}
