#include "compute/device.h"

#include <string.h>

#include "decode/batch.h"

_Static_assert(HR_COMPUTE_STREAMS < HR_MAX_DECODER_STREAMS, "a context has too few streams");

/* A reservation has this much more for tables, and what exceeds it comes in such pieces. */
#define SPARE_SIZE (512 * HR_KIB)

/* Pinned memory is kept for good, so a queue's further tables are copied the slow way. */
#define MAX_TABLES 8

#define WAIT_SPIN HR_MILLISECOND

struct download {
    void *host;
    const void *pinned;
    size_t size;
};

bool hr_queue_is_on_gpu(const struct hr_queue *queue)
{
    return queue->device->context != NULL;
}

static int take_region(struct hr_queue *queue, uint64_t size, bool must)
{
    struct hr_region *region = hr_array_add(&queue->regions, sizeof *region);
    if (region == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_scratch_request request = {size, HR_SCRATCH_HIGH, must, queue->rows};
    int rc = hr_scratch_take(&queue->device->scratch, request, region);
    if (region->size == 0) {
        queue->regions.count--;
        return rc < 0 ? rc : HR_NO_ROOM;
    }
    queue->spare = *region;
    return 0;
}

#ifdef __SANITIZE_ADDRESS__
#define HAS_SPARE(queue) hr_queue_is_on_gpu(queue) /* so that each array of the host is checked */
#else
#define HAS_SPARE(queue) true
#endif

int hr_queue_reserve(struct hr_queue *queue, uint64_t size)
{
    int rc = 0;
    if (HAS_SPARE(queue) && size > queue->spare.size) {
        rc = queue->may_reserve || queue->must_reserve
                 ? take_region(queue, size + SPARE_SIZE, queue->must_reserve)
                 : HR_NO_ROOM;
    }
    queue->has_reserved |= rc == 0;
    return rc;
}

int hr_queue_alloc(struct hr_queue *queue, uint64_t size, uint64_t *address)
{
    size = hr_scratch_size(size);
    if (size > queue->spare.size || !HAS_SPARE(queue)) {
        int rc = take_region(queue, HAS_SPARE(queue) ? hr_max(size, SPARE_SIZE) : size, true);
        if (rc != 0) {
            return rc;
        }
    }
    *address = queue->spare.address;
    queue->spare.address += size;
    queue->spare.size -= size;
    return 0;
}

/* All of its earlier work is done, so any stream will do, and an idle one delays it least. */
static void choose_stream(struct hr_queue *queue)
{
    unsigned *users = queue->device->stream_users;
    queue->stream = queue->is_in_order ? HR_COMPUTE_STREAMS : 0;
    for (unsigned i = 1; !queue->is_in_order && i < HR_COMPUTE_STREAMS; i++) {
        queue->stream = users[i] < users[queue->stream] ? i : queue->stream;
    }
    users[queue->stream]++;
    queue->is_busy = true;
}

static enum hr_stream_role role_of(const struct hr_queue *queue)
{
    /* NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): only the first has a name. */
    return HR_STREAM_DECODERS + queue->stream;
}

int hr_queue_on_stream(struct hr_queue *queue, int (*work)(const void *argument, CUstream stream),
                       const void *argument)
{
    struct hr_context *context = queue->device->context;
    struct hr_context_scope scope;
    int rc = hr_context_enter(context, &scope);
    if (rc < 0) {
        return rc;
    }
    if (!queue->is_busy) {
        choose_stream(queue);
    }
    CUstream stream;
    rc = hr_context_stream(context, role_of(queue), &stream);
    if (rc == 0) {
        hr_context_lock_queue(context);
        rc = work(argument, stream);
        hr_context_unlock_queue(context);
    }
    hr_context_leave(&scope);
    return rc;
}

static int fail_without_kernels(const char *obstacle)
{
    return hr_fail(HR_ERROR_GPU, ENOTSUP, "it can be read only into host memory, since %s",
                   obstacle);
}

int hr_queue_load(const struct hr_queue *queue, const struct hr_module *module,
                  const struct hr_kernels **kernels)
{
    const char *obstacle;
    *kernels = hr_module_load(module, queue->device->context, &obstacle);
    return *kernels != NULL ? 0 : fail_without_kernels(obstacle);
}

struct table_copy {
    const struct hr_kernels *kernels;
    void *host;
    uint64_t device;
    size_t size;
    bool to_host;
};

static int queue_table_copy(const void *argument, CUstream stream)
{
    const struct table_copy *copy = argument;
    return hr_queue_table_copy(copy->kernels, copy->host, copy->device, copy->size, copy->to_host,
                               stream);
}

/* Pinned memory for up to `*size` bytes, which it may lessen. NULL if there is none. */
static char *take_pinned(struct hr_queue *queue, size_t *size)
{
    size_t capacity = sizeof(struct hr_batch_tables);
    struct hr_array *tables = &queue->tables;
    if (tables->count == 0 || queue->tables_used + hr_min(*size, capacity) > capacity) {
        struct hr_workspace *more =
            tables->count < MAX_TABLES ? hr_workspace_take_bare(queue->device->context) : NULL;
        if (more == NULL || !more->is_pinned || !hr_array_add_pointer(tables, more)) {
            hr_workspace_return(more);
            return NULL;
        }
        queue->tables_used = 0;
    }
    const struct hr_workspace *last = ((struct hr_workspace **)tables->items)[tables->count - 1];
    char *pinned = (char *)last->tables + queue->tables_used;
    *size = hr_min(*size, capacity);
    queue->tables_used += hr_align_up(*size, sizeof(uint64_t));
    return pinned;
}

/* Copies the first `*size` bytes, or fewer. */
static int copy_piece(struct hr_queue *queue, char *host, uint64_t device, size_t *size,
                      bool to_host)
{
    struct table_copy copy = {NULL, host, device, *size, to_host};
    char *pinned = take_pinned(queue, size);
    if (pinned != NULL) {
        const char *obstacle;
        copy = (struct table_copy){hr_copy_kernels_for(queue->device->context, &obstacle), pinned,
                                   device, hr_align_up(*size, sizeof(uint64_t)), to_host};
        if (copy.kernels == NULL) {
            return fail_without_kernels(obstacle);
        }
        if (to_host) {
            struct download *download = hr_array_add(&queue->downloads, sizeof *download);
            if (download == NULL) {
                return hr_fail_no_memory();
            }
            *download = (struct download){host, pinned, *size};
        } else {
            memcpy(pinned, host, *size);
        }
    }
    return hr_queue_on_stream(queue, queue_table_copy, &copy);
}

static int copy_table(struct hr_queue *queue, char *host, uint64_t device, size_t size,
                      bool to_host)
{
    int rc = 0;
    if (hr_queue_is_on_gpu(queue)) {
        for (size_t at = 0, piece; rc == 0 && at < size; at += piece) {
            piece = size - at;
            rc = copy_piece(queue, host + at, device + at, &piece, to_host);
        }
    } else if (size > 0) {
        memcpy(to_host ? host : (char *)device, to_host ? (char *)device : host, size);
    }
    return rc;
}

int hr_queue_upload(struct hr_queue *queue, const void *host, size_t size, uint64_t *address)
{
    int rc = hr_queue_alloc(queue, size, address);
    return rc != 0 ? rc : copy_table(queue, (char *)host, *address, size, false);
}

int hr_queue_download(struct hr_queue *queue, void *host, uint64_t address, size_t size)
{
    return copy_table(queue, host, address, size, true);
}

bool hr_queue_was_late(const struct hr_queue *queue)
{
    return queue->was_late;
}

static int queue_nothing(const void *argument, CUstream stream)
{
    (void)argument, (void)stream;
    return 0;
}

static int await_fence(struct hr_queue *queue, uint64_t deadline)
{
    struct hr_stream_work work = {role_of(queue), queue_nothing, NULL};
    int rc = queue->is_busy && queue->fence.event == NULL
                 ? hr_fence_after_work(&queue->fence, queue->device->context, work)
                 : 0;
    return rc < 0 ? rc : hr_fence_wait(&queue->fence, WAIT_SPIN, deadline);
}

static void make_idle(struct hr_queue *queue)
{
    for (size_t i = 0; i < queue->tables.count; i++) {
        hr_workspace_return(((struct hr_workspace **)queue->tables.items)[i]);
    }
    queue->tables.count = queue->downloads.count = queue->decompressions.count = 0;
    queue->device->stream_users[queue->stream] -= queue->is_busy;
    queue->is_busy = false;
}

static int finish(struct hr_queue *queue, uint64_t deadline)
{
    int rc = await_fence(queue, deadline);
    if (rc == HR_FENCE_PENDING) {
        return rc;
    }
    const struct download *downloads = queue->downloads.items;
    for (size_t i = 0; rc == 0 && i < queue->downloads.count; i++) {
        memcpy(downloads[i].host, downloads[i].pinned, downloads[i].size);
    }
    queue->was_late = false;
    const struct hr_decompression *decompressions = queue->decompressions.items;
    for (size_t i = 0; rc == 0 && i < queue->decompressions.count; i++) {
        bool was_declined = false;
        for (size_t k = 0; k < decompressions[i].count; k++) {
            was_declined |= decompressions[i].streams[k].fault == HR_FAULT_DECLINED;
        }
        if (was_declined) {
            hr_tally_note(&queue->device->call->tally, HR_REASON_DECODED_ON_HOST,
                          "the kernels do not take every stream");
            queue->was_late = true;
            rc = hr_decompress_declined(queue, decompressions[i]);
        }
    }
    make_idle(queue);
    return rc;
}

int hr_queue_poll(struct hr_queue *queue)
{
    return finish(queue, 0);
}

int hr_queue_wait(struct hr_queue *queue)
{
    return finish(queue, HR_NEVER);
}

void hr_queue_free(struct hr_queue *queue)
{
    await_fence(queue, HR_NEVER);
    make_idle(queue);
    for (size_t i = 0; i < queue->regions.count; i++) {
        hr_scratch_return(&queue->device->scratch, (struct hr_region *)queue->regions.items + i);
    }
    free(queue->regions.items);
    free(queue->tables.items);
    free(queue->downloads.items);
    free(queue->decompressions.items);
}
