#include "staging/arena.h"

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

/*
 * With this many of its copies queued a client keeps the link busy, and more slots would only
 * lengthen the queue.
 */
#define ENOUGH_DRAINING 6

/* A call's last copies are its latency, so it stays awake for them. */
#define FINAL_SPIN (2 * HR_MILLISECOND)
#define FETCH_SPIN (100 * HR_MICROSECOND)

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct hr_list idle;     /* most recently used first, for the CPU's cache */
    struct hr_list draining; /* oldest first */
    uint64_t total;
    uint64_t held;
    uint64_t stalled; /* of that */
    uint64_t leaving; /* of the total, being freed */
    struct hr_holds holds;
    atomic_bool has_surplus; /* stalls have let it grow past the cap */
} arena = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .changed = PTHREAD_COND_INITIALIZER,
           .idle = HR_LIST_INIT(arena.idle),
           .draining = HR_LIST_INIT(arena.draining),
           .holds = {.running = HR_LIST_INIT(arena.holds.running)}};

/* The slots' memory is not inherited. */
static void reset_arena(void)
{
    pthread_mutex_init(&arena.lock, NULL);
    pthread_cond_init(&arena.changed, NULL);
    hr_list_init(&arena.idle);
    hr_list_init(&arena.draining);
    arena.total = 0;
    arena.held = 0;
    arena.stalled = 0;
    arena.leaving = 0;
    hr_holds_init(&arena.holds);
    arena.has_surplus = false;
}
HR_RESET_AFTER_FORK(reset_arena)

static size_t slot_size_for(uint64_t cap)
{
    return hr_clamp(hr_power_of_two_below(cap) / MIN_SLOT_COUNT, MIN_SLOT_SIZE, MAX_SLOT_SIZE);
}

