#include "base/error.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "headrace/remote.h"

static _Thread_local struct {
    hr_error error;
    char cause[sizeof(((struct hr_saved_error *)NULL)->cause)];
    char path[PATH_MAX + 1];
    char message[PATH_MAX + 704];
} last = {.error = {.kind = HR_ERROR_SYSTEM, .message = "", .cause = ""}};

const char *hr_version(void)
{
    return HR_VERSION;
}

const hr_error *hr_last_error(void)
{
    return &last.error;
}

void hr_error_set(hr_error_kind kind, int errnum, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last.cause, sizeof last.cause, format, arguments);
    va_end(arguments);
    last.error =
        (hr_error){.code = -errnum, .kind = kind, .message = last.cause, .cause = last.cause};
}

const char *hr_errno_text(int errnum)
{
    /* The GNU strerror_r uses the buffer only for numbers that it does not know. */
    char buffer[64];
    const char *text = strerror_r(errnum, buffer, sizeof buffer);
    return text == buffer ? "Unknown error" : text;
}

int hr_fail_errno(int errnum)
{
    return hr_fail(HR_ERROR_SYSTEM, errnum, "%s", hr_errno_text(errnum));
}

int hr_fail_during(const char *operation, const char *path)
{
    hr_redact(path, last.path, sizeof last.path);
    snprintf(last.message, sizeof last.message, "cannot %s '%s': %s", operation, last.path,
             last.cause);
    last.error.operation = operation;
    last.error.path = last.path;
    last.error.message = last.message;
    return last.error.code;
}

int hr_fail_within(const char *what, const char *name)
{
    struct hr_saved_error inner;
    hr_error_save(&inner);
    char shown[201];
    hr_redact(name, shown, sizeof shown);
    return hr_fail(inner.kind, -inner.code, "%s '%s': %s", what, shown, inner.cause);
}

void hr_error_save(struct hr_saved_error *saved)
{
    saved->code = last.error.code;
    saved->kind = last.error.kind;
    memcpy(saved->cause, last.cause, sizeof saved->cause);
}

int hr_error_restore(const struct hr_saved_error *saved)
{
    return hr_fail(saved->kind, -saved->code, "%s", saved->cause);
}
