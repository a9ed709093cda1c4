/* What a thread that waits for a server asks now and then. An error stops the wait. */
#ifndef HR_REMOTE_VIGIL_H
#define HR_REMOTE_VIGIL_H

struct hr_vigil {
    int (*check)(void *argument);
    void *argument;
};

#endif
