/* Names a process so that others can tell later whether it has died. */
#ifndef HR_BASE_PROCESS_H
#define HR_BASE_PROCESS_H

#include <stdint.h>

struct hr_process {
    uint32_t machine; /* equal for those who see the same processes; 0 if that is not known */
    uint32_t pid;
    uint32_t start; /* tells it from a later process with its pid */
};

enum hr_life {
    HR_LIFE_UNKNOWN, /* it is on another machine, or in another container */
    HR_LIFE_ALIVE,
    HR_LIFE_DEAD
};

struct hr_process hr_process_self(void);

/* `self` is from hr_process_self. */
enum hr_life hr_process_life(const struct hr_process *process, const struct hr_process *self);

#endif
