/*
 * The folder of cached copies: what they are called, how much room they take, and which must go.
 *
 * A ledger file holds an upper bound on the room taken, so that few fills need to list the folder.
 * Each running fill locks as many of the ledger's offsets as it may still write bytes. Other
 * processes can see such a lock, and it ends with its process.
 */
#ifndef HR_REMOTE_CACHE_FOLDER_H
#define HR_REMOTE_CACHE_FOLDER_H

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "remote/cache/cache.h"

/* How long to wait for another process, which may be stopped. */
#define HR_CACHE_PATIENCE (500 * HR_MILLISECOND)

/* Errors give the cause alone. */
struct hr_cache_folder {
    int fd;
    atomic_bool is_stuck; /* the last wait for its lock was in vain, so the next is skipped */
};

/* Creates the folder and its parents if they are missing. */
int hr_cache_folder_open(struct hr_cache_folder *folder, const char *path);

int hr_cache_name(const struct hr_cache_key *key, char name[NAME_MAX + 1]);

/*
 * A descriptor that reads and writes a regular file of this user's, or a negative errno. Removes a
 * link, pipe or socket of that name and gives -EAGAIN. `flags` may ask for creation.
 */
int hr_cache_folder_open_file(const struct hr_cache_folder *folder, const char *name, int flags,
                              struct stat *status);

/* Removes a copy unless someone holds a flock on it. */
bool hr_cache_folder_evict(const struct hr_cache_folder *folder, const char *name);

/* Fails if a write up to `end` would raise SIGXFSZ. */
int hr_cache_check_file_limit(uint64_t end);

struct hr_cache_room {
    int ledger; /* its own descriptor, or -1 */
    uint64_t start;
    uint64_t bytes;
};

/* Reserves up to `wanted` bytes for the copy `name`. Release must follow, also after a failure. */
int hr_cache_room_reserve(struct hr_cache_room *room, struct hr_cache_folder *folder,
                          const char *name, uint64_t cap, uint64_t wanted);

/* Releases the room's first `bytes`, which the copy's own size now accounts for. */
void hr_cache_room_spend(const struct hr_cache_room *room, uint64_t bytes);

/* A forked child passes `is_inherited`, which leaves the room to its parent. */
void hr_cache_room_release(const struct hr_cache_room *room, bool is_inherited);

#endif
