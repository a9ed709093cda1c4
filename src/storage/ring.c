#include "storage/ring.h"

#include <errno.h>
#include <liburing.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/list.h"
#include "base/symbol.h"
#include "base/thread.h"

/* Each ring takes a descriptor. Only stalled files keep more than this many busy for long. */
#define MAX_IDLE_RINGS 64

#define URING_FUNCTIONS(X) X(get_sqe) X(queue_exit) X(queue_init) X(submit) X(wait_cqes)

/* Not linked, since under `headrace run` its symbols would then displace the program's own. */
static struct {
#define DECLARE(name) __typeof__(io_uring_##name) *(name);
    URING_FUNCTIONS(DECLARE)
#undef DECLARE
    bool is_loaded;
} uring;

/*
 * A worker could not load it while a caller's constructor holds the dynamic linker's lock. The
 * priority puts this before those constructors in a static link too.
 */
__attribute__((constructor(101))) static void load_uring(void)
{
    int errnum = errno;
    void *library = dlopen(HR_CARRIED_LIBRARY("uring.so.2"), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    bool has_all = library != NULL;
#define FIND(name)                                                                                 \
    has_all = has_all && hr_find_function(library, "io_uring_" #name, (void *)&uring.name);
    URING_FUNCTIONS(FIND)
#undef FIND
    uring.is_loaded = has_all;
    /* The program must not take our failure for its own. */
    (void)dlerror();
    errno = errnum;
}

struct ring {
    struct hr_list link;
    struct io_uring queue;
};

/* Rings are lent for one batch, so there are only as many as have been in use at once. */
static struct {
    pthread_mutex_t lock;
    struct hr_list idle;
    unsigned idle_count;
    _Atomic int refusal;
    _Atomic uint64_t retry_at;
} rings = {.lock = PTHREAD_MUTEX_INITIALIZER, .idle = HR_LIST_INIT(rings.idle)};

/* A child that used its parent's rings would take the parent's completions. */
static void reset_rings(void)
{
    pthread_mutex_init(&rings.lock, NULL);
    hr_list_init(&rings.idle);
    rings.idle_count = 0;
    atomic_store(&rings.refusal, 0);
    atomic_store(&rings.retry_at, 0);
}
HR_RESET_AFTER_FORK(reset_rings)

int hr_ring_refusal_since(uint64_t time)
{
    if (!uring.is_loaded) {
        return ENOPKG;
    }
    return time < atomic_load(&rings.retry_at) ? atomic_load(&rings.refusal) : 0;
}

static void note_refusal(int errnum)
{
    atomic_store(&rings.refusal, errnum);
    atomic_store(&rings.retry_at, hr_now() + HR_SECOND);
}

static struct ring *borrow_ring(void)
{
    struct ring *ring = NULL;
    pthread_mutex_lock(&rings.lock);
    if (!hr_list_is_empty(&rings.idle)) {
        ring = HR_CONTAINER_OF(rings.idle.next, struct ring, link);
        hr_list_remove(&ring->link);
        rings.idle_count--;
    }
    pthread_mutex_unlock(&rings.lock);
    if (ring != NULL) {
        return ring;
    }
    ring = malloc(sizeof *ring);
    int rc = ring != NULL ? uring.queue_init(HR_MAX_IN_FLIGHT, &ring->queue, 0) : -ENOMEM;
    if (rc < 0) {
        /* Seccomp, a sysctl and the memlock limit each refuse with an errno of their own. */
        note_refusal(-rc);
        free(ring);
        return NULL;
    }
    return ring;
}

static void destroy_ring(struct ring *ring)
{
    uring.queue_exit(&ring->queue);
    free(ring);
}

static void return_ring(struct ring *ring)
{
    pthread_mutex_lock(&rings.lock);
    bool is_kept = rings.idle_count < MAX_IDLE_RINGS;
    if (is_kept) {
        hr_list_prepend(&rings.idle, &ring->link);
        rings.idle_count++;
    }
    pthread_mutex_unlock(&rings.lock);
    if (!is_kept) {
        destroy_ring(ring);
    }
}

static void reap_one(struct io_uring *queue)
{
    struct io_uring_cqe *completion;
    int rc;
    /* The kernel is using the memory, so there is no giving up; completions arrive regardless. */
    while ((rc = uring.wait_cqes(queue, &completion, 1, NULL, NULL)) < 0) {
        if (rc != -EINTR) {
            hr_sleep(100 * HR_MICROSECOND);
        }
    }
    struct hr_operation *operation = io_uring_cqe_get_data(completion);
    operation->by_ring = completion->res >= 0 && (size_t)completion->res >= operation->needed;
    io_uring_cqe_seen(queue, completion);
}

void hr_ring_run(int fd, enum hr_direction direction, struct hr_operation *operations, size_t count)
{
    struct ring *ring = uring.is_loaded ? borrow_ring() : NULL;
    if (ring == NULL) {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        struct hr_operation *operation = &operations[i];
        struct io_uring_sqe *entry = uring.get_sqe(&ring->queue);
        io_uring_prep_rw(direction == HR_READ ? IORING_OP_READ : IORING_OP_WRITE, entry, fd,
                         operation->memory, (unsigned)operation->length, operation->offset);
        io_uring_sqe_set_data(entry, operation);
    }
    int submitted = uring.submit(&ring->queue);
    for (int i = 0; i < submitted; i++) {
        reap_one(&ring->queue);
    }
    if (submitted == (int)count) {
        return_ring(ring);
        return;
    }
    /* The entries left in it must never be submitted. */
    destroy_ring(ring);
    note_refusal(submitted < 0 ? -submitted : EINVAL);
}
