#include "base/log.h"

#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/location.h"
#include "base/thread.h"

static struct {
    pthread_rwlock_t lock; /* shared while the callback runs */
    atomic_int level;
    hr_log_callback callback;
    void *user_data;
} sink = {.lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP, .level = INT_MAX};

static void reset_sink_lock(void)
{
    sink.lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
}
HR_RESET_AFTER_FORK(reset_sink_lock)

void hr_set_log_callback(hr_log_level level, hr_log_callback callback, void *user_data)
{
    pthread_rwlock_wrlock(&sink.lock);
    sink.callback = callback;
    sink.user_data = user_data;
    sink.level = callback != NULL ? (int)level : INT_MAX;
    pthread_rwlock_unlock(&sink.lock);
}

bool hr_log_wants(hr_log_level level)
{
    return (int)level >= atomic_load_explicit(&sink.level, memory_order_relaxed);
}

void hr_log(hr_log_level level, const char *format, ...)
{
    if (!hr_log_wants(level)) {
        return;
    }
    char message[PATH_MAX + 1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    hr_redact_quoted(message);
    /* A line break in a file's name must not forge a second entry. */
    for (char *at = message; *at != '\0'; at++) {
        *at = (unsigned char)*at < ' ' ? '?' : *at;
    }
    pthread_rwlock_rdlock(&sink.lock);
    if (hr_log_wants(level) && sink.callback != NULL) {
        sink.callback(sink.user_data, level, message);
    }
    pthread_rwlock_unlock(&sink.lock);
}
