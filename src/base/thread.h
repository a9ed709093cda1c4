/* What the library's threads have in common, and what a fork does to them. */
#ifndef HR_BASE_THREAD_H
#define HR_BASE_THREAD_H

#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

/* The main thread's CPUs. The calling thread may be pinned to one, which is no limit on ours. */
bool hr_process_cpus(cpu_set_t *cpus);

/*
 * Starts a detached thread on those, which takes none of the program's signals. It must not end
 * before this returns, or the C library would move the calling thread in its place.
 */
int hr_thread_start(const char *name, void *(*run)(void *), void *argument);

/* Whether the calling thread has lately lost its core to another. Ask often, or it errs to yes. */
bool hr_thread_is_crowded(void);

/* Waits on a condition variable until the monotonic `deadline`. False if that has passed. */
bool hr_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline);

/* Grows by one in each forked child. State stamped with another value is the parent's. */
unsigned hr_fork_generation(void);

/*
 * Runs `reset` in each forked child. The parent's other threads do not exist there, so a module
 * starts its locks and lists afresh and abandons what they held.
 */
#define HR_RESET_AFTER_FORK(reset)                                                                 \
    __attribute__((constructor)) static void register_##reset(void)                                \
    {                                                                                              \
        pthread_atfork(NULL, NULL, reset);                                                         \
    }

/* Holds a mutex across each fork, so that the child finds what it guards whole. One for a file. */
#define HR_HOLD_ACROSS_FORK(mutex)                                                                 \
    static void take_for_fork(void)                                                                \
    {                                                                                              \
        pthread_mutex_lock(&(mutex));                                                              \
    }                                                                                              \
    static void free_after_fork(void)                                                              \
    {                                                                                              \
        pthread_mutex_unlock(&(mutex));                                                            \
    }                                                                                              \
    __attribute__((constructor)) static void register_fork_handlers(void)                          \
    {                                                                                              \
        pthread_atfork(take_for_fork, free_after_fork, free_after_fork);                           \
    }

#endif
