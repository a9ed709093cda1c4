/* NVTX ranges, in the domain "headrace". Without a profiler each call is one test. */
#ifndef HR_OBSERVE_TRACE_H
#define HR_OBSERVE_TRACE_H

#include <stdint.h>

/* A range that may end on another thread. Its name is "OPERATION PATH"; its payload is `nbytes`. */
uint64_t hr_trace_start(const char *operation, const char *path, uint64_t nbytes);
void hr_trace_end(uint64_t range);

/* A range on this thread, within one of those. */
void hr_trace_push(const char *name, uint64_t nbytes);
void hr_trace_pop(void);

#endif
