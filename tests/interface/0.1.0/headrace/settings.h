/*
 * Settings, by name and as text. Each starts from HEADRACE_<NAME> in the environment, which is read
 * once, at first use. A request copies the settings when it is submitted.
 */
#ifndef HEADRACE_SETTINGS_H
#define HEADRACE_SETTINGS_H

#include "common.h"

/* Room for any setting's value, with its terminator. */
#define HR_SETTING_VALUE_MAX 32

/* Values that replace the process's own for the requests that name it in their hr_options. */
typedef struct hr_override hr_override;

/* The static name of setting number `index`, or NULL past the last. Thread-safe. */
HR_API const char *hr_setting_name(size_t index);

/*
 * Copies into `value` what a request with `override` (or NULL) would use. Sizes are in bytes.
 * Thread-safe. Errors: -EINVAL for an unknown name or a bad value in the environment.
 */
HR_API int hr_setting_get(const hr_override *override, const char *name,
                          char value[HR_SETTING_VALUE_MAX]);

/* Checks a value and changes nothing. Thread-safe. Errors: -EINVAL, naming the setting. */
HR_API int hr_setting_check(const char *name, const char *value);

/* Changes a setting for the process. Keeps neither string. Thread-safe. Errors: -EINVAL. */
HR_API int hr_configure(const char *name, const char *value);

/*
 * Makes a copy of `parent`, or an empty override if that is NULL. The caller frees it with
 * hr_override_free. Thread-safe. Errors: -ENOMEM.
 */
HR_API int hr_override_new(const hr_override *parent, hr_override **override);

/*
 * Adds a value. Keeps neither string. No other thread may use `override` meanwhile.
 * Errors: -EINVAL, also for a setting that only the process can have.
 */
HR_API int hr_override_set(hr_override *override, const char *name, const char *value);

/* Frees it, or ignores NULL. Requests already submitted are unaffected. Call it once. */
HR_API void hr_override_free(hr_override *override);

/*
 * Parses a size such as "4096", "4MiB" or "1.5 GB". K, M, G and T alone or with "iB" are powers of
 * 1024; with "B" they are powers of 1000. Thread-safe. Errors: -EINVAL.
 */
HR_API int hr_parse_size(const char *text, uint64_t *bytes);

#endif
