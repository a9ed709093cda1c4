/*
 * The rules of `rclone mount` without a cache. It accepts any open, but each one for writing is an
 * upload of its own, which takes bytes only in order. The file becomes what the last to close got.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

#include "fuse_double.h"

#define MAX_HANDLES 4096
#define NO_UPLOAD (-1)

static _Atomic off_t uploaded[MAX_HANDLES]; /* by descriptor */
static struct fuse_operations plain;

static int create_file(const char *path, mode_t mode, struct fuse_file_info *file)
{
    int rc = plain.create(path, mode, file);
    if (rc == 0 && file->fh >= MAX_HANDLES) {
        plain.release(path, file);
        return -ENFILE;
    }
    if (rc == 0) {
        uploaded[file->fh] = (file->flags & O_ACCMODE) == O_RDONLY ? NO_UPLOAD : 0;
    }
    return rc;
}

static int open_file(const char *path, struct fuse_file_info *file)
{
    return create_file(path, 0, file);
}

static int write_file(const char *path, const char *bytes, size_t size, off_t offset,
                      struct fuse_file_info *file)
{
    int rc = offset == uploaded[file->fh] ? plain.write(path, bytes, size, offset, file) : -ESPIPE;
    uploaded[file->fh] += rc > 0 ? rc : 0;
    return rc;
}

static int flush(const char *path, struct fuse_file_info *file)
{
    (void)path;
    admit();
    off_t size = uploaded[file->fh];
    return size == NO_UPLOAD ? 0 : or_errno(ftruncate((int)file->fh, size));
}

struct fuse_operations streaming_operations(void)
{
    plain = passthrough_operations();
    struct fuse_operations own = plain;
    own.create = create_file;
    own.open = open_file;
    own.write = write_file;
    own.flush = flush;
    own.fallocate = NULL;
    return own;
}
