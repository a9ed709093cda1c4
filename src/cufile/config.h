/*
 * The settings that cuFile would run with: its defaults, under cufile.json, under the environment.
 * They are worked out without loading cuFile.
 */
#ifndef HR_CUFILE_CONFIG_H
#define HR_CUFILE_CONFIG_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct hr_cufile_entry {
    char *key;          /* such as "execution.max_io_threads" */
    char *value;        /* a string's text, or any other value as JSON */
    const char *origin; /* "default", "file" or the name of an environment variable; static */
};

struct hr_cufile_config {
    char path[PATH_MAX]; /* $CUFILE_ENV_PATH_JSON, or else etc/cufile.json under the root */
    bool has_file;
    struct hr_cufile_entry *entries; /* the keys that Headrace knows, then the file's others */
    size_t count;
};

/*
 * `root` is "" for this machine. A missing file is no error. A malformed one is HR_ERROR_ROUTE,
 * with its path and line, and leaves the defaults and the environment. Free the result in every
 * case.
 */
int hr_cufile_config_load(const char *root, struct hr_cufile_config *config);
void hr_cufile_config_free(struct hr_cufile_config *config);

/* NULL, false and 0 for a key that has no value. */
const struct hr_cufile_entry *hr_cufile_config_find(const struct hr_cufile_config *config,
                                                    const char *key);
bool hr_cufile_config_flag(const struct hr_cufile_config *config, const char *key);
uint64_t hr_cufile_config_number(const struct hr_cufile_config *config, const char *key);

#endif