struct hr_arena_client hr_staging_client(struct hr_arena_share *share, struct hr_context *context,
                                         const struct hr_settings *settings)
{
    return (struct hr_arena_client){
        .share = share,
        .context = context,
        .cap = settings->staging_size,
        .slot_size = slot_size_for(settings->staging_size),
        .spares_cpu = settings->prefer == HR_PREFER_LOW_CPU,
    };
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

static void count_stalled(const struct hr_slot *slot)
{
    arena.stalled += slot->size;
    slot->holder->stalled += slot->size;
}

/* Returns whether there were any new ones. */
static bool mark_stalled_slots(void)
{
    uint64_t before = arena.stalled;
    for (struct hr_hold *hold; (hold = hr_holds_find_stalled(&arena.holds)) != NULL;) {
        count_stalled(HR_CONTAINER_OF(hold, struct hr_slot, hold));
    }
    return arena.stalled > before;
}

static bool is_moving(const struct hr_arena_client *client)
{
    return client->share->held == 0 || client->leases || hr_is_recent(client->share->last_return);
}

/*
 * Stalls raise it only for a file's first slot, or while the file keeps returning its slots. So
 * each further stall costs one slot.
 */
static uint64_t cap_for(const struct hr_arena_client *client)
{
    uint64_t excused = arena.stalled - client->share->stalled;
    return client->cap + (excused > 0 && is_moving(client) ? excused : 0);
}

/* A file may hold three quarters of what the others leave, so a slow one cannot take it all. */
static bool is_within_share(const struct hr_arena_client *client, uint64_t cap)
{
    uint64_t own = client->share->held;
    uint64_t left = cap - hr_min(cap, arena.held - own);
    return own == 0 || own + client->slot_size <= left - (left / 4);
}

/* A GPU's client takes pinned slots first, so that host clients cause no extra pinning. */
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
    arena.leaving += size;
    pthread_mutex_unlock(&arena.lock);
    destroy_slot(slot);
    pthread_mutex_lock(&arena.lock);
    arena.leaving -= size;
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
    if (arena.total > client->cap) {
        arena.has_surplus = true;
    }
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
    uint64_t cap = cap_for(client);
    bool can_grow = arena.total + client->slot_size <= cap;
    /* A surplus is left to hr_arena_trim, so that no call waits for its unpinning. */
    if (has_idle && arena.total > cap && !arena.has_surplus) {
        evict_one();
        return LOOK_AGAIN;
    }
    if (!is_within_share(client, cap)) {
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

/* Returns whether to look again. */
static bool await_change(const struct hr_arena_client *client, uint64_t deadline)
{
    if (mark_stalled_slots()) {
        pthread_cond_broadcast(&arena.changed);
        return true;
    }
    client->share->is_stuck = arena.stalled > 0 && !is_moving(client);
    return hr_cond_wait_until(&arena.changed, &arena.lock, deadline);
}

static void hand_out(struct hr_arena_client *client, struct hr_slot *slot)
{
    arena.held += slot->size;
    client->share->held += slot->size;
    slot->holder = client->share;
    slot->hold.is_stalled = false;
    if (!client->leases) {
        hr_hold_begin(&arena.holds, &slot->hold);
    }
}

int hr_arena_acquire(struct hr_arena_client *client, uint64_t deadline, struct hr_slot **slot)
{
    int rc;
    *slot = NULL;
    pthread_mutex_lock(&arena.lock);
    if (!client->collects_by_hand) {
        settle_finished();
    }
    do {
        rc = find_slot(client, slot);
    } while (rc == LOOK_AGAIN || (rc == MUST_WAIT && await_change(client, deadline)));
    if (*slot != NULL) {
        hand_out(client, *slot);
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

int hr_arena_await(struct hr_arena_client *client, const _Atomic enum hr_outcome *outcome,
                   struct hr_slot **slot)
{
    int rc = 0;
    for (*slot = NULL; rc == 0 && *slot == NULL;) {
        rc = hr_outcome_is_stopped(outcome)
                 ? hr_fail_cancelled()
                 : hr_arena_acquire(client, hr_now() + HR_SLOT_PATIENCE, slot);
    }
    return rc;
}

static void hand_back(struct hr_arena_client *client, struct hr_slot *slot, bool is_draining)
{
    pthread_mutex_lock(&arena.lock);
    arena.held -= slot->size;
    client->share->held -= slot->size;
    if (slot->hold.is_stalled) {
        arena.stalled -= slot->size;
        client->share->stalled -= slot->size;
    }
    if (!client->leases) {
        client->share->last_return = hr_hold_end(&arena.holds, &slot->hold);
    }
    atomic_store_explicit(&client->share->is_stuck, false, memory_order_relaxed);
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

void hr_arena_collect(void)
{
    pthread_mutex_lock(&arena.lock);
    settle_finished();
    pthread_mutex_unlock(&arena.lock);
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

void hr_arena_mark_stalled(struct hr_slot *slot)
{
    pthread_mutex_lock(&arena.lock);
    slot->hold.is_stalled = true;
    count_stalled(slot);
    pthread_cond_broadcast(&arena.changed);
    pthread_mutex_unlock(&arena.lock);
}

/* Needs the lock. */
static bool has_idle_surplus(uint64_t cap)
{
    uint64_t staying = arena.total - arena.leaving;
    if (staying <= cap && arena.leaving == 0) {
        arena.has_surplus = false;
    }
    return staying - arena.stalled > cap && !hr_list_is_empty(&arena.idle);
}

bool hr_arena_can_trim(uint64_t cap)
{
    if (!arena.has_surplus) {
        return false;
    }
    pthread_mutex_lock(&arena.lock);
    bool can_trim = has_idle_surplus(cap);
    pthread_mutex_unlock(&arena.lock);
    return can_trim;
}

bool hr_arena_trim(uint64_t cap)
{
    pthread_mutex_lock(&arena.lock);
    bool trims = has_idle_surplus(cap);
    if (trims) {
        evict_one();
    }
    pthread_mutex_unlock(&arena.lock);
    return trims;
}
