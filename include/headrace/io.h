/*
 * Moves bytes between files and any memory: device, managed, pinned or pageable.
 *
 * Ordering. A transfer on memory that CUDA knows starts after the work already queued on one
 * stream: the one in its options, or else the legacy default stream. It waits for other streams
 * only to unpin memory (pin.h, tensors.h, prefer=low_cpu), or to load the kernel for a context's
 * first ranges. Once it completes, its data is visible to all streams.
 *
 * Completion. A refused submit never completes. An accepted one completes exactly once, and after
 * that nothing touches its memory, also when it failed or was cancelled. The bytes that a failed
 * transfer was to fill are undefined; all others are untouched.
 *
 * Exit and fork. No shutdown call is needed; exit() cancels what is pending. A forked child can use
 * inherited files with host memory. There, requests left pending by the parent give -ECHILD.
 */
#ifndef HEADRACE_IO_H
#define HEADRACE_IO_H

#include "common.h"
#include "gds.h"
#include "log.h"
#include "memory.h"
#include "report.h"
#include "settings.h"

typedef struct hr_file hr_file;
typedef struct hr_request hr_request;
typedef struct hr_remote hr_remote; /* see remote.h */

/*
 * Opens a regular file, a block device or a URL. `mode` is r, r+, w, w+, x or x+, as for fopen; a b
 * is ignored. A URL takes r, and an s3 URL also w, after which each write at offset 0 replaces the
 * whole object. The caller ends it with hr_close. Thread-safe.
 * Errors: -EINVAL for a bad mode or kind of file, -EISDIR, and those of open(2) and of remote.h.
 */
HR_API int hr_open(const char *path, const char *mode, hr_file **file);

/*
 * The same for an open descriptor, which stays the caller's and may be closed at once. Nothing is
 * created or truncated. As with any duplicate, closing ours drops the process's fcntl locks on the
 * file. On FUSE, one with O_APPEND can write only at the end.
 * Errors: as above, and -EBADF if the descriptor does not allow the mode.
 */
HR_API int hr_open_fd(int fd, const char *mode, hr_file **file);

/*
 * Another reference to the same file, which needs an hr_close of its own. Thread-safe; cannot fail.
 */
HR_API hr_file *hr_file_retain(hr_file *file);

/*
 * Gives up a reference, or ignores NULL. Pending requests hold their own and go on. Thread-safe.
 * Errors: those of close(2) if this was the last reference, which is gone in any case.
 */
HR_API int hr_close(hr_file *file);

/* Its size now, or a remote one's when it was opened. Thread-safe. Errors: those of fstat(2). */
HR_API int hr_file_size(hr_file *file, uint64_t *size);

/* Makes the writes that have completed durable. Thread-safe. Errors: those of fsync(2). */
HR_API int hr_sync(hr_file *file);

/*
 * For a submit: work queued on the stream afterwards runs after the transfer, also if that fails.
 * The submit blocks only above a backlog, or where its report says that it did. A read ends where
 * the file will after that stream's own such writes; if it has grown past there by then, the read
 * gives -ESTALE. It completes only once the stream has reached it, also if it is cancelled.
 */
#define HR_STREAM_ORDERED 0x1U

/*
 * For a read or write of a local file: exit() gives it up to 2 seconds and does not cancel it, so
 * that the program's own exit handlers can still wait for it.
 */
#define HR_NO_CANCEL_AT_EXIT 0x2U

