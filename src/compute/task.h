/* What a task kernel and the code that runs it must agree on. */
#ifndef HR_COMPUTE_TASK_H
#define HR_COMPUTE_TASK_H

#include <stdint.h>

#define HR_TEAM_THREADS 256

/* A kernel may read, but not use, so many bytes after any scratch memory or any unit's range. */
#define HR_SLACK 32

struct hr_task_job {
    uint64_t tasks;
    uint64_t sums; /* the parts before each task, as uint32_t; 0 if each has one */
    uint32_t count;
};

#endif
