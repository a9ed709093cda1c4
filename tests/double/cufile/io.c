/* The session, handles, buffers, reads and writes. */
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "double.h"

#define MAX_BUFFERS 64

struct handle {
    int given_fd;
    int plain_fd;
    ino_t inode;
};

pthread_mutex_t cufile_lock = PTHREAD_MUTEX_INITIALIZER;

static struct cufile_behaviour behaviour;
static pthread_cond_t behaviour_changed = PTHREAD_COND_INITIALIZER;
static struct cufile_totals totals;
static long use_count;
static int calls_in_flight;
static bool is_destroyed;
static int log_fd = -1;

static struct buffer {
    const char *base;
    size_t size;
    unsigned long long first_id;
    unsigned long long last_id;
} buffers[MAX_BUFFERS];

static void insist(bool condition, const char *rule)
{
    if (!condition) {
        fprintf(stderr, "cuFile double: %s\n", rule);
        abort();
    }
}

static int current_gpu(void)
{
    int gpu;
    insist(cuCtxGetDevice(&gpu) == CUDA_SUCCESS, "a call needs a current context");
    return gpu;
}

static void lock_open_driver(void)
{
    pthread_mutex_lock(&cufile_lock);
    insist(use_count > 0 && !is_destroyed, "a call came before the open or after the destructors");
}

static CUfileError_t unlock_with(int code)
{
    pthread_mutex_unlock(&cufile_lock);
    return status_of(code);
}

void cufile_double_behave(const struct cufile_behaviour *wanted)
{
    pthread_mutex_lock(&cufile_lock);
    behaviour = *wanted;
    pthread_cond_broadcast(&behaviour_changed);
    pthread_mutex_unlock(&cufile_lock);
}

struct cufile_totals cufile_double_totals(void)
{
    pthread_mutex_lock(&cufile_lock);
    struct cufile_totals copy = totals;
    pthread_mutex_unlock(&cufile_lock);
    return copy;
}

__attribute__((constructor)) static void behave_as_the_environment_says(void)
{
    behaviour.path = (enum cufile_path)number_from_environment("CUFILE_DOUBLE_PATH", PATH_NVFS);
    behaviour.file_refusal = number_from_environment("CUFILE_DOUBLE_REFUSAL", 0);
}

static void run_destructors(void)
{
    pthread_mutex_lock(&cufile_lock);
    insist(calls_in_flight == 0, "the destructors ran during I/O");
    insist(use_count == 0, "1.15 and 1.20 crash at exit if left open");
    is_destroyed = true;
    pthread_mutex_unlock(&cufile_lock);
}

static void log_line(const char *level, const char *text)
{
    dprintf(log_fd, " 25-12-2026 08:00:00:000 [pid=%d tid=%d] %s  cufio:1 %s\n", getpid(), gettid(),
            level, text);
}

CUfileError_t cuFileDriverOpen(void)
{
    current_gpu();
    /* NVIDIA's library calls its own public functions too. */
    insist(cuFileGetStatsLevel(&(int){0}).err == CU_FILE_SUCCESS, "its own call went elsewhere");
    pthread_mutex_lock(&cufile_lock);
    if (use_count++ == 0) {
        const char *path = getenv("CUFILE_LOGFILE_PATH");
        log_fd = open(path != NULL ? path : "cufile.log", O_WRONLY | O_CREAT | O_APPEND, 0666);
        log_line("NOTICE", "the double is open");
        list_gpus_if_counting();
        insist(atexit(run_destructors) == 0, "atexit failed");
    }
    return unlock_with(0);
}

CUfileError_t cuFileDriverClose(void)
{
    lock_open_driver();
    insist(calls_in_flight == 0, "it was closed during I/O");
    use_count--;
    return unlock_with(0);
}

long cuFileUseCount(void)
{
    pthread_mutex_lock(&cufile_lock);
    long count = use_count;
    pthread_mutex_unlock(&cufile_lock);
    return count;
}

CUfileError_t cuFileHandleRegister(CUfileHandle_t *registered, CUfileDescr_t *description)
{
    lock_open_driver();
    if (behaviour.file_refusal != 0) {
        log_line("ERROR", "udev property not found: ID_FS_USAGE vda");
        log_line("ERROR", "failed to allocate file object");
        return unlock_with(behaviour.file_refusal);
    }
    int fd = description->handle.fd;
    int flags = fcntl(fd, F_GETFL);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct stat status;
    struct handle *handle = malloc(sizeof *handle);
    insist(handle != NULL && fstat(fd, &status) == 0, "a descriptor must be open");
    *handle = (struct handle){fd, open(path, (flags & O_ACCMODE) | O_CLOEXEC), status.st_ino};
    posix_fadvise(handle->plain_fd, 0, 0, POSIX_FADV_RANDOM);
    *registered = handle;
    totals.handles++;
    totals.direct_descriptors += (flags & O_DIRECT) != 0;
    count_handle();
    return unlock_with(0);
}

