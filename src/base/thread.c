#include "base/thread.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"

#define CROWDED_FOR (20 * HR_MILLISECOND)

static unsigned fork_generation;

static void count_fork(void)
{
    fork_generation++;
}
HR_RESET_AFTER_FORK(count_fork)

unsigned hr_fork_generation(void)
{
    return fork_generation;
}

bool hr_process_cpus(cpu_set_t *cpus)
{
    return sched_getaffinity(getpid(), sizeof *cpus, cpus) == 0;
}

int hr_thread_start(const char *name, void *(*run)(void *), void *argument)
{
    /* Faults stay deliverable: a blocked one would bypass the program's crash handler. */
    sigset_t blocked;
    sigset_t previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    int errnum = pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (errnum != 0) {
        return hr_fail(HR_ERROR_SYSTEM, errnum, "no thread can be started: %s",
                       hr_errno_text(errnum));
    }
    cpu_set_t cpus;
    if (hr_process_cpus(&cpus)) {
        pthread_setaffinity_np(thread, sizeof cpus, &cpus);
    }
    pthread_setname_np(thread, name);
    pthread_detach(thread);
    return 0;
}

bool hr_thread_is_crowded(void)
{
    static _Thread_local long preemptions;
    static _Thread_local uint64_t crowded_until;
    struct rusage usage;
    if (getrusage(RUSAGE_THREAD, &usage) == 0 && usage.ru_nivcsw != preemptions) {
        preemptions = usage.ru_nivcsw;
        crowded_until = hr_now() + CROWDED_FOR;
    }
    return hr_now() < crowded_until;
}

bool hr_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock, uint64_t deadline)
{
    /* pthread_cond_clockwait needs glibc 2.30. A step of the wall clock only mistimes one wait. */
    uint64_t now = hr_now();
    if (now >= deadline) {
        return false;
    }
    struct timespec until = hr_timespec(hr_time_of_day() + deadline - now);
    return pthread_cond_timedwait(condition, lock, &until) != ETIMEDOUT;
}
