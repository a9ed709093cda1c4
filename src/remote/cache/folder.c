#include "remote/cache/folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/array.h"
#include "base/error.h"
#include "base/settings.h"
#include "storage/folder.h"

/* The number is the format's version. */
#define SUFFIX ".headrace1"
#define LEDGER_NAME "ledger" SUFFIX
#define MAX_DIGITS 64

/* Empty copies count too, or they would pile up. */
#define LEAST_FILE_BYTES (4 * HR_KIB)

/* The ledger's offsets are cut into slots. The first locks the folder; a room takes any other. */
#define SLOT_SPAN (64 * HR_TIB)
#define SLOTS_END ((uint64_t)INT64_MAX - SLOT_SPAN)

/* A ledger is never synced and misses what users do to the folder, so it is not believed long. */
#define LEDGER_LIFE HR_SECOND

struct ledger {
    uint64_t measured_at;
    uint64_t taken;
    uint64_t auto_cap;
};

struct copy {
    char name[NAME_MAX + 1];
    uint64_t bytes;
    uint64_t used_at; /* 0 for another version of the object that needs room */
};

int hr_cache_folder_open(struct hr_cache_folder *folder, const char *path)
{
    int rc = hr_make_folders(path, S_IRWXU, false);
    folder->fd = rc == 0 ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    return rc == 0 && folder->fd < 0 ? hr_fail_errno(errno) : rc;
}

/* What follows a digest and `separator`. NULL if `text` is NULL or does not start with them. */
static const char *after_digest(const char *text, char separator)
{
    size_t count = text != NULL ? strspn(text, "0123456789abcdefABCDEF") : 0;
    return count > 0 && count <= MAX_DIGITS && text[count] == separator ? text + count + 1 : NULL;
}

int hr_cache_name(const struct hr_cache_key *key, char name[NAME_MAX + 1])
{
    if (after_digest(key->identity, '\0') == NULL || after_digest(key->etag, '\0') == NULL) {
        return hr_fail_argument("a digest must have 1 to %d hexadecimal digits", MAX_DIGITS);
    }
    snprintf(name, NAME_MAX + 1, "%s-%s-%" PRIu64 SUFFIX, key->identity, key->etag, key->size);
    return 0;
}

static bool names_a_copy(const char *name)
{
    const char *size = after_digest(after_digest(name, '-'), '-');
    size_t count = size != NULL ? strspn(size, "0123456789") : 0;
    return count > 0 && strcmp(size + count, SUFFIX) == 0;
}

static int check_file(const struct hr_cache_folder *folder, const char *name,
                      const struct stat *status)
{
    if (status->st_uid != geteuid()) {
        return hr_fail(HR_ERROR_SYSTEM, EACCES, "'%s' belongs to another user", name);
    }
    if (S_ISREG(status->st_mode)) {
        return 0;
    }
    return hr_fail_errno(unlinkat(folder->fd, name, 0) == 0 || errno == ENOENT ? EAGAIN : errno);
}

int hr_cache_folder_open_file(const struct hr_cache_folder *folder, const char *name, int flags,
                              struct stat *status)
{
    int fd = openat(folder->fd, name, flags | O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC,
                    S_IRUSR | S_IWUSR);
    if (fd < 0) {
        int errnum = errno;
        int rc = fstatat(folder->fd, name, status, AT_SYMLINK_NOFOLLOW) == 0
                     ? check_file(folder, name, status)
                     : 0;
        return rc < 0 ? rc : hr_fail_errno(errnum);
    }
    /* io_uring would honour O_NONBLOCK even on a regular file. */
    int rc = fstat(fd, status) < 0 || fcntl(fd, F_SETFL, 0) < 0 ? hr_fail_errno(errno)
                                                                : check_file(folder, name, status);
    if (rc < 0) {
        close(fd);
    }
    return rc < 0 ? rc : fd;
}