void cuFileHandleDeregister(CUfileHandle_t registered)
{
    lock_open_driver();
    struct handle *handle = registered;
    insist(fcntl(handle->given_fd, F_GETFD) >= 0, "a descriptor was closed before its handle");
    close(handle->plain_fd);
    free(handle);
    totals.handles--;
    unlock_with(0);
}

static unsigned long long attribute_of(const char *address, CUpointer_attribute name)
{
    unsigned long long found = 0;
    void *value = &found;
    cuPointerGetAttributes(1, &name, &value, (CUdeviceptr)address);
    return found;
}

static struct buffer describe_buffer(const char *base, size_t size)
{
    return (struct buffer){base, size, attribute_of(base, CU_POINTER_ATTRIBUTE_BUFFER_ID),
                           attribute_of(base + size - 1, CU_POINTER_ATTRIBUTE_BUFFER_ID)};
}

static struct buffer *find_buffer(const void *base)
{
    for (int i = 0; i < MAX_BUFFERS; i++) {
        if (buffers[i].base == base) {
            return &buffers[i];
        }
    }
    return NULL;
}

CUfileError_t cuFileBufRegister(const void *base, size_t size, int flags)
{
    (void)flags;
    current_gpu();
    lock_open_driver();
    if (attribute_of(base, CU_POINTER_ATTRIBUTE_IS_MANAGED) != 0) {
        return unlock_with(CU_FILE_CUDA_MEMORY_TYPE_INVALID);
    }
    if (find_buffer(base) != NULL) {
        return unlock_with(CU_FILE_MEMORY_ALREADY_REGISTERED);
    }
    if (behaviour.buffer_refusal == 0) {
        *find_buffer(NULL) = describe_buffer(base, size);
        totals.buffers++;
    }
    return unlock_with(behaviour.buffer_refusal);
}

CUfileError_t cuFileBufDeregister(const void *base)
{
    lock_open_driver();
    struct buffer *buffer = find_buffer(base);
    insist(buffer != NULL, "a buffer was deregistered twice");
    buffer->base = NULL;
    totals.buffers--;
    return unlock_with(0);
}

static void copy(void *destination, const void *source, size_t size)
{
    static _Thread_local CUstream streams[16];
    CUstream *stream = &streams[current_gpu() % 16];
    insist((*stream != NULL || cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) &&
               cuMemcpyAsync((CUdeviceptr)destination, (CUdeviceptr)source, size, *stream) ==
                   CUDA_SUCCESS &&
               cuStreamSynchronize(*stream) == CUDA_SUCCESS,
           "a copy failed");
}

/* Like nvidia-fs's ioctl, Linux AIO is left out of the tally in /proc/PID/io. */
static ssize_t move_untallied(int fd, bool is_write, const char *bounce, size_t size, off_t offset)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static aio_context_t context;
    struct iocb request = {.aio_lio_opcode = is_write ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
                           .aio_fildes = (uint32_t)fd,
                           .aio_buf = (uintptr_t)bounce,
                           .aio_nbytes = size,
                           .aio_offset = offset};
    struct io_event event = {0};
    pthread_mutex_lock(&lock);
    insist((context != 0 || syscall(SYS_io_setup, 1, &context) == 0) &&
               syscall(SYS_io_submit, context, 1L, (struct iocb *[]){&request}) == 1 &&
               syscall(SYS_io_getevents, context, 1L, 1L, &event, NULL) == 1,
           "Linux AIO failed");
    pthread_mutex_unlock(&lock);
    return event.res;
}

/* The tally matters only to versions without counters. P2PDMA, too, goes through read and write. */
static ssize_t move_on_host(int fd, bool is_write, enum cufile_path path, char *bounce, size_t size,
                            off_t offset)
{
    int version;
    cuFileGetVersion(&version);
    if (version < 1150 && path == PATH_NVFS) {
        return move_untallied(fd, is_write, bounce, size, offset);
    }
    return is_write ? pwrite(fd, bounce, size, offset) : pread(fd, bounce, size, offset);
}

/* Like DMA, it leaves nothing in the page cache. */
static ssize_t move_bytes(int fd, bool is_write, enum cufile_path path, char *memory, size_t size,
                          off_t offset)
{
    char *bounce = malloc(size);
    insist(bounce != NULL, "out of memory");
    if (is_write) {
        copy(bounce, memory, size);
    }
    ssize_t moved = move_on_host(fd, is_write, path, bounce, size, offset);
    if (!is_write && moved > 0) {
        copy(memory, bounce, (size_t)moved);
        posix_fadvise(fd, offset, moved, POSIX_FADV_DONTNEED);
    }
    free(bounce);
    return moved;
}

/* Needs the lock. False if the range runs past the end of a registration. */
static bool admit_range(const char *base, size_t end)
{
    insist(attribute_of(base, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) == CU_MEMORYTYPE_DEVICE,
           "the counters would miss I/O on host memory");
    const struct buffer *buffer = find_buffer(base);
    if (buffer == NULL) {
        return true;
    }
    struct buffer now = describe_buffer(base, buffer->size);
    insist(now.first_id == buffer->first_id && now.last_id == buffer->last_id,
           "DMA went to the pages of a freed buffer");
    totals.registered_calls++;
    return end <= buffer->size;
}

