/* Sends messages to the program's log callback. */
#ifndef HR_BASE_LOG_H
#define HR_BASE_LOG_H

#include "headrace/log.h"

/* Cheap, for callers that would have to work to make their message. */
bool hr_log_wants(hr_log_level level);

/* Leaves the calling thread's error alone. */
void hr_log(hr_log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
