/*
 * The local copy of one version of a remote object, in a folder that processes share. It fills a
 * block at a time. Whatever happens to a process or the machine, a block that it has is whole.
 *
 * Everything is thread-safe between open and close, and works in a forked child. A fill stays the
 * parent's, though: the child's calls on it do nothing but free it.
 */
#ifndef HR_REMOTE_CACHE_CACHE_H
#define HR_REMOTE_CACHE_CACHE_H

#include <stdbool.h>
#include <stddef.h>

#include "base/arith.h"

/* An object's last block may be shorter. */
#define HR_CACHE_BLOCK HR_MIB

struct hr_cache;

/* `identity` and `etag` are digests in hexadecimal, of 1 to 64 digits each. */
struct hr_cache_key {
    const char *identity;
    const char *etag;
    uint64_t size;
};

/* Creates the folder and the copy where they are missing. Errors give the cause alone. */
int hr_cache_open(const char *folder, const struct hr_cache_key *key, struct hr_cache **cache);

/* Ignores NULL. */
void hr_cache_close(struct hr_cache *cache);

/* The copy's descriptor, which the cache owns. Each block is at its offset in the object. */
int hr_cache_descriptor(const struct hr_cache *cache);

/* Marks the copy as just used, which delays its eviction. */
void hr_cache_refresh(struct hr_cache *cache);

/* Sees at once what others have added, at the cost of a system call. */
bool hr_cache_has(const struct hr_cache *cache, uint64_t block);

/* The blocks that one read adds to the copy. */
struct hr_cache_fill;

/*
 * Makes room for up to `block_count` more blocks, so that the folder stays within `cap` bytes, or
 * with HR_AUTO within a quarter of the sum of its own size and its file system's free space.
 * `*granted` is how many may be written, perhaps 0. Unless it fails, hr_cache_end_fill must follow,
 * before the cache is closed.
 */
int hr_cache_begin_fill(struct hr_cache *cache, uint64_t cap, uint64_t block_count,
                        uint64_t *granted, struct hr_cache_fill **fill);

/*
 * Takes only bytes that are known to be this version's: others may be reading the block already.
 * After a failure, the fill takes no more and hr_cache_end_fill gives the error.
 */
void hr_cache_write(struct hr_cache_fill *fill, uint64_t offset, const char *bytes, size_t count);

/*
 * Says, once, that all of the block has been given to hr_cache_write. More blocks than were granted
 * are a failure, except that a fill with no grant ignores everything.
 */
void hr_cache_finish_block(struct hr_cache_fill *fill, uint64_t block);

/* Makes the finished blocks durable, then lets everyone have them. Frees the fill in any case. */
int hr_cache_end_fill(struct hr_cache_fill *fill);

#endif
