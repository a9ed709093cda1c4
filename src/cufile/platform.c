#include "cufile/platform.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/log.h"
#include "storage/mount.h"

#define WEKAFS_MAGIC 0x18031977
#define GPFS_MAGIC 0x47504653
#define PANFS_MAGIC 0xAAD7AAEA

static const struct {
    struct hr_file_system file_system;
    uint32_t magic;
} known_types[] = {
    {{HR_FS_COMPAT_ONLY, "tmpfs"}, TMPFS_MAGIC},
    {{HR_FS_COMPAT_ONLY, "ramfs"}, RAMFS_MAGIC},
    {{HR_FS_COMPAT_ONLY, "overlay"}, OVERLAYFS_SUPER_MAGIC},
    {{HR_FS_COMPAT_ONLY, "squashfs"}, SQUASHFS_MAGIC},
    {{HR_FS_COMPAT_ONLY, "zfs"}, HR_ZFS_MAGIC},
    {{HR_FS_COMPAT_ONLY, "btrfs"}, BTRFS_SUPER_MAGIC},
    {{HR_FS_USER_RDMA, "wekafs"}, WEKAFS_MAGIC},
    {{HR_FS_USER_RDMA, "gpfs"}, GPFS_MAGIC},
    {{HR_FS_USER_RDMA, "mmfs"}, GPFS_MAGIC},
    {{HR_FS_USER_RDMA, "panfs"}, PANFS_MAGIC},
};

const char *hr_system_root(void)
{
    const char *root = secure_getenv("HEADRACE_SYSTEM_ROOT");
    return root != NULL ? root : "";
}

static bool can_access(const char *root, const char *name, int mode)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s", root, name);
    return faccessat(AT_FDCWD, path, mode, AT_EACCESS) == 0;
}

enum hr_nvidia_fs hr_nvidia_fs_state(const char *root)
{
    if (!can_access(root, "/proc/driver/nvidia-fs/devcount", F_OK)) {
        return HR_NVIDIA_FS_ABSENT;
    }
    return can_access(root, "/dev/nvidia-fs0", R_OK | W_OK) ? HR_NVIDIA_FS_USABLE
                                                            : HR_NVIDIA_FS_UNREACHABLE;
}

bool hr_wants_p2pdma(const struct hr_cufile_config *config)
{
    return hr_cufile_config_flag(config, "properties.use_pci_p2pdma");
}

/* There is such a list among the properties, for each file system and for each of its mounts. */
bool hr_has_rdma_addresses(const struct hr_cufile_config *config)
{
    for (size_t i = 0; i < config->count; i++) {
        const char *name = strrchr(config->entries[i].key, '.');
        if (name != NULL && strcmp(name, ".rdma_dev_addr_list") == 0 &&
            strchr(config->entries[i].value, '"') != NULL) {
            return true;
        }
    }
    return false;
}

const char *hr_gds_ban(const struct hr_cufile_config *config)
{
    return hr_cufile_config_flag(config, "properties.force_compat_mode")
               ? "cuFile's setting force_compat_mode is on"
               : NULL;
}

const char *hr_gds_lack(const char *root, const struct hr_cufile_config *config)
{
    enum hr_nvidia_fs nvidia_fs = hr_nvidia_fs_state(root);
    if (nvidia_fs == HR_NVIDIA_FS_USABLE || hr_wants_p2pdma(config)) {
        return NULL;
    }
    return nvidia_fs == HR_NVIDIA_FS_UNREACHABLE
               ? "nvidia-fs is loaded, but this process cannot open /dev/nvidia-fs0"
               : "nvidia-fs is not loaded, and PCI P2PDMA is off in cufile.json";
}

struct hr_file_system hr_file_system_of(int fd)
{
    uint32_t type = hr_mount_type_of(fd);
    for (size_t i = 0; i < HR_COUNT_OF(known_types); i++) {
        if (type == known_types[i].magic) {
            return known_types[i].file_system;
        }
    }
    return (struct hr_file_system){HR_FS_OTHER, NULL};
}

enum hr_file_system_kind hr_kind_of_file_system(const char *type)
{
    for (size_t i = 0; i < HR_COUNT_OF(known_types); i++) {
        if (strcmp(type, known_types[i].file_system.type) == 0) {
            return known_types[i].file_system.kind;
        }
    }
    return HR_FS_OTHER;
}

static struct hr_gds_platform platform;

static void examine_platform(void)
{
    const char *root = hr_system_root();
    if (hr_cufile_config_load(root, &platform.config) < 0) {
        hr_error_save(&platform.config_error);
        hr_log(HR_LOG_WARNING, "cuFile cannot be used: %s", platform.config_error.cause);
    }
    const struct hr_cufile_config *config = &platform.config;
    platform.ban =
        platform.config_error.code < 0 ? platform.config_error.cause : hr_gds_ban(config);
    platform.lack = hr_has_rdma_addresses(config) ? NULL : hr_gds_lack(root, config);
    platform.has_rdma_devices = can_access(root, "/dev/infiniband", F_OK);
}

const struct hr_gds_platform *hr_gds_platform(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, examine_platform);
    return &platform;
}
