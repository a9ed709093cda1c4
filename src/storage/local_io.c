#include "storage/local_io.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/error.h"
#include "storage/ring.h"

/* FUSE sends a longer O_DIRECT write as several requests at once, which may overtake each other. */
#define MAX_INHERITED_DIRECT_WRITE (64 * HR_KIB)

/* One system call, from `done` bytes in up to `end`. Returns a count or a negative errno. */
static ssize_t move_once(int fd, enum hr_direction direction, const struct hr_operation *operation,
                         size_t done, size_t end)
{
    char *memory = operation->memory + done;
    off_t offset = (off_t)(operation->offset + done);
    ssize_t moved;
    do {
        moved = direction == HR_READ ? pread(fd, memory, end - done, offset)
                                     : pwrite(fd, memory, end - done, offset);
    } while (moved < 0 && errno == EINTR);
    return moved < 0 ? -errno : moved;
}

int hr_local_fail_to_move(enum hr_direction direction, uint64_t offset)
{
    if (direction == HR_WRITE) {
        return hr_fail_errno(ENOSPC);
    }
    return hr_fail(HR_ERROR_SYSTEM, ENODATA,
                   "the file was shortened during the read, and has no byte %" PRIu64, offset);
}

/* With O_APPEND a write would ignore any other offset. */
static int check_append(const struct hr_local *file, uint64_t offset)
{
    uint64_t size;
    int rc = hr_local_size(file, &size);
    return rc == 0 && offset != size
               ? hr_fail_argument("on FUSE, a descriptor with O_APPEND can write only at the end")
               : rc;
}

static int run_buffered(struct hr_local *file, enum hr_direction direction,
                        const struct hr_operation *operation)
{
    int flags = direction == HR_WRITE ? file->inherited_flags : 0;
    size_t step = (flags & O_DIRECT) != 0 ? MAX_INHERITED_DIRECT_WRITE : operation->needed;
    if ((flags & O_APPEND) != 0 && check_append(file, operation->offset) < 0) {
        return hr_last_error()->code;
    }
    for (size_t done = 0; done < operation->needed;) {
        ssize_t moved =
            move_once(file->fd, direction, operation, done, hr_min(done + step, operation->needed));
        if ((moved == -EINVAL || moved == -ESPIPE) && direction == HR_WRITE &&
            file->may_be_upload) {
            return hr_fail(HR_ERROR_SYSTEM, (int)-moved,
                           "the mount refused a write at byte %" PRIu64 "; mounts of object stores "
                           "take writes only in order, from the start of a new file",
                           operation->offset + done);
        }
        if (moved < 0) {
            return hr_fail_errno((int)-moved);
        }
        if (moved == 0) {
            return hr_local_fail_to_move(direction, operation->offset + done);
        }
        done += (size_t)moved;
    }
    return 0;
}

/* Clears `direct` if the operation has to be repeated through the page cache. */
static int run_direct(struct hr_local *file, enum hr_direction direction,
                      struct hr_operation *operation)
{
    for (size_t done = 0; done < operation->needed;) {
        ssize_t moved = move_once(file->direct_fd, direction, operation, done, operation->length);
        if (moved == -EINVAL || moved == -EOPNOTSUPP) {
            /* Some file systems accept the flag and only refuse the I/O. */
            atomic_store(&file->direct_refusal, (int)-moved);
        } else if (moved < 0 && moved != -EFAULT) {
            /* EFAULT may only mean that a disk cannot reach this memory, as with a device's. */
            return hr_fail_errno((int)-moved);
        }
        done += moved > 0 ? (size_t)moved : 0;
        if (moved <= 0 || (done < operation->needed && done % file->direct_alignment != 0)) {
            operation->direct = false;
            break;
        }
    }
    return 0;
}

void hr_local_begin_exclusion(struct hr_local *file, enum hr_direction direction, bool direct)
{
    if (direction == HR_WRITE) {
        pthread_mutex_lock(&file->write_turnstile);
        (direct ? pthread_rwlock_rdlock : pthread_rwlock_wrlock)(&file->write_lock);
        pthread_mutex_unlock(&file->write_turnstile);
    }
}

void hr_local_end_exclusion(struct hr_local *file, enum hr_direction direction)
{
    if (direction == HR_WRITE) {
        pthread_rwlock_unlock(&file->write_lock);
    }
}

static int run_all_direct(struct hr_local *file, enum hr_direction direction, bool use_ring,
                          struct hr_operation *operations, size_t count)
{
    hr_local_begin_exclusion(file, direction, true);
    if (use_ring) {
        hr_ring_run(file->direct_fd, direction, operations, count);
    }
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = operations[i].by_ring ? 0 : run_direct(file, direction, &operations[i]);
    }
    hr_local_end_exclusion(file, direction);
    return rc;
}

int hr_local_run(struct hr_local *file, enum hr_direction direction, bool use_ring,
                 struct hr_operation *operations, size_t count)
{
    int rc =
        operations[0].direct ? run_all_direct(file, direction, use_ring, operations, count) : 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        if (operations[i].direct) {
            continue;
        }
        hr_local_begin_exclusion(file, direction, false);
        rc = run_buffered(file, direction, &operations[i]);
        hr_local_end_exclusion(file, direction);
    }
    return rc;
}