bool hr_cache_folder_evict(const struct hr_cache_folder *folder, const char *name)
{
    struct stat status;
    int fd = hr_cache_folder_open_file(folder, name, 0, &status);
    if (fd < 0) {
        return fd == -ENOENT;
    }
    /* Without a link, the name may be a newer file's by now. */
    bool is_evicted = flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &status) == 0 &&
                      status.st_nlink > 0 && unlinkat(folder->fd, name, 0) == 0;
    /* A close would leave the lock to any child that was forked meanwhile. */
    flock(fd, LOCK_UN);
    close(fd);
    return is_evicted;
}

int hr_cache_check_file_limit(uint64_t end)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && end > limit.rlim_cur ? hr_fail_errno(EFBIG) : 0;
}

/* A `length` of 0 has no end. Gives -EAGAIN if someone else is in the way. */
static int set_lock(int ledger, short type, uint64_t start, uint64_t length)
{
    struct flock lock = {.l_type = type, .l_start = (off_t)start, .l_len = (off_t)length};
    return fcntl(ledger, F_OFD_SETLK, &lock) == 0 ? 0 : -(errno == EACCES ? EAGAIN : errno);
}

/* The length of one of the others' locks in that range, or 0. */
static uint64_t find_lock(int ledger, uint64_t start, uint64_t length)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)start, .l_len = (off_t)length};
    return fcntl(ledger, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_len : 0;
}

static int lock_folder(struct hr_cache_folder *folder, int ledger)
{
    uint64_t deadline = folder->is_stuck ? 0 : hr_now() + HR_CACHE_PATIENCE;
    int rc;
    while ((rc = set_lock(ledger, F_WRLCK, 0, 1)) == -EAGAIN && hr_now() < deadline) {
        hr_sleep(200 * HR_MICROSECOND);
    }
    folder->is_stuck = rc == -EAGAIN;
    return rc;
}

static uint64_t reserved_bytes(int ledger)
{
    uint64_t bytes = 0;
    for (uint64_t start = SLOT_SPAN; start < SLOTS_END && find_lock(ledger, start, 0) > 0;
         start += SLOT_SPAN) {
        bytes += find_lock(ledger, start, SLOT_SPAN);
    }
    return bytes;
}

struct listing {
    int folder;
    const char *name; /* of the copy that needs room */
    struct hr_array copies;
};

