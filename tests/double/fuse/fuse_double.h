/*
 * A FUSE file system that passes requests on to a folder, with the delays and limits of remote
 * ones. It runs in that folder. Operations return 0, a count or a negative errno.
 */
#ifndef FUSE_DOUBLE_H
#define FUSE_DOUBLE_H

#define FUSE_USE_VERSION 312
#include <errno.h>
#include <fuse.h>
#include <stdbool.h>

/* Each is given as "-o name=number". */
struct options {
    int latency_us;   /* added to every request */
    int attribute_ms; /* how long the kernel may remember names and sizes */
    int rename_errno;
    int link_errno;
    int unlink_errno;
    int lock_errno;
    int sequential; /* behave like Mountpoint for S3 */
    int overwrite;  /* with `sequential`, O_TRUNC may replace a file */
    int streaming;  /* behave like rclone */
};

extern struct options options;

/* Every operation starts with one of these. The last two wait while the mount is frozen. */
void admit(void);
void admit_read(off_t offset, size_t size);
void admit_write(void);

/* Obeys the lines of standard input until that ends, and then thaws the mount. */
void serve_commands(void);

struct fuse_operations passthrough_operations(void);
struct fuse_operations sequential_operations(void);
struct fuse_operations streaming_operations(void);

static inline const char *backing_path(const char *path)
{
    return path[1] == '\0' ? "." : path + 1;
}

static inline void list_name(fuse_fill_dir_t add, void *list, const char *name)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): libfuse has no name for 0. */
    add(list, name, NULL, 0, 0);
}

static inline int or_errno(long result)
{
    return result < 0 ? -errno : (int)result;
}

#endif
