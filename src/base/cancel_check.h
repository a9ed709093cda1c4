/* What a thread that waits for a server asks now and then. An error stops the wait. */
#ifndef HR_BASE_CANCEL_CHECK_H
#define HR_BASE_CANCEL_CHECK_H

struct hr_cancel_check {
    int (*check)(void *argument);
    void *argument;
};

#endif