static int add_copy(void *argument, const char *name)
{
    struct listing *listing = argument;
    struct stat status;
    if (!names_a_copy(name) || fstatat(listing->folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISREG(status.st_mode) || status.st_uid != geteuid()) {
        return 0;
    }
    struct copy *copy = hr_array_add(&listing->copies, sizeof *copy);
    if (copy == NULL) {
        return hr_fail_no_memory();
    }
    bool is_same_object = strncmp(name, listing->name, strcspn(name, "-") + 1) == 0;
    snprintf(copy->name, sizeof copy->name, "%s", name);
    copy->bytes = hr_max((uint64_t)status.st_blocks * S_BLKSIZE, LEAST_FILE_BYTES);
    copy->used_at = is_same_object ? 0 : hr_nanoseconds(status.st_mtim);
    return 0;
}

static int compare_use(const void *left, const void *right)
{
    const struct copy *a = left;
    const struct copy *b = right;
    return (a->used_at > b->used_at) - (a->used_at < b->used_at);
}

/* Evicts up to a 16th of the cap more than is needed, so that the next fills need no listing. */
static void evict_copies(const struct hr_cache_folder *folder, const struct hr_array *copies,
                         uint64_t cap, uint64_t wanted, uint64_t *taken)
{
    hr_array_sort(copies, 0, sizeof(struct copy), compare_use);
    for (size_t i = 0; i < copies->count; i++) {
        const struct copy *copy = (const struct copy *)copies->items + i;
        if (*taken + wanted <= cap && *taken + wanted - copy->bytes < cap - (cap / 16)) {
            break;
        }
        if (hr_cache_folder_evict(folder, copy->name)) {
            *taken -= copy->bytes;
        }
    }
}

static uint64_t free_bytes(const struct ledger *ledger, uint64_t cap)
{
    uint64_t limit = cap == HR_AUTO ? ledger->auto_cap : cap;
    return limit - hr_min(ledger->taken, limit);
}

static int measure_and_evict(const struct hr_cache_folder *folder, int fd, const char *name,
                             uint64_t cap, uint64_t wanted, struct ledger *ledger)
{
    /* Before the listing, so that bytes which are being written count twice rather than never. */
    uint64_t reserved = reserved_bytes(fd);
    struct statvfs space;
    struct listing listing = {.folder = folder->fd, .name = name};
    int rc = fstatvfs(fd, &space) < 0 ? hr_fail_errno(errno)
                                      : hr_visit_folder(folder->fd, ".", add_copy, &listing);
    struct hr_array copies = listing.copies;
    if (rc == 0) {
        uint64_t stored = LEAST_FILE_BYTES;
        for (size_t i = 0; i < copies.count; i++) {
            stored += ((const struct copy *)copies.items)[i].bytes;
        }
        *ledger = (struct ledger){.measured_at = hr_now(),
                                  .taken = stored + reserved,
                                  .auto_cap = ((space.f_bavail * space.f_frsize) + stored) / 4};
        if (free_bytes(ledger, cap) < wanted) {
            evict_copies(folder, &copies, cap == HR_AUTO ? ledger->auto_cap : cap, wanted,
                         &ledger->taken);
        }
    }
    free(copies.items);
    return rc;
}

static int take_slot(struct hr_cache_room *room)
{
    do {
        room->start += SLOT_SPAN;
    } while (room->start < SLOTS_END && find_lock(room->ledger, room->start, SLOT_SPAN) > 0);
    int rc = set_lock(room->ledger, F_WRLCK, room->start, room->bytes);
    return rc < 0 ? hr_fail_errno(-rc) : 0;
}

static int reserve_locked(struct hr_cache_room *room, const struct hr_cache_folder *folder,
                          const char *name, uint64_t cap, uint64_t wanted)
{
    struct ledger ledger = {0};
    if (pread(room->ledger, &ledger, sizeof ledger, 0) != sizeof ledger ||
        hr_now() - ledger.measured_at > LEDGER_LIFE || free_bytes(&ledger, cap) < wanted) {
        int rc = measure_and_evict(folder, room->ledger, name, cap, wanted, &ledger);
        if (rc < 0) {
            return rc;
        }
    }
    room->bytes = hr_min(wanted, free_bytes(&ledger, cap));
    ledger.taken += room->bytes;
    ssize_t written = pwrite(room->ledger, &ledger, sizeof ledger, 0);
    if (written != sizeof ledger) {
        return hr_fail_errno(written < 0 ? errno : EIO);
    }
    return room->bytes > 0 ? take_slot(room) : 0;
}

int hr_cache_room_reserve(struct hr_cache_room *room, struct hr_cache_folder *folder,
                          const char *name, uint64_t cap, uint64_t wanted)
{
    *room = (struct hr_cache_room){.ledger = -1};
    struct stat status;
    int rc = hr_cache_check_file_limit(sizeof(struct ledger));
    if (rc == 0) {
        rc = hr_cache_folder_open_file(folder, LEDGER_NAME, O_CREAT, &status);
    }
    if (rc < 0) {
        return rc == -EAGAIN || rc == -ENOENT ? 0 : rc;
    }
    room->ledger = rc;
    rc = lock_folder(folder, room->ledger);
    if (rc < 0) {
        return rc == -EAGAIN ? 0 : hr_fail_errno(-rc);
    }
    rc = reserve_locked(room, folder, name, cap, hr_min(wanted, SLOT_SPAN));
    set_lock(room->ledger, F_UNLCK, 0, 1);
    return rc;
}

void hr_cache_room_spend(const struct hr_cache_room *room, uint64_t bytes)
{
    set_lock(room->ledger, F_UNLCK, room->start + room->bytes - hr_min(bytes, room->bytes), 0);
}

void hr_cache_room_release(const struct hr_cache_room *room, bool is_inherited)
{
    if (room->ledger < 0) {
        return;
    }
    if (!is_inherited) {
        hr_cache_room_spend(room, room->bytes);
    }
    close(room->ledger);
}
