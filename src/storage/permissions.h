/* Copies a file's permissions to its replacement. Where that fails, they become stricter. */
#ifndef HR_STORAGE_PERMISSIONS_H
#define HR_STORAGE_PERMISSIONS_H

#include <stdbool.h>
#include <sys/types.h>

/* Zero at first. */
struct hr_permissions {
    bool is_known; /* some file has been added */
    uid_t owner;
    gid_t group;
    mode_t mode;
    const char *acl_name; /* the extended attribute that holds `acl`, or NULL if there is none */
    char *acl;
    size_t acl_size;
};

/* Narrows the permissions to what the regular file at `path` also allows. Ignores other kinds. */
void hr_permissions_add(struct hr_permissions *permissions, const char *path);

/* Applies the permissions, if they are known, to a file that only its owner can use so far. */
void hr_permissions_apply(const struct hr_permissions *permissions, int fd);

/* Frees what they hold, and zeroes them. */
void hr_permissions_clear(struct hr_permissions *permissions);

#endif
