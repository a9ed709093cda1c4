#include "gpu/arena.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/pages.h"
#include "base/thread.h"
#include "headrace/memory.h"

/* Each copy costs the link about 3 microseconds, which is 4% of one of this size. */
#define MAX_SLOT_SIZE (4 * HR_MIB)
#define MIN_SLOT_SIZE (64 * HR_KIB)
#define MIN_SLOT_COUNT 8

/* With this many of its copies queued a client keeps the link busy, and more slots would only
 * lengthen the queue. */
#define ENOUGH_DRAINING 6

/* A request's last copies are its latency, so it stays awake for them. */
#define FINAL_SPIN (2 * HR_MILLISECOND)
#define FETCH_SPIN (100 * HR_MICROSECOND)

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct hr_list idle;     /* most recently used first, for the CPU's cache */
    struct hr_list draining; /* oldest first */
    uint64_t total;
    uint64_t held;
} arena = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .changed = PTHREAD_COND_INITIALIZER,
           .idle = HR_LIST_INIT(arena.idle),
           .draining = HR_LIST_INIT(arena.draining)};

/* The slots' memory is not inherited. */
static void reset_arena(void)
{
    pthread_mutex_init(&arena.lock, NULL);
    pthread_cond_init(&arena.changed, NULL);
    hr_list_init(&arena.idle);
    hr_list_init(&arena.draining);
    arena.total = 0;
    arena.held = 0;
}
HR_RESET_AFTER_FORK(reset_arena)

size_t hr_arena_slot_size(uint64_t cap)
{
    return hr_clamp(hr_power_of_two_below(cap) / MIN_SLOT_COUNT, MIN_SLOT_SIZE, MAX_SLOT_SIZE);
}

uint64_t hr_staging_in_use(void)
{
    pthread_mutex_lock(&arena.lock);
    uint64_t total = arena.total;
    pthread_mutex_unlock(&arena.lock);
    return total;
}

static struct hr_slot *slot_of(struct hr_list *link)
{
    return HR_CONTAINER_OF(link, struct hr_slot, link);
}

static int node_for(const struct hr_arena_client *client)
{
    return client->context != NULL ? hr_context_node(client->context) : HR_ANY_NODE;
}

static struct hr_slot *create_slot(size_t size, int node)
{
    struct hr_slot *slot = calloc(1, sizeof *slot);
    char *memory = slot != NULL ? hr_pages_map(size, node) : NULL;
    if (memory == NULL) {
        free(slot);
        return NULL;
    }
    /* Copy-on-write would move the pages from under the disk's and the GPU's DMA. */
    madvise(memory, size, MADV_DONTFORK);
    *slot = (struct hr_slot){.memory = memory, .size = size, .node = node};
    return slot;
}

static void destroy_slot(struct hr_slot *slot)
{
    if (slot->pinned_in == NULL || hr_context_unpin(slot->pinned_in, slot->memory)) {
        hr_pages_unmap(slot->memory, slot->size);
    }
    free(slot);
}

