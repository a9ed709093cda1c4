/* Monotonic time, in nanoseconds. */
#ifndef HR_BASE_CLOCK_H
#define HR_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define HR_MICROSECOND ((uint64_t)1000)
#define HR_MILLISECOND (1000 * HR_MICROSECOND)
#define HR_SECOND (1000 * HR_MILLISECOND)

/* A deadline that never comes. */
#define HR_NEVER UINT64_MAX

static inline uint64_t hr_nanoseconds(struct timespec time)
{
    return ((uint64_t)time.tv_sec * HR_SECOND) + (uint64_t)time.tv_nsec;
}

static inline uint64_t hr_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return hr_nanoseconds(now);
}

/* Since 1970. It may jump, so it is only for files' times and calls that demand it. */
static inline uint64_t hr_time_of_day(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return hr_nanoseconds(now);
}

static inline struct timespec hr_timespec(uint64_t nanoseconds)
{
    return (struct timespec){.tv_sec = (time_t)(nanoseconds / HR_SECOND),
                             .tv_nsec = (long)(nanoseconds % HR_SECOND)};
}

/* A signal may end it early. */
static inline void hr_sleep(uint64_t nanoseconds)
{
    struct timespec duration = hr_timespec(nanoseconds);
    nanosleep(&duration, NULL);
}

/* One step of a busy wait. */
static inline void hr_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
