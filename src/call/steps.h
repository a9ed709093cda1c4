/* Runs the steps of a call side by side. */
#ifndef HR_CALL_STEPS_H
#define HR_CALL_STEPS_H

#include "call/call.h"

/* How many threads suit steps that each wait on a connection of their own. */
unsigned hr_remote_step_threads(const struct hr_settings *settings);

/*
 * Runs `body` for each index below `count`, with a step that has the call's remote, and starts no
 * more once one has failed. Gives the error of the lowest index. After -ECHILD the parent's workers
 * may have left what the bodies touch in any state.
 */
int hr_call_run_steps(struct hr_call *call, size_t count, unsigned threads,
                      int (*body)(void *argument, size_t index, struct hr_call *step),
                      void *argument);

#endif
