#include "lanes.h"

#include <errno.h>
#include <pthread.h>
#include <time.h>

/* Three reads of this size have more chunks than there are workers. */
#define LANE_COUNT 3
#define MIN_LANE_READ ((size_t)32 << 20)

/* A read that takes longer loses its lane, so a slow or stalled file holds up no other. */
#define LANE_NANOSECONDS 10000000
#define NANOSECONDS_PER_SECOND 1000000000

static struct lanes {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t arrived;
    uint64_t entered;
    int64_t taken_until[LANE_COUNT];
} lanes;

static void clear_lanes(void)
{
    lanes = (struct lanes){.lock = PTHREAD_MUTEX_INITIALIZER};
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&lanes.changed, &attributes);
    pthread_condattr_destroy(&attributes);
}

static void start_lanes(void)
{
    clear_lanes();
    pthread_atfork(NULL, NULL, clear_lanes);
}

static int64_t lane_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return ((int64_t)now.tv_sec * NANOSECONDS_PER_SECOND) + now.tv_nsec;
}

/* Needs the lock. */
static int64_t *await_free_lane(void)
{
    for (;;) {
        int64_t *soonest = &lanes.taken_until[0];
        for (int i = 1; i < LANE_COUNT; i++) {
            soonest = lanes.taken_until[i] < *soonest ? &lanes.taken_until[i] : soonest;
        }
        if (*soonest <= lane_clock()) {
            return soonest;
        }
        struct timespec deadline = {*soonest / NANOSECONDS_PER_SECOND,
                                    *soonest % NANOSECONDS_PER_SECOND};
        pthread_cond_timedwait(&lanes.changed, &lanes.lock, &deadline);
    }
}

struct lane_pass enter_lane(size_t size)
{
    if (size < MIN_LANE_READ) {
        return (struct lane_pass){0};
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_lanes);
    pthread_mutex_lock(&lanes.lock);
    for (uint64_t number = lanes.arrived++; number != lanes.entered;) {
        pthread_cond_wait(&lanes.changed, &lanes.lock);
    }
    struct lane_pass pass = {.lane = await_free_lane()};
    *pass.lane = pass.until = lane_clock() + LANE_NANOSECONDS;
    lanes.entered++;
    pthread_cond_broadcast(&lanes.changed);
    pthread_mutex_unlock(&lanes.lock);
    return pass;
}

void leave_lane(struct lane_pass pass)
{
    if (pass.lane == NULL) {
        return;
    }
    int saved = errno;
    pthread_mutex_lock(&lanes.lock);
    if (*pass.lane == pass.until) {
        *pass.lane = 0;
        pthread_cond_broadcast(&lanes.changed);
    }
    pthread_mutex_unlock(&lanes.lock);
    errno = saved;
}
