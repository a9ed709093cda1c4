#include "storage/local.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/location.h"
#include "base/pages.h"

/* The smallest staging slot must hold an aligned block. */
#define MAX_DIRECT_ALIGNMENT (64 * HR_KIB)

/* The time for which libfuse lets the kernel remember a size by default. */
#define SIZE_LIFETIME HR_SECOND

#define DURABILITY_FLAGS (O_SYNC | O_DSYNC)

static int parse_mode(const char *mode, int *flags)
{
    static const struct {
        const char *spellings[4];
        int flags;
    } modes[] = {
        {{"r", "rb"}, O_RDONLY},
        {{"r+", "r+b", "rb+"}, O_RDWR},
        {{"w", "wb"}, O_WRONLY | O_CREAT | O_TRUNC},
        {{"w+", "w+b", "wb+"}, O_RDWR | O_CREAT | O_TRUNC},
        {{"x", "xb"}, O_WRONLY | O_CREAT | O_EXCL},
        {{"x+", "x+b", "xb+"}, O_RDWR | O_CREAT | O_EXCL},
    };
    for (size_t i = 0; i < HR_COUNT_OF(modes); i++) {
        for (const char *const *spelling = modes[i].spellings; *spelling != NULL; spelling++) {
            if (strcmp(mode, *spelling) == 0) {
                *flags = modes[i].flags;
                return 0;
            }
        }
    }
    return hr_fail_argument("the mode must be r, r+, w, w+, x or x+, not '%.16s'", mode);
}

/* Returns a descriptor or a negative errno. */
static int open_path(const char *path, int flags)
{
    int fd;
    do {
        fd = open(path, flags | O_CLOEXEC | O_NOCTTY, 0666);
    } while (fd < 0 && errno == EINTR);
    return fd < 0 ? -errno : fd;
}

struct hr_descriptor_path hr_path_of_descriptor(int fd)
{
    struct hr_descriptor_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
    return path;
}

/*
 * The same file, even if it was renamed or deleted since, with flags of its own. -EBUSY if that
 * would break the caller's lease, whose signal ends a process by default, or wait for it to end.
 */
static int reopen(int fd, int flags)
{
    int lease = fcntl(fd, F_GETLEASE);
    if (lease == F_WRLCK || (lease == F_RDLCK && (flags & O_ACCMODE) != O_RDONLY)) {
        return -EBUSY;
    }
    /* A lease that is being broken already shows as what it will become. */
    int copy = open_path(hr_path_of_descriptor(fd).text, flags | O_NONBLOCK);
    if (copy >= 0) {
        fcntl(copy, F_SETFL, flags);
    }
    return copy == -EWOULDBLOCK ? -EBUSY : copy;
}

