#include "cufile/platform.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/log.h"

#define ZFS_MAGIC 0x2FC12FC1

static const struct {
    const char *name;
    uint32_t magic;
} compat_only_types[] = {
    {"tmpfs", TMPFS_MAGIC},       {"ramfs", RAMFS_MAGIC}, {"overlay", OVERLAYFS_SUPER_MAGIC},
    {"squashfs", SQUASHFS_MAGIC}, {"zfs", ZFS_MAGIC},     {"btrfs", BTRFS_SUPER_MAGIC},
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

enum hr_answer hr_kernel_has_p2pdma(const char *root)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/proc/kallsyms", root);
    FILE *symbols = fopen(path, "re");
    if (symbols == NULL) {
        return HR_ANSWER_UNKNOWN;
    }
    /* Containers may cover the file with an empty one. */
    enum hr_answer answer = HR_ANSWER_UNKNOWN;
    char line[640];
    while (answer != HR_ANSWER_YES && fgets(line, sizeof line, symbols) != NULL) {
        answer = strstr(line, " pci_p2pdma_add_resource\n") != NULL ? HR_ANSWER_YES : HR_ANSWER_NO;
    }
    fclose(symbols);
    return answer;
}

const char *hr_gds_obstacle(const char *root, const struct hr_cufile_config *config)
{
    if (hr_cufile_config_flag(config, "properties.force_compat_mode")) {
        return "cuFile's setting force_compat_mode is on";
    }
    enum hr_nvidia_fs nvidia_fs = hr_nvidia_fs_state(root);
    bool wants_p2pdma = hr_cufile_config_flag(config, "properties.use_pci_p2pdma");
    if (nvidia_fs == HR_NVIDIA_FS_USABLE ||
        (wants_p2pdma && hr_kernel_has_p2pdma(root) != HR_ANSWER_NO)) {
        return NULL;
    }
    if (nvidia_fs == HR_NVIDIA_FS_UNREACHABLE) {
        return "nvidia-fs is loaded, but this process cannot open /dev/nvidia-fs0";
    }
    return wants_p2pdma ? "nvidia-fs is not loaded, and the kernel has no PCI P2PDMA"
                        : "nvidia-fs is not loaded, and PCI P2PDMA is off in cufile.json";
}

bool hr_is_compat_only_type(const char *type)
{
    for (size_t i = 0; i < HR_COUNT_OF(compat_only_types); i++) {
        if (strcmp(type, compat_only_types[i].name) == 0) {
            return true;
        }
    }
    return false;
}

const char *hr_compat_only_type_of(int fd)
{
    struct statfs system;
    if (fstatfs(fd, &system) < 0) {
        return NULL;
    }
    for (size_t i = 0; i < HR_COUNT_OF(compat_only_types); i++) {
        if ((uint32_t)system.f_type == compat_only_types[i].magic) {
            return compat_only_types[i].name;
        }
    }
    return NULL;
}

static struct hr_gds_platform platform;

static void examine_platform(void)
{
    const char *root = hr_system_root();
    if (hr_cufile_config_load(root, &platform.config) < 0) {
        hr_error_save(&platform.config_error);
        hr_log(HR_LOG_WARNING, "cuFile cannot be used: %s", platform.config_error.cause);
    }
    platform.obstacle = hr_gds_obstacle(root, &platform.config);
}

const struct hr_gds_platform *hr_gds_platform(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, examine_platform);
    return &platform;
}
