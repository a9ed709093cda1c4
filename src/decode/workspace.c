#include "decode/workspace.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/pages.h"
#include "base/thread.h"
#include "call/exit_guard.h"
#include "gpu/memory_pool.h"

/* Sizes are rounded up to this fraction of their magnitude, so that more batches fit. */
#define SIZE_STEPS 8

/* The C library keeps smaller blocks by itself. */
#define MIN_KEPT_ON_HOST HR_MIB

#define SWEEP_INTERVAL (HR_WORKSPACE_LIFE / 4)

static struct {
    pthread_mutex_t lock;
    struct hr_list idle; /* oldest first */
    /*
     * Those that have only their tables left, since unpinning would wait for all work on the GPU.
     * If their context is gone, they may have their memory too.
     */
    struct hr_list bare;
    bool has_sweeper;
    bool has_exit_handler;
} stock = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .idle = HR_LIST_INIT(stock.idle),
           .bare = HR_LIST_INIT(stock.bare)};

static atomic_bool is_exiting;

static void reset_stock(void)
{
    pthread_mutex_init(&stock.lock, NULL);
    hr_list_init(&stock.idle);
    hr_list_init(&stock.bare);
    stock.has_sweeper = false;
}
HR_RESET_AFTER_FORK(reset_stock)

static struct hr_workspace *workspace_of(struct hr_list *link)
{
    return HR_CONTAINER_OF(link, struct hr_workspace, link);
}

/* For one that is on no list. */
static void free_memory(struct hr_workspace *workspace)
{
    if (workspace->context == NULL) {
        hr_pages_free(workspace->memory, workspace->size);
        free(workspace);
        return;
    }
    if (workspace->memory != NULL &&
        hr_memory_pool_free(workspace->context, workspace->context, workspace->memory)) {
        workspace->memory = NULL;
    }
    pthread_mutex_lock(&stock.lock);
    hr_list_append(&stock.bare, &workspace->link);
    pthread_mutex_unlock(&stock.lock);
}

/*
 * Frees the context's oldest idle one if they add up to more than `kept`, or if they are so many
 * that a new one should not pin further tables. True if it did.
 */
static bool evict(const struct hr_context *context, uint64_t kept)
{
    struct hr_workspace *oldest = NULL;
    uint64_t total = 0;
    size_t count = 0;
    pthread_mutex_lock(&stock.lock);
    HR_LIST_FOR_EACH (link, &stock.idle) {
        if (workspace_of(link)->context == context) {
            oldest = oldest != NULL ? oldest : workspace_of(link);
            total += workspace_of(link)->size;
            count++;
        }
    }
    bool evicts = oldest != NULL && (total > kept || count >= HR_BATCHES_IN_FLIGHT);
    if (evicts) {
        hr_list_remove(&oldest->link);
    }
    pthread_mutex_unlock(&stock.lock);
    if (evicts) {
        free_memory(oldest);
    }
    return evicts;
}

/* Removes the smallest that suits from the list. */
static struct hr_workspace *find(struct hr_list *list, const struct hr_context *context,
                                 uint64_t least, uint64_t most)
{
    struct hr_workspace *best = NULL;
    pthread_mutex_lock(&stock.lock);
    HR_LIST_FOR_EACH (link, list) {
        struct hr_workspace *workspace = workspace_of(link);
        if (workspace->context == context && workspace->size >= least && workspace->size <= most) {
            best = workspace;
            most = workspace->size;
        }
    }
    if (best != NULL) {
        hr_list_remove(&best->link);
    }
    pthread_mutex_unlock(&stock.lock);
    return best;
}

static size_t size_of_tables(void)
{
    return hr_align_up(sizeof(struct hr_batch_tables), hr_page_size());
}

/* Removes one whose context was on the same GPU, and has been destroyed. */
static struct hr_workspace *find_orphan(struct hr_list *list, const struct hr_context *heir)
{
    struct hr_workspace *orphan = NULL;
    pthread_mutex_lock(&stock.lock);
    HR_LIST_FOR_EACH (link, list) {
        const struct hr_context *owner = workspace_of(link)->context;
        if (owner != NULL && owner != heir && hr_context_device(owner) == hr_context_device(heir) &&
            !hr_context_is_alive(owner)) {
            orphan = workspace_of(link);
            hr_list_remove(link);
            break;
        }
    }
    pthread_mutex_unlock(&stock.lock);
    return orphan;
}

/* Their tables were unpinned with their context, but it takes another to free a pool's memory. */
static void free_orphans(struct hr_context *heir)
{
    struct hr_workspace *orphan;
    while ((orphan = find_orphan(&stock.idle, heir)) != NULL) {
        free_memory(orphan);
    }
    for (; (orphan = find_orphan(&stock.bare, heir)) != NULL; free(orphan)) {
        if (orphan->memory != NULL) {
            hr_memory_pool_free(orphan->context, heir, orphan->memory);
        }
        hr_pages_unmap(orphan->tables, size_of_tables());
    }
}

