/*
 * A copy is a sparse file: the object's bytes, a mark for each block, and one byte more. Only its
 * creation reaches that last byte, so a copy that was cut short never has the right length again.
 * Whoever has it open holds a shared flock, which keeps it from eviction.
 */
#include "remote/cache/cache.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/error.h"
#include "base/thread.h"
#include "remote/cache/folder.h"

/* For rounding to the file system's blocks, and for its index of them. */
#define FILL_MARGIN (16 * HR_KIB)

/* A copy's modification time is that of its last use, to within this. */
#define USE_RESOLUTION (10 * HR_MILLISECOND)

static const char present = 1;

struct hr_cache {
    struct hr_cache_folder folder;
    char name[NAME_MAX + 1];
    int fd;
    uint64_t size;
    uint64_t block_count;
    _Atomic uint64_t used_at;
};

struct hr_cache_fill {
    const struct hr_cache *cache;
    /* A descriptor of its own, since a failed writeback is reported once for each open. */
    int fd;
    struct hr_cache_room room;
    unsigned fork_generation;
    _Atomic int error;
    uint64_t granted;
    _Atomic uint64_t finished_count;
    uint64_t finished[];
};

static uint64_t file_length(const struct hr_cache *cache)
{
    return cache->size + cache->block_count + 1;
}

static int create_copy(struct hr_cache *cache, struct stat *status)
{
    int rc = hr_cache_check_file_limit(file_length(cache));
    if (rc < 0) {
        return rc;
    }
    int fd = hr_cache_folder_open_file(&cache->folder, cache->name, O_CREAT | O_EXCL, status);
    if (fd >= 0 && ftruncate(fd, (off_t)file_length(cache)) < 0) {
        rc = hr_fail_errno(errno);
        unlinkat(cache->folder.fd, cache->name, 0);
        close(fd);
        return rc;
    }
    return fd == -EEXIST ? -EAGAIN : fd;
}

/* Data but no marks, as a killed first fill leaves. It could use up the cap for ever. */
static bool holds_only_waste(const struct hr_cache *cache, const struct stat *status)
{
    if ((uint64_t)status->st_blocks * S_BLKSIZE < HR_CACHE_BLOCK) {
        return false;
    }
    char marks[4096];
    ssize_t count;
    for (off_t at = (off_t)cache->size; (count = pread(cache->fd, marks, sizeof marks, at)) > 0;
         at += count) {
        if (memchr(marks, present, count) != NULL) {
            return false;
        }
    }
    return true;
}

/* Gives -EAGAIN after a lost race or a removal. An empty file may be one that is being created. */
static int try_open(struct hr_cache *cache, bool awaits_creator)
{
    struct stat status = {0};
    cache->fd = hr_cache_folder_open_file(&cache->folder, cache->name, 0, &status);
    if (cache->fd == -ENOENT) {
        cache->fd = create_copy(cache, &status);
    }
    if (cache->fd < 0) {
        return cache->fd;
    }
    if (holds_only_waste(cache, &status)) {
        hr_cache_folder_evict(&cache->folder, cache->name);
    }
    /* No LOCK_UN ever follows, since a forked child shares the lock. */
    if (flock(cache->fd, LOCK_SH | LOCK_NB) < 0 || fstat(cache->fd, &status) < 0) {
        return hr_fail_errno(errno);
    }
    if (status.st_nlink == 0 || (status.st_size == 0 && awaits_creator)) {
        return -EAGAIN;
    }
    if ((uint64_t)status.st_size == file_length(cache)) {
        return 0;
    }
    /* Not mended in place, where someone who has it open would read zeros. */
    return unlinkat(cache->folder.fd, cache->name, 0) == 0 || errno == ENOENT
               ? -EAGAIN
               : hr_fail_errno(errno);
}

static int open_copy(struct hr_cache *cache)
{
    uint64_t start = hr_now();
    uint64_t waited = 0;
    int rc;
    while ((rc = try_open(cache, waited < HR_CACHE_PATIENCE / 2)) == -EAGAIN) {
        if (waited > HR_CACHE_PATIENCE) {
            return hr_fail(HR_ERROR_SYSTEM, EBUSY, "another process keeps the copy locked");
        }
        if (cache->fd >= 0) {
            close(cache->fd);
        }
        waited = hr_now() - start;
        hr_sleep(HR_MILLISECOND);
    }
    return rc;
}

int hr_cache_open(const char *folder, const struct hr_cache_key *key, struct hr_cache **cache)
{
    *cache = NULL;
    if (key->size > INT64_MAX / 2) {
        return hr_fail_errno(EFBIG);
    }
    struct hr_cache *opened = malloc(sizeof *opened);
    if (opened == NULL) {
        return hr_fail_no_memory();
    }
    *opened = (struct hr_cache){.folder.fd = -1,
                                .fd = -1,
                                .size = key->size,
                                .block_count = hr_divide_up(key->size, HR_CACHE_BLOCK)};
    int rc = hr_cache_name(key, opened->name);
    if (rc == 0) {
        rc = hr_cache_folder_open(&opened->folder, folder);
    }
    if (rc == 0) {
        rc = open_copy(opened);
    }
    if (rc < 0) {
        hr_cache_close(opened);
        return rc;
    }
    hr_cache_refresh(opened);
    *cache = opened;
    return 0;
}

void hr_cache_close(struct hr_cache *cache)
{
    if (cache == NULL) {
        return;
    }
    if (cache->fd >= 0) {
        close(cache->fd);
    }
    if (cache->folder.fd >= 0) {
        close(cache->folder.fd);
    }
    free(cache);
}

int hr_cache_descriptor(const struct hr_cache *cache)
{
    return cache->fd;
}

