#include "storage/mount.h"

#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include "base/arith.h"

/* Newer than some kernels' headers. */
#ifndef FUSE_SUPER_MAGIC
#define FUSE_SUPER_MAGIC 0x65735546
#endif
#ifndef XFS_SUPER_MAGIC
#define XFS_SUPER_MAGIC 0x58465342
#endif

uint32_t hr_mount_type_of(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 ? (uint32_t)system.f_type : 0;
}

bool hr_mount_may_be_shared(uint32_t type)
{
    enum hr_mount_kind kind = hr_mount_kind(type);
    return kind != HR_MOUNT_DISK && kind != HR_MOUNT_OVERLAY && type != TMPFS_MAGIC &&
           type != HR_ZFS_MAGIC && type != F2FS_SUPER_MAGIC;
}

enum hr_mount_kind hr_mount_kind(uint32_t type)
{
    switch (type) {
    case EXT4_SUPER_MAGIC:
    case XFS_SUPER_MAGIC:
    case BTRFS_SUPER_MAGIC:
        return HR_MOUNT_DISK;
    case TMPFS_MAGIC:
    case RAMFS_MAGIC:
        return HR_MOUNT_MEMORY;
    case PROC_SUPER_MAGIC:
    case SYSFS_MAGIC:
        return HR_MOUNT_KERNEL;
    case OVERLAYFS_SUPER_MAGIC:
        return HR_MOUNT_OVERLAY;
    case FUSE_SUPER_MAGIC:
        return HR_MOUNT_FUSE;
    default:
        return HR_MOUNT_OTHER;
    }
}

/* A line of mountinfo ends with " - ", the type, the source and the options. */
static bool names_object_store(const char *line)
{
    static const char *const signs[] = {" - fuse mountpoint-s3 ", " - fuse.gcsfuse ",
                                        " - fuse.rclone "};
    for (size_t i = 0; i < HR_COUNT_OF(signs); i++) {
        if (strstr(line, signs[i]) != NULL) {
            return true;
        }
    }
    return false;
}

bool hr_mount_streams_objects(int fd)
{
    struct stat status;
    FILE *mounts = fstat(fd, &status) == 0 ? fopen("/proc/self/mountinfo", "re") : NULL;
    if (mounts == NULL) {
        return false;
    }
    /* The third field. Spaces in the paths that follow it are escaped. */
    char device[32];
    snprintf(device, sizeof device, " %u:%u /", major(status.st_dev), minor(status.st_dev));
    char *line = NULL;
    size_t capacity = 0;
    bool streams = false;
    while (!streams && getline(&line, &capacity, mounts) > 0) {
        streams = strstr(line, device) != NULL && names_object_store(line);
    }
    free(line);
    fclose(mounts);
    return streams;
}
