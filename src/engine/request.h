/* Submits a call that has steps. */
#ifndef HR_ENGINE_REQUEST_H
#define HR_ENGINE_REQUEST_H

#include "call/call.h"

struct hr_call_task {
    int (*run)(struct hr_call *call, void *argument);
    void (*after)(void *argument); /* NULL, or called once the request has completed */
    void *argument;
};

/* Takes the call over, runs the task on another thread and ends the call, or does none of it. */
int hr_call_submit(const struct hr_call *call, const char *path, struct hr_call_task task,
                   hr_request **handle);

#endif
