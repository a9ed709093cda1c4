/* One profile of AWS's two files, chosen as its command line chooses it. */
#ifndef HR_REMOTE_STORES_S3_PROFILE_H
#define HR_REMOTE_STORES_S3_PROFILE_H

#include <stdbool.h>

#include "base/text.h"
#include "remote/stores/s3/ini.h"

struct hr_profile {
    const char *name;
    bool is_chosen; /* and not just the default */
    struct hr_ini config;
    struct hr_ini credentials;
    const char *in_config; /* its section there, or NULL */
    const char *in_credentials;
    struct hr_text text; /* of both files, to tell whether they have changed */
};

/*
 * `name` is NULL for the environment's choice, and must outlast the profile. A file that is missing
 * is empty; one that cannot be read or understood is an error. Clear the profile in any case.
 */
int hr_profile_read(const char *name, struct hr_profile *profile);
void hr_profile_clear(struct hr_profile *profile);

/* Fails with -EACCES for one that was chosen, but is in neither file. */
int hr_profile_check(const struct hr_profile *profile);

/* As hr_ini_value. The credentials file has the last word. */
const char *hr_profile_value(const struct hr_profile *profile, const char *key);

/* The config file's section [KIND NAME], or NULL. */
const char *hr_profile_section(const struct hr_profile *profile, const char *kind,
                               const char *name);

/* Whether that is a regular file, once its ~ and its variables are expanded. */
bool hr_profile_has_file(const char *given);

#endif
