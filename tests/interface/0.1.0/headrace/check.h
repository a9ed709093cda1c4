/*
 * Examines a machine for GPUDirect Storage (GDS). It needs no GPU, no privileges and none of
 * NVIDIA's tools. Transfers work without GDS, by their other routes.
 */
#ifndef HEADRACE_CHECK_H
#define HEADRACE_CHECK_H

#include "common.h"

typedef struct hr_check_result hr_check_result;

typedef enum hr_finding_status {
    HR_FINDING_OK = 0,      /* as GDS wants it */
    HR_FINDING_INFO = 1,    /* a fact, neither good nor bad */
    HR_FINDING_WARNING = 2, /* costs speed, or rules GDS out for some files or GPUs */
    HR_FINDING_PROBLEM = 3, /* rules GDS out altogether */
    HR_FINDING_UNKNOWN = 4, /* could not be read */
} hr_finding_status;

/*
 * The result owns it and its strings. These quote the machine, so they may hold any bytes, control
 * characters included. Only the library makes one, so later versions may add members at the end.
 */
typedef struct hr_finding {
    hr_finding_status status;
    const char *topic;   /* such as "iommu"; the findings of a topic are adjacent */
    const char *subject; /* such as a device, a mount point or a setting */
    const char *value;
    const char *meaning; /* in sentences, as is the remedy */
    const char *remedy;  /* may be NULL if the status is ok or info */
    const char *gpu;     /* the GPU that a distance is measured from; otherwise NULL */
    const char *origin;  /* of a cuFile setting: "default", "file" or a variable; otherwise NULL */
} hr_finding;

typedef enum hr_gds_outlook {
    HR_GDS_UNKNOWN = 0,    /* there is no problem, but something that GDS needs could not be read */
    HR_GDS_IMPOSSIBLE = 1, /* at least one finding is a problem */
    HR_GDS_POSSIBLE = 2,   /* only a transfer's report proves that it took that route */
} hr_gds_outlook;

/* The result owns it. Like a finding, it may grow. */
typedef struct hr_verdict {
    hr_gds_outlook gds;
    const char *reason;
    const hr_finding *first; /* the one to attend to first, or NULL if none needs it */
} hr_verdict;

/*
 * Looks up /proc, /sys, /dev, /run and /etc under `root`: "" for this machine, or NULL for
 * $HEADRACE_SYSTEM_ROOT if that is set and otherwise this machine. The cuFile library and the
 * environment are the process's own in every case. It loads cuFile but does not start it or CUDA,
 * and writes no file. What it cannot read is a finding, not an error.
 *
 * The caller frees the result with hr_check_free. Thread-safe while nothing changes the
 * environment. Errors: -EINVAL, -ENOMEM, and those of open(2) if `root` is not a folder.
 */
HR_API int hr_check(const char *root, hr_check_result **result);

/* Finding number `index`, or NULL past the last. Valid until the result is freed. Thread-safe. */
HR_API const hr_finding *hr_check_finding(const hr_check_result *result, size_t index);

/* Valid until the result is freed. Thread-safe; cannot fail. */
HR_API const hr_verdict *hr_check_verdict(const hr_check_result *result);

/* Frees it, or ignores NULL. Call it once, when no other thread is using the result. */
HR_API void hr_check_free(hr_check_result *result);

/* The static name of a status, or NULL if there is none with that number. Thread-safe. */
HR_API const char *hr_finding_status_name(int status);

#endif
