/* The parts of hf://[kind/]org/name[@revision][/path]. */
#ifndef HR_REMOTE_STORES_HUB_NAME_H
#define HR_REMOTE_STORES_HUB_NAME_H

#include "base/text.h"

/* The room for a hash in hexadecimal, which is git's SHA-1 or a SHA-256. */
#define HR_HUB_HASH_MAX 65

struct hr_hub_name {
    const char *kind;     /* "models", "datasets", "spaces" or "kernels" */
    char repository[200]; /* "org/name", or an old name without an organisation */
    char revision[256];   /* unescaped; "main" if the URL has none */

    /* These point into the URL. */
    const char *repository_end;
    const char *path; /* literal, with no slash before it; it may be empty */
};

/* Errors: -EINVAL. */
int hr_hub_parse(const char *url, struct hr_hub_name *name);

/* Whether it is a whole hash, as the hub writes those of commits and of files. */
bool hr_hub_is_hash(const char *text);

#endif
