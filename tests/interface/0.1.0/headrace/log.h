/* Messages about what the library does. Without a callback there are none. */
#ifndef HEADRACE_LOG_H
#define HEADRACE_LOG_H

#include "common.h"

/* The numbers are those of Python's logging. */
typedef enum hr_log_level {
    HR_LOG_DEBUG = 10,   /* every transfer, and the lines of cuFile's own log */
    HR_LOG_INFO = 20,    /* cuFile was loaded, or a file was taken off its route */
    HR_LOG_WARNING = 30, /* something that was set up for cuFile does not work */
} hr_log_level;

/*
 * Runs on any thread, on several at once, and perhaps under the library's locks, so it must not
 * call the library. `message` is one line, and is valid during the call.
 */
typedef void (*hr_log_callback)(void *user_data, hr_log_level level, const char *message);

/*
 * Sends messages of `level` or above to `callback`, or none if that is NULL. The previous callback
 * is no longer running when this returns. `user_data` stays the caller's. Thread-safe; cannot fail.
 */
HR_API void hr_set_log_callback(hr_log_level level, hr_log_callback callback, void *user_data);

#endif