void hr_cache_refresh(struct hr_cache *cache)
{
    uint64_t now = hr_now();
    if (now > cache->used_at + USE_RESOLUTION) {
        cache->used_at = now;
        futimens(cache->fd, NULL);
    }
}

/* Asks the file each time, since whatever cuts off the block cuts off its mark too. */
bool hr_cache_has(const struct hr_cache *cache, uint64_t block)
{
    char mark = 0;
    return block < cache->block_count &&
           pread(cache->fd, &mark, 1, (off_t)(cache->size + block)) == 1 && mark == present;
}

/* Grants nothing to a copy that has lost its name, whose room nobody could count. */
static int grant_blocks(struct hr_cache *cache, struct hr_cache_fill *fill, uint64_t cap,
                        uint64_t count)
{
    struct stat own;
    struct stat named = {0};
    int rc = fstat(cache->fd, &own) < 0 ? hr_fail_errno(errno)
                                        : hr_cache_check_file_limit(file_length(cache));
    if (rc < 0) {
        return rc;
    }
    fill->fd = hr_cache_folder_open_file(&cache->folder, cache->name, 0, &named);
    if (fill->fd < 0) {
        return fill->fd == -ENOENT || fill->fd == -EAGAIN ? 0 : fill->fd;
    }
    if (named.st_dev != own.st_dev || named.st_ino != own.st_ino ||
        (uint64_t)own.st_size != file_length(cache)) {
        return 0;
    }
    uint64_t margin = FILL_MARGIN + cache->block_count;
    uint64_t wanted = hr_min(count * HR_CACHE_BLOCK, cache->size) + margin;
    rc = hr_cache_room_reserve(&fill->room, &cache->folder, cache->name, cap, wanted);
    uint64_t bytes = fill->room.bytes;
    if (rc == 0 && bytes > margin) {
        fill->granted = bytes == wanted ? count : (bytes - margin) / HR_CACHE_BLOCK;
    }
    return rc;
}

static bool is_inherited(const struct hr_cache_fill *fill)
{
    return fill->fork_generation != hr_fork_generation();
}

static void free_fill(struct hr_cache_fill *fill)
{
    hr_cache_room_release(&fill->room, is_inherited(fill));
    if (fill->fd >= 0) {
        close(fill->fd);
    }
    free(fill);
}

int hr_cache_begin_fill(struct hr_cache *cache, uint64_t cap, uint64_t block_count,
                        uint64_t *granted, struct hr_cache_fill **fill)
{
    *granted = 0;
    *fill = NULL;
    uint64_t count = hr_min(block_count, cache->block_count);
    struct hr_cache_fill *begun = malloc(sizeof *begun + (count * sizeof begun->finished[0]));
    if (begun == NULL) {
        return hr_fail_no_memory();
    }
    *begun = (struct hr_cache_fill){
        .cache = cache, .fd = -1, .room.ledger = -1, .fork_generation = hr_fork_generation()};
    int rc = count > 0 ? grant_blocks(cache, begun, cap, count) : 0;
    if (rc < 0) {
        free_fill(begun);
        return rc;
    }
    *granted = begun->granted;
    *fill = begun;
    return 0;
}

static bool takes_more(const struct hr_cache_fill *fill)
{
    return fill->granted > 0 && fill->error == 0 && !is_inherited(fill);
}

static void write_bytes(struct hr_cache_fill *fill, uint64_t offset, const char *bytes,
                        size_t count)
{
    int rc = hr_cache_check_file_limit(offset + count);
    for (size_t done = 0; rc == 0 && done < count;) {
        ssize_t written = pwrite(fill->fd, bytes + done, count - done, (off_t)(offset + done));
        if (written > 0) {
            done += written;
        } else if (written == 0 || errno != EINTR) {
            rc = written == 0 ? -EIO : -errno;
        }
    }
    if (rc < 0) {
        fill->error = rc;
    }
}

void hr_cache_write(struct hr_cache_fill *fill, uint64_t offset, const char *bytes, size_t count)
{
    if (!takes_more(fill)) {
        return;
    }
    /* The marks lie past the object's end, and must not be overwritten. */
    if (offset > fill->cache->size || count > fill->cache->size - offset) {
        fill->error = -EINVAL;
        return;
    }
    write_bytes(fill, offset, bytes, count);
}

void hr_cache_finish_block(struct hr_cache_fill *fill, uint64_t block)
{
    if (!takes_more(fill)) {
        return;
    }
    uint64_t index = fill->finished_count++;
    if (index >= fill->granted || block >= fill->cache->block_count) {
        fill->error = -EINVAL;
        return;
    }
    fill->finished[index] = block;
    /* One block behind, so that the margin stays even if a block is short. */
    hr_cache_room_spend(&fill->room, index * HR_CACHE_BLOCK);
}

/* The marks need no sync: one that is lost costs only a download. */
static void mark_finished(struct hr_cache_fill *fill)
{
    struct stat status;
    if (fsync(fill->fd) < 0 || fstat(fill->fd, &status) < 0) {
        fill->error = -errno;
    } else if ((uint64_t)status.st_size != file_length(fill->cache)) {
        fill->error = -ESTALE;
    }
    for (uint64_t i = 0; fill->error == 0 && i < fill->finished_count; i++) {
        write_bytes(fill, fill->cache->size + fill->finished[i], &present, 1);
    }
}

int hr_cache_end_fill(struct hr_cache_fill *fill)
{
    if (takes_more(fill) && fill->finished_count > 0) {
        mark_finished(fill);
    }
    int error = fill->error;
    free_fill(fill);
    return error < 0 ? hr_fail_errno(-error) : 0;
}
