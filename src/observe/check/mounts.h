/* The mounts that could hold a user's data. */
#ifndef HR_OBSERVE_CHECK_MOUNTS_H
#define HR_OBSERVE_CHECK_MOUNTS_H

#include "observe/check/survey.h"

struct hr_mount {
    const char *point;
    const char *type;
    const char *source;
    const char *device;  /* such as "259:0" */
    const char *options; /* the mount's, then the file system's */
};

struct hr_mounts {
    struct hr_mount *items;
    size_t count;
    bool is_complete; /* the table could be read, and every line made sense */
};

struct hr_mounts hr_mounts_read(struct hr_survey *survey);

/* The first that cuFile reaches by RDMA from user space, or NULL. */
const struct hr_mount *hr_mounts_find_user_rdma(const struct hr_mounts *mounts);

#endif