static int pin(struct hr_slot *slot, struct hr_context *context)
{
    if (slot->pinned_in == context ||
        (slot->pin_error != CUDA_SUCCESS && hr_now() < slot->pin_retry_at) ||
        (slot->pinned_in != NULL && hr_context_is_alive(slot->pinned_in))) {
        return 0;
    }
    /* The driver would fault the pages in under its lock, holding up other threads' copies. */
    hr_pages_touch(slot->memory, slot->size);
    struct hr_context_scope scope;
    int rc = hr_context_enter(context, &scope);
    if (rc == 0) {
        slot->pin_error = hr_cuda.cuMemHostRegister(
            slot->memory, slot->size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
        slot->pinned_in = slot->pin_error == CUDA_SUCCESS ? context : NULL;
        slot->pin_retry_at = hr_now() + HR_SECOND;
        hr_context_leave(&scope);
    }
    return rc;
}

/* The functions from here to hr_arena_acquire are called with the lock; some drop it meanwhile. */

static void make_idle(struct hr_slot *slot)
{
    hr_list_prepend(&arena.idle, &slot->link);
    pthread_cond_broadcast(&arena.changed);
}

/*
 * Takes a draining slot off its list and waits for its copy, on behalf of whoever queued it.
 * Returns false, with the slot back at the front, if the copy outlasts `deadline`.
 */
static bool settle(struct hr_slot *slot, uint64_t spin, uint64_t deadline)
{
    struct hr_arena_client *drainer = slot->drainer;
    hr_list_remove(&slot->link);
    pthread_mutex_unlock(&arena.lock);
    int rc = hr_fence_wait(&slot->fence, spin, deadline);
    pthread_mutex_lock(&arena.lock);
    if (rc == HR_FENCE_PENDING) {
        hr_list_prepend(&arena.draining, &slot->link);
        pthread_cond_broadcast(&arena.changed);
        return false;
    }
    if (rc < 0 && drainer->copy_error.code == 0) {
        hr_error_save(&drainer->copy_error);
    }
    drainer->copies--;
    make_idle(slot);
    return true;
}

/* The fewer slots go round, the more of them the CPU's cache holds, and the faster reads are. */
static void settle_finished(void)
{
    while (!hr_list_is_empty(&arena.draining) && settle(slot_of(arena.draining.next), 0, 0)) {
    }
}

/* A file may hold three quarters of what the others leave, so a stalled one cannot take it all. */
static bool is_within_share(const struct hr_arena_client *client)
{
    uint64_t own = client->share->held;
    uint64_t left = client->cap - hr_min(client->cap, arena.held - own);
    return own == 0 || own + client->slot_size <= left - (left / 4);
}

/* A GPU's transfers take pinned slots first, so that host transfers cause no extra pinning. */
static struct hr_slot *find_idle(const struct hr_arena_client *client, int node)
{
    struct hr_slot *found = NULL;
    HR_LIST_FOR_EACH (link, &arena.idle) {
        struct hr_slot *slot = slot_of(link);
        if (slot->size != client->slot_size || (node != HR_ANY_NODE && slot->node != node)) {
            continue;
        }
        if (client->context == NULL || slot->pinned_in != NULL) {
            return slot;
        }
        found = found != NULL ? found : slot;
    }
    return found;
}

static struct hr_slot *find_draining(const struct hr_arena_client *client)
{
    HR_LIST_FOR_EACH (link, &arena.draining) {
        if (slot_of(link)->drainer == client) {
            return slot_of(link);
        }
    }
    return NULL;
}

static void evict_one(void)
{
    struct hr_slot *slot = slot_of(arena.idle.previous);
    size_t size = slot->size;
    hr_list_remove(&slot->link);
    pthread_mutex_unlock(&arena.lock);
    destroy_slot(slot);
    pthread_mutex_lock(&arena.lock);
    arena.total -= size;
    pthread_cond_broadcast(&arena.changed);
}

static int grow(const struct hr_arena_client *client, struct hr_slot **slot)
{
    *slot = create_slot(client->slot_size, node_for(client));
    if (*slot == NULL) {
        return hr_fail(HR_ERROR_SYSTEM, ENOMEM, "there is no memory for staging");
    }
    arena.total += client->slot_size;
    return 0;
}

enum {
    LOOK_AGAIN = 1,
    MUST_WAIT
};

/* One attempt, from the cheapest way to the dearest. */
static int find_slot(const struct hr_arena_client *client, struct hr_slot **slot)
{
    bool has_idle = !hr_list_is_empty(&arena.idle);
    bool can_grow = arena.total + client->slot_size <= client->cap;
    if (has_idle && arena.total > client->cap) {
        evict_one();
        return LOOK_AGAIN;
    }
    if (!is_within_share(client)) {
        return MUST_WAIT;
    }
    /* At the cap, a slot on a distant node will do: unpinning it would wait for every kernel. */
    *slot = find_idle(client, node_for(client));
    if (*slot == NULL && !can_grow) {
        *slot = find_idle(client, HR_ANY_NODE);
    }
    if (*slot != NULL) {
        hr_list_remove(&(*slot)->link);
        return 0;
    }
    if (can_grow && client->copies < ENOUGH_DRAINING) {
        return grow(client, slot);
    }
    /* Only the cap is a reason to wait for another client's copy, whose GPU may be slow. */
    struct hr_slot *draining = find_draining(client);
    if (draining == NULL && !can_grow && !hr_list_is_empty(&arena.draining)) {
        draining = slot_of(arena.draining.next);
    }
    if (draining != NULL) {
        settle(draining, 0, HR_NEVER);
        return LOOK_AGAIN;
    }
    if (has_idle && !can_grow) {
        /* Slots of another size, from before the cap was changed. */
        evict_one();
        return LOOK_AGAIN;
    }
    return MUST_WAIT;
}

int hr_arena_acquire(struct hr_arena_client *client, uint64_t deadline, struct hr_slot **slot)
{
    int rc;
    *slot = NULL;
    pthread_mutex_lock(&arena.lock);
    settle_finished();
    do {
        rc = find_slot(client, slot);
    } while (rc == LOOK_AGAIN ||
             (rc == MUST_WAIT && hr_cond_wait_until(&arena.changed, &arena.lock, deadline)));
    if (*slot != NULL) {
        arena.held += (*slot)->size;
        client->share->held += (*slot)->size;
    }
    pthread_mutex_unlock(&arena.lock);

    if (*slot != NULL && client->context != NULL) {
        rc = pin(*slot, client->context);
        if (rc < 0) {
            hr_arena_release(client, *slot);
            *slot = NULL;
        }
    }
    return rc < 0 ? rc : 0;
}

static void hand_back(struct hr_arena_client *client, struct hr_slot *slot, bool is_draining)
{
    pthread_mutex_lock(&arena.lock);
    arena.held -= slot->size;
    client->share->held -= slot->size;
    if (is_draining) {
        slot->drainer = client;
        client->copies++;
        hr_list_append(&arena.draining, &slot->link);
        pthread_cond_broadcast(&arena.changed);
    } else {
        make_idle(slot);
    }
    pthread_mutex_unlock(&arena.lock);
}

void hr_arena_release(struct hr_arena_client *client, struct hr_slot *slot)
{
    hand_back(client, slot, false);
}

int hr_arena_send(struct hr_arena_client *client, struct hr_slot *slot, struct hr_stream_work work)
{
    int rc = hr_fence_after_work(&slot->fence, client->context, work);
    hand_back(client, slot, rc == 0);
    return rc;
}

int hr_arena_fetch(struct hr_arena_client *client, struct hr_slot *slot, struct hr_stream_work work)
{
    int rc = hr_fence_after_work(&slot->fence, client->context, work);
    return rc < 0 ? rc : hr_fence_wait(&slot->fence, FETCH_SPIN, HR_NEVER);
}

int hr_arena_drain(struct hr_arena_client *client)
{
    pthread_mutex_lock(&arena.lock);
    while (client->copies > 0) {
        struct hr_slot *slot = find_draining(client);
        if (slot != NULL) {
            settle(slot, client->spares_cpu ? 0 : FINAL_SPIN, HR_NEVER);
        } else {
            /* Other threads are settling the rest. */
            pthread_cond_wait(&arena.changed, &arena.lock);
        }
    }
    pthread_mutex_unlock(&arena.lock);
    return client->copy_error.code < 0 ? hr_error_restore(&client->copy_error) : 0;
}
