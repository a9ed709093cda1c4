/* Numbers that differ between calls and between processes. They are not for secrets. */
#ifndef HR_BASE_RANDOM_H
#define HR_BASE_RANDOM_H

#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"

static inline uint64_t hr_random(void)
{
    /* Some sandboxes forbid getrandom. */
    uint64_t number = 0;
    return getrandom(&number, sizeof number, GRND_NONBLOCK) == sizeof number
               ? number
               : (hr_now() * 0x9E3779B97F4A7C15U) ^ (uint64_t)getpid();
}

#endif
