#include "transfer/snapshot.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "base/resources.h"
#include "base/thread.h"
#include "gpu/pin_budget.h"
#include "headrace/tensors.h"
#include "transfer/pin.h"

#define HOST_PIECE (4 * HR_MIB)

/* Other transfers queue their copies between two such batches. */
#define COPIES_PER_BATCH 128
#define COPY_SPIN HR_MILLISECOND

static struct {
    pthread_mutex_t lock;
    pthread_cond_t yielded;
    bool is_claimed;

    /* Its holder's. */
    char *memory;
    _Atomic uint64_t size;
    struct hr_context *pinned_in;
} snapshot = {.lock = PTHREAD_MUTEX_INITIALIZER, .yielded = PTHREAD_COND_INITIALIZER};

/* The memory is not inherited. */
static void reset_snapshot(void)
{
    pthread_mutex_init(&snapshot.lock, NULL);
    pthread_cond_init(&snapshot.yielded, NULL);
    snapshot.is_claimed = false;
    snapshot.memory = NULL;
    snapshot.size = 0;
    snapshot.pinned_in = NULL;
}
HR_RESET_AFTER_FORK(reset_snapshot)

static bool await_until(uint64_t deadline, bool claims)
{
    pthread_mutex_lock(&snapshot.lock);
    while (snapshot.is_claimed && hr_cond_wait_until(&snapshot.yielded, &snapshot.lock, deadline)) {
    }
    bool is_free = !snapshot.is_claimed;
    snapshot.is_claimed |= claims;
    pthread_mutex_unlock(&snapshot.lock);
    return is_free;
}

int hr_snapshot_await(struct hr_series *series, bool claims)
{
    int rc = 0;
    while (rc == 0 && !await_until(series->next_progress, claims)) {
        rc = hr_series_check(series);
    }
    return rc;
}

void hr_snapshot_yield(void)
{
    pthread_mutex_lock(&snapshot.lock);
    snapshot.is_claimed = false;
    pthread_cond_broadcast(&snapshot.yielded);
    pthread_mutex_unlock(&snapshot.lock);
}

static void free_memory(void)
{
    bool is_pinned = snapshot.pinned_in != NULL;
    if (snapshot.memory != NULL &&
        (!is_pinned || hr_context_unpin(snapshot.pinned_in, snapshot.memory))) {
        hr_pages_unmap(snapshot.memory, snapshot.size);
    }
    hr_pin_budget_return(is_pinned ? snapshot.size : 0);
    snapshot.memory = NULL;
    snapshot.size = 0;
    snapshot.pinned_in = NULL;
}

void hr_release_snapshot(void)
{
    while (!await_until(hr_now() + HR_SECOND, true)) {
    }
    free_memory();
    hr_snapshot_yield();
}

uint64_t hr_snapshot_in_use(void)
{
    return snapshot.size;
}

static void run_in_parallel(const struct hr_series *series, struct hr_loop loop)
{
    struct hr_job_group group;
    hr_job_group_init(&group);
    hr_parallel_for(&loop, &group, hr_settings_threads(&series->settings));
}

static bool touch(void *memory, size_t first, size_t end)
{
    hr_pages_touch((char *)memory + first, end - first);
    return true;
}

static int allocate(const struct hr_series *series, uint64_t size, const struct hr_context *context)
{
    /* Touching more than there is would get the process killed. */
    uint64_t room = hr_available_memory() + snapshot.size;
    if (size > room) {
        return hr_fail(HR_ERROR_SYSTEM, ENOMEM,
                       "a snapshot needs %" PRIu64 " bytes of host memory, and %" PRIu64
                       " are available; a blocking save needs none",
                       size, room);
    }
    free_memory();
    snapshot.memory = hr_pages_map(size, context != NULL ? hr_context_node(context) : HR_ANY_NODE);
    if (snapshot.memory == NULL) {
        return hr_fail_no_memory();
    }
    snapshot.size = size;
    /* Copy-on-write would move the pages from under the disk's and the GPU's DMA. */
    madvise(snapshot.memory, size, MADV_DONTFORK);
    run_in_parallel(series, (struct hr_loop){touch, snapshot.memory, size, HOST_PIECE});
    return 0;
}