static struct hr_workspace *create(struct hr_context *context)
{
    struct hr_workspace *workspace = calloc(1, sizeof *workspace);
    if (workspace == NULL || context == NULL) {
        return workspace;
    }
    free_orphans(context);
    size_t size = size_of_tables();
    workspace->context = context;
    workspace->tables = hr_pages_map(size, hr_context_node(context));
    if (workspace->tables == NULL) {
        free(workspace);
        return NULL;
    }
    madvise(workspace->tables, size, MADV_DONTFORK);
    hr_pages_touch(workspace->tables, size);
    workspace->is_pinned = hr_context_pin(context, workspace->tables, size, 0) == 0;
    return workspace;
}

static int allocate(struct hr_workspace *workspace)
{
    if (workspace->context != NULL) {
        return hr_memory_pool_allocate(workspace->context, workspace->size, &workspace->memory);
    }
    workspace->memory = hr_pages_allocate(workspace->size);
    return workspace->memory != NULL ? 0 : hr_fail_no_memory();
}

struct hr_workspace *hr_workspace_take_bare(struct hr_context *context)
{
    struct hr_workspace *workspace = find(&stock.bare, context, 0, UINT64_MAX);
    return workspace != NULL ? workspace : create(context);
}

int hr_workspace_take(struct hr_workspace_request request, struct hr_workspace **taken)
{
    struct hr_context *context = request.context;
    *taken = find(&stock.idle, context, request.least, request.most);
    if (*taken != NULL) {
        return 0;
    }
    uint64_t step = hr_max(hr_power_of_two_below(request.least) / SIZE_STEPS, 1);
    uint64_t size = hr_min(hr_align_up(request.least, step), request.most);
    while (evict(context, request.ceiling - hr_min(request.ceiling, size))) {
    }
    struct hr_workspace *workspace = hr_workspace_take_bare(context);
    if (workspace == NULL) {
        return hr_fail_no_memory();
    }
    workspace->size = size;
    int rc;
    do {
        rc = allocate(workspace);
    } while (rc == -ENOMEM && evict(context, 0));
    if (rc < 0) {
        free_memory(workspace);
        return rc;
    }
    *taken = workspace;
    return 0;
}

/* It runs before the handler of the exit guards, which then waits for a sweep that has begun. */
static void note_exit(void)
{
    is_exiting = true;
}

static void free_unless_exiting(struct hr_workspace *workspace)
{
    struct hr_exit_guard guard;
    hr_exit_guard_add(&guard, NULL, workspace->context != NULL);
    if (!is_exiting) {
        free_memory(workspace);
    }
    hr_exit_guard_remove(&guard);
}

static void *run_sweeper(void *unused)
{
    pthread_mutex_lock(&stock.lock);
    while (!hr_list_is_empty(&stock.idle) && !is_exiting) {
        struct hr_workspace *oldest = workspace_of(stock.idle.next);
        bool has_expired = hr_now() - oldest->idle_since >= HR_WORKSPACE_LIFE;
        if (has_expired) {
            hr_list_remove(&oldest->link);
        }
        pthread_mutex_unlock(&stock.lock);
        if (has_expired) {
            free_unless_exiting(oldest);
        } else {
            hr_sleep(SWEEP_INTERVAL);
        }
        pthread_mutex_lock(&stock.lock);
    }
    stock.has_sweeper = false;
    pthread_mutex_unlock(&stock.lock);
    return unused;
}

/* Returns whether it has been kept. */
static bool keep(struct hr_workspace *workspace)
{
    pthread_mutex_lock(&stock.lock);
    if (workspace->context != NULL && !stock.has_exit_handler) {
        stock.has_exit_handler = atexit(note_exit) == 0;
    }
    /* The lock keeps the thread from ending before its start has returned. */
    bool is_kept = stock.has_sweeper || hr_thread_start("headrace-sweep", run_sweeper, NULL) == 0;
    stock.has_sweeper = is_kept;
    if (is_kept) {
        workspace->idle_since = hr_now();
        hr_list_append(&stock.idle, &workspace->link);
    }
    pthread_mutex_unlock(&stock.lock);
    return is_kept;
}

void hr_workspace_return(struct hr_workspace *workspace)
{
    if (workspace == NULL) {
        return;
    }
    bool is_worth_keeping = workspace->context != NULL ? workspace->memory != NULL
                                                       : workspace->size >= MIN_KEPT_ON_HOST;
    if (!is_worth_keeping || !keep(workspace)) {
        free_memory(workspace);
    }
}