int hr_local_reopen_for_reading(const struct hr_local *file)
{
    /* Asked as the open file rather than the process, so that the process's own locks show. */
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    bool is_locked = fcntl(file->fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    return is_locked ? -EBUSY : reopen(file->fd, O_RDONLY);
}

static int check_kind(int fd, const struct stat *status, bool readable)
{
    if (S_ISDIR(status->st_mode)) {
        return hr_fail_errno(EISDIR);
    }
    if (S_ISFIFO(status->st_mode) || S_ISSOCK(status->st_mode)) {
        return hr_fail_argument("it is a pipe or a socket, which has no offsets");
    }
    /* A character device would read as empty or end early. Writing to one is fine. */
    if (readable && S_ISCHR(status->st_mode)) {
        return hr_fail_argument("it is a character device, which has no size");
    }
    if (readable && status->st_blocks == 0 && hr_mount_kind_of(fd) == HR_MOUNT_KERNEL) {
        return hr_fail_argument("it is made up by the kernel as it is read, and has no true size");
    }
    return 0;
}

/* Takes over `fd`, also on failure. */
static int adopt(struct hr_local *file, int fd, int flags)
{
    *file = (struct hr_local){.fd = fd,
                              .mappable_fd = -1,
                              .direct_fd = -1,
                              .readable = (flags & O_ACCMODE) != O_WRONLY,
                              .writable = (flags & O_ACCMODE) != O_RDONLY};
    struct stat status;
    int rc =
        fstat(fd, &status) < 0 ? hr_fail_errno(errno) : check_kind(fd, &status, file->readable);
    if (rc != 0) {
        close(fd);
        return rc;
    }
    file->is_regular = S_ISREG(status.st_mode);
    file->device = status.st_dev;
    file->version = hr_hash_number(hr_nanoseconds(status.st_mtim), (uint64_t)status.st_size);
    file->may_be_upload = file->writable && hr_local_mount(file) == HR_MOUNT_FUSE;
    hr_local_reset_locks(file);
    return 0;
}

int hr_local_open(struct hr_local *file, const char *path, const char *mode)
{
    int flags;
    int rc = parse_mode(mode, &flags);
    if (rc < 0) {
        return rc;
    }
    /* Opening a FIFO would wait for its other end. */
    int fd = open_path(path, flags | O_NONBLOCK);
    if (fd == -EWOULDBLOCK) {
        /* Another process has a lease on the file, which a plain open waits out. */
        fd = open_path(path, flags);
    }
    if (fd == -ENOENT && hr_is_mistaken_url(path)) {
        return hr_fail(
            HR_ERROR_SYSTEM, ENOENT,
            "it looks like a URL, but its scheme is unknown or it has lost a slash, as in pathlib");
    }
    if (fd < 0) {
        return hr_fail_errno(-fd);
    }
    fcntl(fd, F_SETFL, 0);
    return adopt(file, fd, flags);
}

int hr_local_open_fd(struct hr_local *file, int fd, const char *mode)
{
    int flags;
    int rc = parse_mode(mode, &flags);
    if (rc < 0) {
        return rc;
    }
    int given = fcntl(fd, F_GETFL);
    if (given < 0) {
        return hr_fail_errno(errno);
    }
    int access = flags & O_ACCMODE;
    if ((given & O_PATH) != 0 || ((given & O_ACCMODE) != O_RDWR && (given & O_ACCMODE) != access)) {
        return hr_fail(HR_ERROR_SYSTEM, EBADF, "the descriptor does not allow mode %s", mode);
    }
    /* With O_APPEND a write ignores its offset, and with O_DIRECT odd ones fail. FUSE has no
     * such rule for O_DIRECT, and a second open there may lose what is written. */
    if ((given & (O_APPEND | O_DIRECT)) != 0 &&
        (access == O_RDONLY || hr_mount_kind_of(fd) != HR_MOUNT_FUSE)) {
        int plain = reopen(fd, access | (given & DURABILITY_FLAGS));
        if (plain == -EBUSY) {
            return hr_fail(HR_ERROR_SYSTEM, EBUSY,
                           "a descriptor with a lease must have neither O_APPEND nor O_DIRECT");
        }
        if (plain < 0) {
            return hr_fail_errno(-plain);
        }
        return adopt(file, plain, flags);
    }
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    rc = copy < 0 ? hr_fail_errno(errno) : adopt(file, copy, flags);
    file->inherited_flags = given & (O_APPEND | O_DIRECT);
    return rc;
}

int hr_local_descriptor_to_map(struct hr_local *file)
{
    return hr_local_mount(file) == HR_MOUNT_OVERLAY ? hr_local_reopen_for_reading(file) : file->fd;
}

void hr_local_reset_locks(struct hr_local *file)
{
    pthread_rwlock_init(&file->write_lock, NULL);
    pthread_mutex_init(&file->write_turnstile, NULL);
    pthread_mutex_init(&file->opening_lock, NULL);
}

/* Linux frees a descriptor even when close is interrupted. Returns 0 or an errno. */
static int close_descriptor(int fd)
{
    return fd >= 0 && close(fd) < 0 && errno != EINTR ? errno : 0;
}

int hr_local_close(struct hr_local *file)
{
    close_descriptor(file->mappable_fd);
    int direct_errnum = close_descriptor(file->direct_fd);
    int errnum = close_descriptor(file->fd);
    errnum = errnum != 0 ? errnum : direct_errnum;
    return errnum != 0 ? hr_fail_errno(errnum) : 0;
}

enum hr_mount_kind hr_local_mount(struct hr_local *file)
{
    if (file->mount == HR_MOUNT_UNDECIDED) {
        file->mount = hr_mount_kind_of(file->fd);
    }
    return file->mount;
}

bool hr_local_is_in_memory(struct hr_local *file)
{
    return file->is_regular && hr_local_mount(file) == HR_MOUNT_MEMORY;
}

bool hr_local_is_streamed_object(struct hr_local *file)
{
    if (!file->knows_if_streamed && hr_local_mount(file) == HR_MOUNT_FUSE) {
        file->is_streamed = hr_mount_streams_objects(file->fd);
        file->knows_if_streamed = true;
    }
    return file->is_streamed;
}

int hr_local_size(const struct hr_local *file, uint64_t *size)
{
    struct stat status;
    if (fstat(file->fd, &status) < 0) {
        return hr_fail_errno(errno);
    }
    *size = (uint64_t)status.st_size;
    if (S_ISBLK(status.st_mode) && ioctl(file->fd, BLKGETSIZE64, size) < 0) {
        return hr_fail_errno(errno);
    }
    return 0;
}

/* A mount that lets the kernel remember nothing would make each read wait for its server twice. */
int hr_local_size_for_read(struct hr_local *file, uint64_t end, uint64_t *size)
{
    /* A file system on a block device is local. */
    if (major(file->device) != 0 ||
        (file->mount != HR_MOUNT_UNDECIDED && file->mount != HR_MOUNT_FUSE)) {
        return hr_local_size(file, size);
    }
    uint64_t now = hr_now();
    struct statx known;
    if (now < file->measured_at + SIZE_LIFETIME && hr_local_mount(file) == HR_MOUNT_FUSE &&
        statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &known) == 0 &&
        end <= known.stx_size) {
        *size = known.stx_size;
        return 0;
    }
    file->measured_at = now;
    return hr_local_size(file, size);
}