static int pin(const struct hr_series *series, struct hr_context *context)
{
    if (snapshot.pinned_in != NULL) {
        if (hr_context_is_alive(snapshot.pinned_in)) {
            return 0;
        }
        hr_pin_budget_return(snapshot.size);
        snapshot.pinned_in = NULL;
    }
    int rc = hr_pin_budget_take(snapshot.size, hr_pin_limit(&series->settings));
    if (rc < 0) {
        return rc;
    }
    rc = hr_context_pin(context, snapshot.memory, snapshot.size, 0);
    snapshot.pinned_in = rc == 0 ? context : NULL;
    hr_pin_budget_return(rc == 0 ? 0 : snapshot.size);
    return rc;
}

struct items {
    const struct hr_snapshot_item *first;
    const struct hr_snapshot_item *end;
};

static int queue_copies(const void *argument, CUstream stream)
{
    const struct items *batch = argument;
    int rc = 0;
    for (const struct hr_snapshot_item *item = batch->first; rc == 0 && item < batch->end; item++) {
        rc = item->context == NULL ? 0
                                   : HR_CUDA(cuMemcpyDtoHAsync, snapshot.memory + item->position,
                                             hr_device_pointer(item->data), item->nbytes, stream);
    }
    return rc;
}

/* It starts at an item on a GPU, and has none on another. */
static struct items next_batch(const struct hr_snapshot_item *first,
                               const struct hr_snapshot_item *end)
{
    while (first < end && first->context == NULL) {
        first++;
    }
    struct items batch = {first, first};
    while (batch.end < end && batch.end - first < COPIES_PER_BATCH &&
           (batch.end->context == NULL || batch.end->context == first->context)) {
        batch.end++;
    }
    return batch;
}

/* One batch is queued while the one before it runs. */
static int copy_from_gpus(struct items all)
{
    struct hr_fence fences[2] = {{0}};
    int rc = 0;
    size_t turn = 0;
    for (struct items batch = next_batch(all.first, all.end); rc == 0 && batch.first < all.end;
         batch = next_batch(batch.end, all.end)) {
        struct hr_fence *fence = &fences[turn++ % 2];
        rc = hr_fence_wait(fence, COPY_SPIN, HR_NEVER);
        if (rc == 0) {
            rc = hr_fence_after_work(
                fence, batch.first->context,
                (struct hr_stream_work){HR_STREAM_KERNELS, queue_copies, &batch});
        }
    }
    for (size_t i = 0; i < HR_COUNT_OF(fences); i++) {
        int waited = hr_fence_wait(&fences[i], COPY_SPIN, HR_NEVER);
        rc = waited < 0 ? waited : rc;
    }
    return rc;
}

/* Fills one stretch of the snapshot. The items are in the order of their positions. */
static bool copy_from_host(void *argument, size_t start, size_t end)
{
    struct items items = *(const struct items *)argument;
    for (size_t span = (size_t)(items.end - items.first); span > 1; span -= span / 2) {
        items.first += items.first[span / 2].position <= start ? span / 2 : 0;
    }
    for (const struct hr_snapshot_item *item = items.first;
         item < items.end && item->position < end; item++) {
        struct hr_range part =
            hr_range_clip((struct hr_range){item->position, item->nbytes, 0}, start, end);
        if (item->context == NULL && part.length > 0) {
            memcpy(snapshot.memory + part.offset, item->data + part.position, part.length);
        }
    }
    return true;
}

int hr_snapshot_take(struct hr_series *series, const struct hr_snapshot_item *items, size_t count,
                     uint64_t size, const char **memory)
{
    struct items all = {items, items + count};
    struct hr_context *context = NULL;
    bool has_host_items = false;
    for (size_t i = 0; i < count; i++) {
        context = context != NULL ? context : items[i].context;
        has_host_items |= items[i].context == NULL;
    }
    size = hr_align_up(hr_max(size, 1), hr_page_size());
    int rc = size > snapshot.size ? allocate(series, size, context) : 0;
    if (rc < 0) {
        return rc;
    }
    if (context != NULL && pin(series, context) < 0) {
        char sentence[HR_REASON_MAX];
        snprintf(sentence, sizeof sentence,
                 "The snapshot could not be pinned, so taking it was slower: %.300s.",
                 hr_last_error()->cause);
        hr_series_explain(series, sentence);
    }
    if (has_host_items) {
        run_in_parallel(series, (struct hr_loop){copy_from_host, &all, size, HOST_PIECE});
    }
    *memory = snapshot.memory;
    return copy_from_gpus(all);
}
