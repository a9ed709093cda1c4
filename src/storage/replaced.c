#include "storage/replaced.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/latch.h"
#include "base/pages.h"
#include "base/resources.h"
#include "base/thread.h"
#include "storage/mount.h"

/* A smaller file is freed in a few milliseconds. */
#define MIN_SIZE (32 * HR_MIB)

/* How many more such files must fit beside it. */
#define SPARE_COPIES 2

struct hr_replaced {
    void *page; /* a mapping, since a forked child would inherit a descriptor and keep the file */
    struct hr_latch has_started;
};

static bool is_worth_holding(const struct hr_folder *folder, const char *name)
{
    struct stat file;
    struct statvfs mount;
    if (folder->is_shared || fstatat(folder->fd, name, &file, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISREG(file.st_mode) || (uint64_t)file.st_size < MIN_SIZE ||
        hr_mount_kind_of(folder->fd) != HR_MOUNT_MEMORY || fstatvfs(folder->fd, &mount) < 0) {
        return false;
    }
    /* Measured afresh, since the new file has only just taken its memory. */
    uint64_t room = hr_min(mount.f_bavail * mount.f_frsize, hr_measure_available_memory(""));
    return room / SPARE_COPIES >= (uint64_t)file.st_size;
}

struct hr_replaced *hr_replaced_hold(const struct hr_folder *folder, const char *name)
{
    int fd = is_worth_holding(folder, name)
                 ? openat(folder->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                 : -1;
    if (fd < 0) {
        return NULL;
    }
    struct hr_replaced *replaced = calloc(1, sizeof *replaced);
    void *page = replaced != NULL ? mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0) : MAP_FAILED;
    close(fd);
    if (page == MAP_FAILED) {
        free(replaced);
        return NULL;
    }
    madvise(page, 1, MADV_DONTFORK);
    replaced->page = page;
    return replaced;
}

static void *let_go(void *argument)
{
    struct hr_replaced *replaced = argument;
    hr_latch_wait(&replaced->has_started, 0, HR_NEVER);
    munmap(replaced->page, 1);
    free(replaced);
    return NULL;
}

void hr_replaced_drop(struct hr_replaced *replaced)
{
    if (replaced == NULL) {
        return;
    }
    struct hr_saved_error error;
    hr_error_save(&error);
    int rc = hr_thread_start("headrace-free", let_go, replaced);
    hr_latch_open(&replaced->has_started);
    if (rc < 0) {
        let_go(replaced);
        hr_error_restore(&error);
    }
}