static ssize_t transfer(const struct handle *handle, bool is_write, char *base, size_t size,
                        off_t offset, off_t displacement, bool is_batched)
{
    int gpu = current_gpu();
    lock_open_driver();
    totals.calls += !is_batched;
    totals.batch_entries += is_batched;
    struct cufile_behaviour now = behaviour;
    behaviour.failing_call -= behaviour.failing_call > 0;
    bool is_in_range = admit_range(base, (size_t)displacement + size);
    if (!is_in_range || now.failing_call == 1) {
        unlock_with(0);
        errno = is_in_range ? now.failure_errno : CU_FILE_INVALID_MAPPING_RANGE;
        return is_in_range ? now.failure : -1;
    }
    calls_in_flight++;
    while (handle->inode == behaviour.stalled_file) {
        pthread_cond_wait(&behaviour_changed, &cufile_lock);
    }
    unlock_with(0);

    usleep(now.delay_microseconds);
    size_t allowed = now.most_per_call != 0 && now.most_per_call < size ? now.most_per_call : size;
    bool is_odd = handle->inode == now.odd_file && offset >= now.odd_offset;
    enum cufile_path path = is_odd ? now.odd_path : now.path;
    if ((is_write && now.stages_writes) || (is_batched && now.stages_batches) ||
        size < now.stages_below) {
        path = PATH_POSIX;
    }
    ssize_t moved =
        move_bytes(handle->plain_fd, is_write, path, base + displacement, allowed, offset);

    bool is_aligned = ((size_t)offset | size | (uintptr_t)(base + displacement)) % 4096 == 0;
    lock_open_driver();
    totals.staged_bytes += path == PATH_POSIX && moved > 0 ? (size_t)moved : 0;
    if (is_batched) {
        count_entry(path);
    } else {
        count_call(is_odd && now.odd_on_other_gpu ? gpu ^ 1 : gpu, is_write, path, size,
                   is_aligned);
    }
    calls_in_flight--;
    unlock_with(0);
    return moved;
}

ssize_t cuFileRead(CUfileHandle_t handle, void *base, size_t size, off_t offset, off_t displacement)
{
    return transfer(handle, false, base, size, offset, displacement, false);
}

ssize_t cuFileWrite(CUfileHandle_t handle, const void *base, size_t size, off_t offset,
                    off_t displacement)
{
    return transfer(handle, true, (char *)base, size, offset, displacement, false);
}

/* Entries run as they are asked after, a few at a time and last first. */
struct batch {
    struct batch *next; /* keeps it reachable for the leak checker */
    unsigned capacity;
    unsigned left;
    CUfileIOParams_t entries[];
};

CUfileError_t cuFileBatchIOSetUp(CUfileBatchHandle_t *handle, unsigned capacity)
{
    static struct batch *batches;
    struct batch *batch = calloc(1, sizeof *batch + (capacity * sizeof batch->entries[0]));
    insist(batch != NULL && capacity <= 128, "a batch is larger than io_batchsize");
    lock_open_driver();
    batch->next = batches;
    batch->capacity = capacity;
    batches = batch;
    *handle = batch;
    return unlock_with(0);
}

CUfileError_t cuFileBatchIOSubmit(CUfileBatchHandle_t handle, unsigned count,
                                  CUfileIOParams_t *entries, unsigned flags)
{
    (void)flags;
    struct batch *batch = handle;
    insist(batch->left == 0 && count <= batch->capacity, "a batch is full");
    lock_open_driver();
    if (behaviour.batch_refusal == 0) {
        memcpy(batch->entries, entries, count * sizeof *entries);
        batch->left = count;
    }
    return unlock_with(behaviour.batch_refusal);
}

CUfileError_t cuFileBatchIOGetStatus(CUfileBatchHandle_t handle, unsigned least, unsigned *count,
                                     CUfileIOEvents_t *events, struct timespec *timeout)
{
    (void)least;
    (void)timeout;
    struct batch *batch = handle;
    unsigned done = 0;
    for (; done < *count && done < 50 && batch->left > 0; done++) {
        const CUfileIOParams_t *entry = &batch->entries[--batch->left];
        ssize_t moved = transfer(entry->fh, entry->opcode == CUFILE_WRITE,
                                 entry->u.batch.devPtr_base, entry->u.batch.size,
                                 entry->u.batch.file_offset, entry->u.batch.devPtr_offset, true);
        events[done] = (CUfileIOEvents_t){
            entry->cookie, moved < 0 ? CUFILE_FAILED : CUFILE_COMPLETE, (size_t)moved};
    }
    *count = done;
    return status_of(0);
}

CUfileError_t cuFileBatchIOCancel(CUfileBatchHandle_t handle)
{
    ((struct batch *)handle)->left = 0;
    return status_of(0);
}

void cuFileBatchIODestroy(CUfileBatchHandle_t handle)
{
    ((struct batch *)handle)->capacity = 0;
}