/* The caller owns it, starts it with HR_OPTIONS_INIT, and may reuse it once the call returns. */
typedef struct hr_options {
    size_t size;                 /* sizeof(hr_options) */
    void *stream;                /* a CUstream or cudaStream_t; one that is capturing is refused */
    uint64_t flags;              /* any of the two above */
    const hr_override *override; /* NULL for the process's settings */
    /*
     * Called about every 50 ms on the calling thread while a call blocks, with the bytes moved so
     * far. Returning false cancels the transfer. It may call the library, but must return.
     */
    bool (*on_progress)(void *user_data, uint64_t nbytes);
    /*
     * Called once, on any thread, just after a submitted request has completed, so perhaps after a
     * wait on it has returned. `status` is 0 or the error. It must not block.
     */
    void (*on_complete)(void *user_data, int status);
    void *user_data;
    const hr_remote *remote; /* for the calls that open or save a URL; NULL for the environment's */
    /*
     * Called once, on any thread, when the outcome of a submitted read or write is known: before it
     * completes, and with HR_STREAM_ORDERED between the stream's earlier and later work. It must
     * not block, nor call CUDA or any of the library but hr_last_error. A later cancellation, or an
     * error from closing the file, shows only in the request. Tensors and uploads refuse it.
     */
    void (*on_outcome)(void *user_data, int status, uint64_t nbytes);
} hr_options;

/* clang-format off */
#define HR_OPTIONS_INIT {sizeof(hr_options), NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL}
/* clang-format on */

/* As hr_open. For a URL the options' remote, override and on_progress count. They may be NULL. */
HR_API int hr_open_with(const char *path, const char *mode, const hr_options *options,
                        hr_file **file);

/*
 * Reads `size` bytes at `offset`, or as many as the file has, and waits. Any offset, size and
 * alignment will do. `options` and `report` may be NULL. Thread-safe, on one file too.
 * Errors: -EINVAL for a bad argument or setting, or GPU memory shorter than `size`; -EBADF if the
 * mode forbids it; -ENODATA if the file shrinks meanwhile; -ECANCELED; those of pread(2); and the
 * kinds HR_ERROR_GPU and HR_ERROR_ROUTE.
 */
HR_API int hr_read(hr_file *file, void *buffer, size_t size, uint64_t offset,
                   const hr_options *options, hr_report *report);

/* Writes all `size` bytes or fails. Otherwise like hr_read, with the errors of pwrite(2). */
HR_API int hr_write(hr_file *file, const void *buffer, size_t size, uint64_t offset,
                    const hr_options *options, hr_report *report);

/*
 * Start a transfer and return. `buffer` must stay valid until it completes. The caller frees
 * `*request` with hr_request_free, or passes NULL for `request`. Thread-safe.
 * Errors: those of hr_read that can be seen in advance, and -EAGAIN if no thread can be started.
 * The others reach the request.
 */
HR_API int hr_submit_read(hr_file *file, void *buffer, size_t size, uint64_t offset,
                          const hr_options *options, hr_request **request);
HR_API int hr_submit_write(hr_file *file, const void *buffer, size_t size, uint64_t offset,
                           const hr_options *options, hr_request **request);

/* What some calls return besides 0 and an error: a wait's time is up, or an iteration is over. */
#define HR_PENDING 1
#define HR_END 2

/* A timeout, and the size or end of a range to pin, stream or parse. */
#define HR_FOREVER (-1.0)
#define HR_TO_THE_END UINT64_MAX

/*
 * Waits up to `timeout` seconds: 0 polls, and a negative one has no limit. Returns HR_PENDING if
 * the request is still running, else its error, or 0 with `report` (which may be NULL) filled.
 * Thread-safe, and may be repeated.
 */
HR_API int hr_request_wait(hr_request *request, double timeout, hr_report *report);

/* Whether it has completed, well or not. Thread-safe; cannot fail. */
HR_API bool hr_request_done(const hr_request *request);

/* The bytes moved so far. Thread-safe; cannot fail. */
HR_API uint64_t hr_request_progress(const hr_request *request);

/*
 * Stops it at the next chunk. True means that it ends with -ECANCELED, and false that its outcome
 * was already settled. Its memory stays in use until it completes. Thread-safe.
 */
HR_API bool hr_request_cancel(hr_request *request);

/* Gives up the handle, or ignores NULL. A pending transfer goes on. Call it once, and last. */
HR_API void hr_request_free(hr_request *request);

#endif
