/* What kind of file system a file is on, where that changes the best way to move its bytes. */
#ifndef HR_STORAGE_MOUNT_H
#define HR_STORAGE_MOUNT_H

#include <stdbool.h>

enum hr_mount_kind {
    HR_MOUNT_UNDECIDED,
    HR_MOUNT_DISK,   /* ext4, XFS or Btrfs */
    HR_MOUNT_MEMORY, /* tmpfs, which also holds device nodes, or ramfs */
    HR_MOUNT_KERNEL, /* /proc or /sys */
    HR_MOUNT_OVERLAY,
    HR_MOUNT_FUSE,
    HR_MOUNT_OTHER
};

/* Never HR_MOUNT_UNDECIDED. On a network file system it asks the server. */
enum hr_mount_kind hr_mount_kind_of(int fd);

/*
 * Whether this file on a FUSE mount is an object that arrives as one download for each handle,
 * which starts anew whenever the reads jump.
 */
bool hr_mount_streams_objects(int fd);

#endif