int hr_sync_descriptor(int fd, bool may_lack_sync)
{
    while (fsync(fd) < 0) {
        if (errno == EINVAL && may_lack_sync) {
            return 0;
        }
        if (errno != EINTR) {
            return hr_fail_errno(errno);
        }
    }
    return 0;
}

/* Marks a file that is itself a mount point, as in containers. Since Linux 5.8. */
#ifndef STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_MOUNT_ROOT 0x2000
#endif

int hr_local_check_not_overwritten(struct hr_local *file)
{
    /* An object store guards its readers itself, and may revise the time of a new object. */
    if (hr_local_is_streamed_object(file)) {
        return 0;
    }
    /* What the kernel knows without asking the server, which a save on this machine renews. */
    struct statx status;
    unsigned wanted = STATX_MTIME | STATX_SIZE;
    if (statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, &status) < 0) {
        return 0;
    }
    uint64_t modified = ((uint64_t)status.stx_mtime.tv_sec * HR_SECOND) + status.stx_mtime.tv_nsec;
    if (hr_hash_number(modified, status.stx_size) == file->version) {
        return 0;
    }
    /* On other mounts a new time most likely means a touch, as users do to avoid a purge. */
    return hr_local_mount(file) == HR_MOUNT_FUSE ||
                   (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0
               ? hr_fail(HR_ERROR_SYSTEM, ESTALE, "it has been overwritten since it was opened")
               : 0;
}

int hr_local_reserve(const struct hr_local *file, uint64_t offset, uint64_t length)
{
    int rc;
    do {
        rc = file->is_regular ? fallocate(file->fd, 0, (off_t)offset, (off_t)length) : 0;
    } while (rc < 0 && errno == EINTR);
    /* Any other failure only means that this file system cannot reserve. */
    bool no_room = rc < 0 && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG);
    return no_room ? hr_fail_errno(errno) : 0;
}

/* Linux 6.1's struct statx, as far as we need it: the C library's may be older. */
struct statx_alignment {
    uint32_t mask;
    uint32_t before[37];
    uint32_t memory_alignment;
    uint32_t offset_alignment;
    uint32_t after[24];
};
_Static_assert(sizeof(struct statx_alignment) == 256, "the kernel's struct statx has 256 bytes");

#define STATX_ALIGNMENT 0x2000U

/* 0 if the file system would only pretend, or cannot. */
static size_t find_direct_alignment(struct hr_local *file)
{
    struct statx_alignment found = {0};
    if (syscall(SYS_statx, file->fd, "", AT_EMPTY_PATH, STATX_ALIGNMENT, &found) < 0 ||
        (found.mask & STATX_ALIGNMENT) == 0) {
        /* Since Linux 6.6 tmpfs accepts O_DIRECT and ignores it. */
        return hr_local_is_in_memory(file) ? 0 : hr_page_size();
    }
    /* Whole pages even where sectors would do, so that no page is part direct and part cached. */
    size_t alignment = hr_max(hr_page_size(), found.offset_alignment);
    bool usable = found.offset_alignment != 0 && found.memory_alignment <= hr_page_size() &&
                  alignment <= MAX_DIRECT_ALIGNMENT && (alignment & (alignment - 1)) == 0;
    return usable ? alignment : 0;
}

static void open_direct(struct hr_local *file)
{
    size_t alignment = file->may_be_upload ? 0 : find_direct_alignment(file);
    int kept = fcntl(file->fd, F_GETFL) & (O_ACCMODE | DURABILITY_FLAGS);
    int fd = alignment > 0 ? reopen(file->fd, kept | O_DIRECT) : -EOPNOTSUPP;
    if (fd < 0) {
        atomic_store(&file->direct_refusal, -fd);
        return;
    }
    file->direct_alignment = alignment;
    file->direct_fd = fd;
    atomic_store(&file->direct_refusal, 0);
}

size_t hr_local_enable_direct(struct hr_local *file, int *refusal)
{
    pthread_mutex_lock(&file->opening_lock);
    int earlier = atomic_load(&file->direct_refusal);
    bool may_have_passed =
        earlier == EMFILE || earlier == ENFILE || earlier == ENOMEM || earlier == EBUSY;
    if (file->direct_fd < 0 && (earlier == 0 || may_have_passed)) {
        open_direct(file);
    }
    *refusal = atomic_load(&file->direct_refusal);
    size_t alignment = *refusal == 0 ? file->direct_alignment : 0;
    pthread_mutex_unlock(&file->opening_lock);
    return alignment;
}

int hr_local_mappable_descriptor(struct hr_local *file)
{
    if (file->readable) {
        return file->fd;
    }
    /* Closing it early would drop the process's locks, and tell watchers that the file is done. */
    pthread_mutex_lock(&file->opening_lock);
    if (file->mappable_fd < 0) {
        file->mappable_fd = reopen(file->fd, O_RDWR);
    }
    int fd = file->mappable_fd;
    pthread_mutex_unlock(&file->opening_lock);
    return fd;
}
