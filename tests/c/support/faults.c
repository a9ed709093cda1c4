#include "support/faults.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static struct {
    atomic_int skip;
    atomic_int count;
    atomic_int errnum;
    atomic_int hits;
} orders[CALL_COUNT];

static atomic_size_t io_limit;
static atomic_int ring_result;
static _Atomic ino_t stalled_inode;
static atomic_int stalled_calls;
static atomic_bool new_threads_go_first;

void fault_fail(enum call call, int skip, int count, int errnum)
{
    orders[call].skip = skip;
    orders[call].hits = 0;
    orders[call].errnum = errnum;
    orders[call].count = count;
}

int fault_hits(enum call call)
{
    return orders[call].hits;
}

void fault_shorten_io(size_t limit)
{
    io_limit = limit;
}

void fault_ring_result(int result)
{
    ring_result = result;
}

void fault_let_new_threads_go_first(void)
{
    new_threads_go_first = true;
}

static ino_t inode_of(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

void fault_stall_file(int fd)
{
    stalled_inode = inode_of(fd);
}

void fault_resume_file(void)
{
    stalled_inode = 0;
}

void fault_await_stalled(int count)
{
    while (stalled_calls < count) {
        usleep(200);
    }
}

int fault_stalled_calls(void)
{
    return stalled_calls;
}

static char journal[256];
static atomic_size_t journal_length;

static atomic_int steps_to_live;

void fault_die_before_step(int step)
{
    steps_to_live = step;
}

static void note(char letter)
{
    if (steps_to_live > 0 && --steps_to_live == 0) {
        _exit(0);
    }
    size_t place = journal_length++;
    if (place < sizeof journal - 1) {
        journal[place] = letter;
    }
}

const char *fault_journal(void)
{
    static char seen[sizeof journal];
    memcpy(seen, journal, sizeof seen);
    memset(journal, 0, sizeof journal);
    journal_length = 0;
    return seen;
}

void faults_clear(void)
{
    for (int call = 0; call < CALL_COUNT; call++) {
        orders[call].count = 0;
    }
    io_limit = 0;
    ring_result = 0;
    new_threads_go_first = false;
    fault_resume_file();
}

/* Sets errno if it should. */
static bool should_fail(enum call call)
{
    int count = orders[call].count;
    if (count == 0 || orders[call].skip-- > 0) {
        return false;
    }
    if (orders[call].hits++ >= count && count != ALWAYS) {
        orders[call].hits--;
        return false;
    }
    errno = orders[call].errnum;
    return true;
}

static bool admit_io(int fd, size_t *size)
{
    if (stalled_inode != 0 && stalled_inode == inode_of(fd)) {
        stalled_calls++;
        while (stalled_inode != 0) {
            usleep(2000);
        }
        stalled_calls--;
    }
    size_t limit = io_limit;
    *size = limit != 0 && limit < *size ? limit : *size;
    return !should_fail((fcntl(fd, F_GETFL) & O_DIRECT) != 0 ? CALL_DIRECT_IO : CALL_BUFFERED_IO);
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name;
WRAPPED(pread)
WRAPPED(pwrite)
WRAPPED(open)
WRAPPED(openat)
WRAPPED(linkat)
WRAPPED(renameat)
WRAPPED(unlinkat)
WRAPPED(fallocate)
WRAPPED(fsync)
WRAPPED(dlsym)
WRAPPED(process_vm_writev)
WRAPPED(pthread_create)

ssize_t __wrap_pread(int fd, void *memory, size_t size, off_t offset)
{
    return admit_io(fd, &size) ? __real_pread(fd, memory, size, offset) : -1;
}

ssize_t __wrap_pwrite(int fd, const void *memory, size_t size, off_t offset)
{
    return admit_io(fd, &size) ? __real_pwrite(fd, memory, size, offset) : -1;
}

int __wrap_open(const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = (flags & O_CREAT) != 0 ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return (flags & O_DIRECT) != 0 && should_fail(CALL_DIRECT_OPEN)
               ? -1
               : __real_open(path, flags, mode);
}

int __wrap_openat(int folder, const char *path, int flags, ...)
{
    bool is_unnamed = (flags & O_TMPFILE) == O_TMPFILE;
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = is_unnamed || (flags & O_CREAT) != 0 ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return is_unnamed && should_fail(CALL_TMPFILE_OPEN) ? -1
                                                        : __real_openat(folder, path, flags, mode);
}

int __wrap_linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
    note('l');
    return should_fail(CALL_LINK) ? -1 : __real_linkat(from_folder, from, to_folder, to, flags);
}

int __wrap_renameat(int from_folder, const char *from, int to_folder, const char *to)
{
    note('r');
    return should_fail(CALL_RENAME) ? -1 : __real_renameat(from_folder, from, to_folder, to);
}

int __wrap_unlinkat(int folder, const char *path, int flags)
{
    note('u');
    return __real_unlinkat(folder, path, flags);
}

int __wrap_fallocate(int fd, int mode, off_t offset, off_t length)
{
    return should_fail(CALL_FALLOCATE) ? -1 : __real_fallocate(fd, mode, offset, length);
}

ssize_t __wrap_process_vm_writev(pid_t pid, const struct iovec *from, unsigned long from_count,
                                 const struct iovec *to, unsigned long to_count,
                                 unsigned long flags)
{
    return should_fail(CALL_MAPPED_COPY)
               ? -1
               : __real_process_vm_writev(pid, from, from_count, to, to_count, flags);
}

int __wrap_fsync(int fd)
{
    struct stat status;
    note(fstat(fd, &status) == 0 && S_ISDIR(status.st_mode) ? 'S' : 's');
    return should_fail(CALL_FSYNC) ? -1 : __real_fsync(fd);
}

static int init_ring(unsigned entries, struct io_uring *ring, unsigned flags)
{
    return should_fail(CALL_RING_SETUP) ? -errno : io_uring_queue_init(entries, ring, flags);
}

static int submit_to_ring(struct io_uring *ring)
{
    if (should_fail(CALL_RING_SUBMIT)) {
        return -errno;
    }
    int submitted = io_uring_submit(ring);
    int result = ring_result;
    struct io_uring_cqe *completion;
    if (result != 0 && submitted > 0 && io_uring_wait_cqe_nr(ring, &completion, submitted) == 0) {
        unsigned head;
        io_uring_for_each_cqe(ring, head, completion)
        {
            completion->res = result;
        }
    }
    return submitted;
}

/* The library looks liburing's functions up by name. */
void *__wrap_dlsym(void *library, const char *name)
{
    if (strcmp(name, "io_uring_queue_init") == 0) {
        return (void *)init_ring;
    }
    return strcmp(name, "io_uring_submit") == 0 ? (void *)submit_to_ring
                                                : __real_dlsym(library, name);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
                          void *argument)
{
    int errnum = should_fail(CALL_THREAD_CREATE)
                     ? errno
                     : __real_pthread_create(thread, attributes, run, argument);
    if (new_threads_go_first) {
        usleep(20000);
    }
    return errnum;
}
/* NOLINTEND(bugprone-reserved-identifier) */
