/*
 * AWS's profile files, read as its command line does, which is with Python's configparser. inih
 * would cut session tokens and long section names short, and accept repeated sections and keys.
 */
#ifndef HR_REMOTE_STORES_S3_INI_H
#define HR_REMOTE_STORES_S3_INI_H

#include <stdbool.h>

#include "base/array.h"

/* Zero at first. */
struct hr_ini {
    struct hr_array sections; /* of their names, as `char *` */
    struct hr_array entries;
};

/* Errors: -EINVAL, with a line's number but not its text, and -ENOMEM. Clear it in any case. */
int hr_ini_parse(struct hr_ini *ini, const char *text);
void hr_ini_clear(struct hr_ini *ini);

/* The section's own copy of its name, or NULL if there is none. */
const char *hr_ini_section(const struct hr_ini *ini, const char *name);

/*
 * NULL if the section is NULL or lacks it. The key is in lower case. The lines of an indented block
 * are joined by newlines, and a block under a bare `key =` therefore starts with one.
 */
const char *hr_ini_value(const struct hr_ini *ini, const char *section, const char *key);

/* Whether that key's value, or with NULL any in the section, has the word in either case. */
bool hr_ini_mentions(const struct hr_ini *ini, const char *section, const char *key,
                     const char *word);

/* The value of `key` in a block, up to the next newline. NULL if either is missing. */
const char *hr_ini_nested_value(const char *block, const char *key);

#endif
