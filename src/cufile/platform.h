/*
 * Whether GPUDirect Storage is worth trying here, judged without loading cuFile, which is slow.
 * Only cuFile's own evidence shows whether it works.
 */
#ifndef HR_CUFILE_PLATFORM_H
#define HR_CUFILE_PLATFORM_H

#include "base/error.h"
#include "cufile/config.h"

/* The folder under which /proc, /sys, /dev and /etc are looked up: HEADRACE_SYSTEM_ROOT, or "". */
const char *hr_system_root(void);

enum hr_nvidia_fs {
    HR_NVIDIA_FS_ABSENT,
    HR_NVIDIA_FS_UNREACHABLE, /* loaded, but this process cannot open /dev/nvidia-fs0 */
    HR_NVIDIA_FS_USABLE,
};

enum hr_nvidia_fs hr_nvidia_fs_state(const char *root);

enum hr_answer {
    HR_ANSWER_UNKNOWN,
    HR_ANSWER_NO,
    HR_ANSWER_YES
};

/* Whether cuFile is to try DMA without nvidia-fs: P2PDMA on x86, and the C2C link on Grace. */
bool hr_wants_p2pdma(const struct hr_cufile_config *config);

/* Whether the settings give cuFile an address for RDMA from user space. */
bool hr_has_rdma_addresses(const struct hr_cufile_config *config);

/* The setting that confines cuFile to its compatibility mode, as a static clause, or NULL. */
const char *hr_gds_ban(const struct hr_cufile_config *config);

/* Why the kernel seems to offer cuFile no DMA, as a static clause, or NULL. It is a guess. */
const char *hr_gds_lack(const char *root, const struct hr_cufile_config *config);

enum hr_file_system_kind {
    HR_FS_OTHER,
    HR_FS_COMPAT_ONLY, /* cuFile has nothing but its compatibility mode for it */
    HR_FS_USER_RDMA    /* cuFile reaches it by RDMA from user space, perhaps without nvidia-fs */
};

struct hr_file_system {
    enum hr_file_system_kind kind;
    const char *type; /* static; NULL for HR_FS_OTHER */
};

struct hr_file_system hr_file_system_of(int fd);

/* For a type as /proc/mounts names it. */
enum hr_file_system_kind hr_kind_of_file_system(const char *type);

struct hr_gds_platform {
    struct hr_cufile_config config;
    struct hr_saved_error config_error; /* its code is 0 if there is none */
    const char *ban;                    /* config_error's cause, or as hr_gds_ban */
    const char *lack;                   /* as hr_gds_lack, but NULL if there are RDMA addresses */
    bool has_rdma_devices;
};

/* This process's platform, found once, since cuFile too reads its settings once. Thread-safe. */
const struct hr_gds_platform *hr_gds_platform(void);

#endif
