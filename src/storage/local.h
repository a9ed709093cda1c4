/* A local file: one descriptor through the page cache, and others that are opened on demand. */
#ifndef HR_STORAGE_LOCAL_H
#define HR_STORAGE_LOCAL_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "storage/mount.h"

/* Everything is thread-safe between open and close. Errors give the cause alone. */
struct hr_local {
    int fd;
    bool readable;
    bool writable;
    bool is_regular;
    /*
     * Writable, and on FUSE. There each open may be an upload of its own, which takes bytes only in
     * order and replaces the file when it closes. Nothing tells such a mount from others.
     */
    bool may_be_upload;
    int inherited_flags; /* O_APPEND and O_DIRECT, where such a file's descriptor came with them */
    dev_t device;        /* of its file system */
    uint64_t version;    /* from its time and size at the open */

    pthread_mutex_t opening_lock; /* guards `mappable_fd` and `direct_fd` */
    int mappable_fd;
    int direct_fd;
    size_t direct_alignment;
    _Atomic int direct_refusal; /* the errno that ruled O_DIRECT out */

    /*
     * Shared by direct writes and exclusive for buffered ones. A buffered write that dirties a
     * large folio stops the kernel from dropping that folio after a direct write to another part
     * of it, and later reads would be stale.
     */
    pthread_rwlock_t write_lock;
    pthread_mutex_t write_turnstile; /* held while waiting for write_lock, for fairness */

    /* Found when first asked for. */
    _Atomic enum hr_mount_kind mount;
    atomic_bool knows_if_streamed;
    atomic_bool is_streamed;

    _Atomic uint64_t measured_at; /* when FUSE was last asked for the size */

    _Atomic int residency_method; /* private to page_cache.c */
    atomic_bool lacks_nowait;     /* private to spans.c */
};

int hr_local_open(struct hr_local *file, const char *path, const char *mode);
int hr_local_open_fd(struct hr_local *file, int fd, const char *mode);
int hr_local_close(struct hr_local *file);

/* Another descriptor with its own state, which the caller closes, or a negative errno. -EBUSY if
 * the file has fcntl locks, which that close would drop. */
int hr_local_reopen_for_reading(const struct hr_local *file);

/*
 * A descriptor whose mapping shows the file as it is now, or a negative errno. The caller closes it
 * unless it is `fd`. An old one on an overlay maps the lower layer, even after a copy to the upper.
 */
int hr_local_descriptor_to_map(struct hr_local *file);

/* For a forked child, which may have inherited the locks while they were held. */
void hr_local_reset_locks(struct hr_local *file);

enum hr_mount_kind hr_local_mount(struct hr_local *file);

/* Whether the page cache is the file's only home, as on tmpfs. */
bool hr_local_is_in_memory(struct hr_local *file);

/* See hr_mount_streams_objects. */
bool hr_local_is_streamed_object(struct hr_local *file);

int hr_local_size(const struct hr_local *file, uint64_t *size);

/*
 * The size, for a read that ends at `end`. It may miss what another machine has just done to the
 * file, but never so as to cut that read short.
 */
int hr_local_size_for_read(struct hr_local *file, uint64_t end, uint64_t *size);

/* Gives -ESTALE if it has changed since the open, in a place where saves cannot rename over it. */
int hr_local_check_not_overwritten(struct hr_local *file);

/*
 * Allocates a range before it is written. Direct writes that extend a file run one at a time, and
 * a full disk is better found before any byte has changed.
 */
int hr_local_reserve(const struct hr_local *file, uint64_t offset, uint64_t length);

/* What O_DIRECT needs offsets and lengths to be multiples of, or 0 with the errno in `*refusal`. */
size_t hr_local_enable_direct(struct hr_local *file, int *refusal);

/* A read-write descriptor for a shared mapping, which the file owns, or a negative errno. */
int hr_local_mappable_descriptor(struct hr_local *file);

/* With `may_lack_sync`, a descriptor whose kind has no fsync counts as synced. */
int hr_sync_descriptor(int fd, bool may_lack_sync);

/* A path to what the descriptor has open, also if that has no name. It needs /proc. */
struct hr_descriptor_path {
    char text[32];
};

struct hr_descriptor_path hr_path_of_descriptor(int fd);

#endif
