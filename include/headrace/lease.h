/*
 * Leases, for a checkpoint whose files several calls or machines write, such as a distributed one.
 * A lease is a hidden, empty file beside a local path or an s3 URL, which says that somebody is
 * working on that. By default it excludes nobody: whoever deletes files asks hr_lease_count first.
 *
 * A lease ends with its process. Another machine or container can tell that only after 20 minutes
 * without a renewal, which a thread makes every minute. hr_save needs none of this.
 */
#ifndef HEADRACE_LEASE_H
#define HEADRACE_LEASE_H

#include "io.h"

typedef struct hr_lease hr_lease;

/*
 * Creates no folder. Nor does it create the file on a mount that cannot rename, such as Mountpoint
 * for S3, where it might stay for ever.
 */
#define HR_LEASE_FOR_READING 0x1U
/* Creates no file on a local file system, where an open file outlives its deletion. */
#define HR_LEASE_IF_SHARED 0x2U
/*
 * A lock for a short step, which fails with -EBUSY while another thread has one on `path`. It
 * lapses after 3 minutes without a renewal, is not counted, and excludes nobody where files cannot
 * be deleted.
 */
#define HR_LEASE_EXCLUSIVE 0x4U

/*
 * Takes one. Unless it is for reading, missing folders are created. The caller ends it with
 * hr_lease_release. Thread-safe. Errors: -EINVAL for a bad argument, -EROFS for a URL that cannot
 * be written, and those of open(2) or of a server.
 */
HR_API int hr_lease_take(const char *path, uint64_t flags, hr_lease **lease);

/* The same, with options as for hr_open_with. The lease keeps a copy of their remote. */
HR_API int hr_lease_take_with(const char *path, uint64_t flags, const hr_options *options,
                              hr_lease **lease);

/* Thread-safe. Errors: -ESTALE if it has lapsed, so that the holder's files may be gone. */
HR_API int hr_lease_check(const hr_lease *lease);

/* Ends it, or ignores NULL. In a forked child the parent's goes on. Call it once, and last. */
HR_API void hr_lease_release(hr_lease *lease);

/*
 * Counts the leases on `path`, the caller's own included, and deletes those that have lapsed.
 * Thread-safe. Errors: -EINVAL and -EROFS as above, and those of opendir(3) or of a server.
 */
HR_API int hr_lease_count(const char *path, size_t *count);

/* The same, with options as for hr_open_with. */
HR_API int hr_lease_count_with(const char *path, const hr_options *options, size_t *count);

/*
 * Aborts what killed saves with HR_UNDER_LEASE have left: the incomplete uploads beside `path`
 * whose names match `pattern`, as for fnmatch(3). It does nothing while there is a lease on `path`,
 * or if that is local. Thread-safe. Errors: those of hr_lease_count.
 */
HR_API int hr_lease_abort_uploads(const char *path, const char *pattern, const hr_options *options);

#endif
