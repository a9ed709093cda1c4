#include "storage/permissions.h"

#include <errno.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/arith.h"

#define POSIX_ACL "system.posix_acl_access"

static const char *const acl_names[] = {POSIX_ACL, "system.nfs4_acl"};

static bool means_no_acl(int errnum)
{
    return errnum == ENODATA || errnum == EOPNOTSUPP || errnum == ENOSYS;
}

/* The mode alone says too little once an ACL is lost: its group bits are the ACL's mask. */
static void leave_to_owner(struct hr_permissions *permissions)
{
    permissions->mode &= S_IRWXU;
    permissions->acl_name = NULL;
}

/* With another group, users move between the two classes, so each gets what both had. */
static void forget_group(struct hr_permissions *permissions)
{
    mode_t common = (permissions->mode >> 3) & permissions->mode & S_IRWXO;
    permissions->mode = (permissions->mode & S_IRWXU) | (common << 3) | common;
    if (permissions->acl_name != NULL) {
        leave_to_owner(permissions);
    }
}

static void read_acl(struct hr_permissions *permissions, const char *path)
{
    permissions->acl = malloc(XATTR_SIZE_MAX);
    for (size_t i = 0; i < HR_COUNT_OF(acl_names); i++) {
        ssize_t size = permissions->acl != NULL
                           ? getxattr(path, acl_names[i], permissions->acl, XATTR_SIZE_MAX)
                           : -1;
        if (size > 0) {
            permissions->acl_name = acl_names[i];
            permissions->acl_size = (size_t)size;
            return;
        }
        if (size < 0 && !means_no_acl(errno)) {
            leave_to_owner(permissions);
            return;
        }
    }
}

static bool have_same_acl(const struct hr_permissions *one, const struct hr_permissions *other)
{
    return one->acl_name == other->acl_name &&
           (one->acl_name == NULL ||
            (one->acl_size == other->acl_size && memcmp(one->acl, other->acl, one->acl_size) == 0));
}

void hr_permissions_add(struct hr_permissions *permissions, const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode)) {
        return;
    }
    struct hr_permissions added = {.is_known = true,
                                   .owner = status.st_uid,
                                   .group = status.st_gid,
                                   .mode = status.st_mode & ACCESSPERMS};
    read_acl(&added, path);
    if (!permissions->is_known) {
        *permissions = added;
        return;
    }
    permissions->mode &= added.mode;
    if (!have_same_acl(permissions, &added)) {
        leave_to_owner(permissions);
    }
    if (permissions->group != added.group) {
        forget_group(permissions);
    }
    hr_permissions_clear(&added);
}

void hr_permissions_apply(const struct hr_permissions *permissions, int fd)
{
    if (!permissions->is_known) {
        return;
    }
    struct hr_permissions given = *permissions;
    if (fchown(fd, given.owner, given.group) < 0) {
        (void)!fchown(fd, (uid_t)-1, given.group);
    }
    struct stat status;
    if (fstat(fd, &status) < 0 || status.st_gid != given.group) {
        forget_group(&given);
    }
    /* An ACL sets the mode too, and a chmod would rewrite one of NFS. */
    if (given.acl_name != NULL &&
        fsetxattr(fd, given.acl_name, given.acl, given.acl_size, 0) == 0) {
        return;
    }
    /* The folder's default ACL may have given it entries that the old file lacked. */
    if (given.acl_name != NULL ||
        (fgetxattr(fd, POSIX_ACL, NULL, 0) > 0 && fremovexattr(fd, POSIX_ACL) < 0)) {
        leave_to_owner(&given);
    }
    fchmod(fd, given.mode);
}

void hr_permissions_clear(struct hr_permissions *permissions)
{
    free(permissions->acl);
    *permissions = (struct hr_permissions){0};
}
