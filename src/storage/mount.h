/* What kind of file system a file is on, where that changes the best way to move its bytes. */
#ifndef HR_STORAGE_MOUNT_H
#define HR_STORAGE_MOUNT_H

#include <stdbool.h>
#include <stdint.h>

/* The kernel's headers lack it. */
#define HR_ZFS_MAGIC 0x2FC12FC1

enum hr_mount_kind {
    HR_MOUNT_UNDECIDED,
    HR_MOUNT_DISK,   /* ext4, XFS or Btrfs */
    HR_MOUNT_MEMORY, /* tmpfs, which also holds device nodes, or ramfs */
    HR_MOUNT_KERNEL, /* /proc or /sys */
    HR_MOUNT_OVERLAY,
    HR_MOUNT_FUSE,
    HR_MOUNT_OTHER
};

/* The f_type of statfs(2), or 0. On a network file system it asks the server. */
uint32_t hr_mount_type_of(int fd);

/* Never HR_MOUNT_UNDECIDED. */
enum hr_mount_kind hr_mount_kind(uint32_t type);

/* Whether a mapping of its files shows their page cache itself, with no server to wait for. */
static inline bool hr_mount_is_local(enum hr_mount_kind kind)
{
    return kind == HR_MOUNT_DISK || kind == HR_MOUNT_MEMORY || kind == HR_MOUNT_OVERLAY;
}

static inline enum hr_mount_kind hr_mount_kind_of(int fd)
{
    return hr_mount_kind(hr_mount_type_of(fd));
}

/* Whether other machines may have it mounted too. */
bool hr_mount_may_be_shared(uint32_t type);

/*
 * Whether this file on a FUSE mount is an object that arrives as one download for each handle,
 * which starts anew whenever the reads jump.
 */
bool hr_mount_streams_objects(int fd);

#endif
