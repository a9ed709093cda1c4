/* Whether GPUDirect Storage can work here, judged without loading cuFile. */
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

/* Scans /proc/kallsyms, which takes tens of milliseconds. */
enum hr_answer hr_kernel_has_p2pdma(const char *root);

/* Why cuFile could at best use its compatibility mode, as a static clause, or NULL. */
const char *hr_gds_obstacle(const char *root, const struct hr_cufile_config *config);

/* Whether cuFile has nothing but its compatibility mode for a type as /proc/mounts names it. */
bool hr_is_compat_only_type(const char *type);

/* The static name of the descriptor's file system if it is such a type, or else NULL. */
const char *hr_compat_only_type_of(int fd);

struct hr_gds_platform {
    struct hr_cufile_config config;
    struct hr_saved_error config_error; /* its code is 0 if there is none */
    const char *obstacle;
};

/* The process's own, worked out once, since cuFile too reads its settings once. Thread-safe. */
const struct hr_gds_platform *hr_gds_platform(void);

#endif
