/* The version, and how every call reports a failure. */
#ifndef HEADRACE_COMMON_H
#define HEADRACE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define HR_API extern "C" __attribute__((visibility("default")))
#else
#define HR_API extern __attribute__((visibility("default")))
#endif

#define HR_VERSION "0.2.0"

/* The version of the library in use, as a static string. Thread-safe; cannot fail. */
HR_API const char *hr_version(void);

typedef enum hr_error_kind {
    HR_ERROR_SYSTEM = 1,   /* the operating system or the storage refused; the code is its errno */
    HR_ERROR_ARGUMENT = 2, /* a bad argument or setting; -EINVAL */
    HR_ERROR_GPU = 3,      /* CUDA failed (-EIO), is absent (-ENODEV) or is full (-ENOMEM) */
    HR_ERROR_ROUTE = 4,    /* the settings demand a route that cannot be taken; -ENOTSUP */
    HR_ERROR_FORMAT = 5,   /* a file is not what its format requires; -EBADMSG */
} hr_error_kind;

/* A call that fails returns a negative errno and describes it here. None prints or aborts. */
typedef struct hr_error {
    int code; /* what the call returned */
    hr_error_kind kind;
    const char *message;   /* the operation, the path and the cause */
    const char *cause;     /* the cause alone */
    const char *operation; /* such as "open"; NULL if the message names none */
    const char *path;      /* as the message shows it; NULL if it names none */
} hr_error;

/*
 * The failure that the calling thread's last call returned. The library owns it, and it is valid
 * until that thread's next call into the library. Thread-safe; cannot fail.
 */
HR_API const hr_error *hr_last_error(void);

#endif
