/* The settings of the hub's own client, from the variables and files where it has them. */
#ifndef HR_REMOTE_STORES_HUB_ENVIRONMENT_H
#define HR_REMOTE_STORES_HUB_ENVIRONMENT_H

#include <limits.h>

#include "remote/http/access.h"

struct hr_hub_environment {
    char endpoint[512];   /* with no final slash */
    char cache[PATH_MAX]; /* the client's folder, or empty */
    bool is_offline;
    uint64_t patience; /* seconds to wait for the hub, where the cache could answer too */
};

/* Also sets the option `token` of `access`, unless it is set or there is to be none. */
int hr_hub_read_environment(hr_remote *access, struct hr_hub_environment *environment);

#endif
