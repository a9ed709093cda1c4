#include "base/resources.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/arith.h"
#include "base/clock.h"
#include "base/sysfile.h"
#include "base/text.h"
#include "base/thread.h"

#define NO_LIMIT UINT64_MAX

/* Reads one cgroup's limit from its folder. */
typedef uint64_t limit_reader(const char *folder);

static uint64_t cpu_quota_v1(const char *folder)
{
    uint64_t quota;
    uint64_t period;
    bool limited = hr_sysfile_number(folder, "cpu.cfs_quota_us", &quota) &&
                   hr_sysfile_number(folder, "cpu.cfs_period_us", &period) && period > 0;
    return limited ? hr_divide_up(quota, period) : NO_LIMIT;
}

static uint64_t cpu_quota_v2(const char *folder)
{
    char text[64];
    if (!hr_sysfile_text(folder, "cpu.max", text, sizeof text)) {
        return NO_LIMIT;
    }
    char *rest;
    uint64_t quota = strtoull(text, &rest, 10);
    uint64_t period = strtoull(rest, NULL, 10);
    return quota > 0 && period > 0 ? hr_divide_up(quota, period) : NO_LIMIT;
}

/* The limit less what cannot be reclaimed. */
static uint64_t memory_headroom(const char *folder, uint64_t limit, const char *usage_name,
                                const char *active_key, const char *inactive_key)
{
    if (limit == NO_LIMIT) {
        return NO_LIMIT;
    }
    uint64_t usage = 0;
    uint64_t active = 0;
    uint64_t inactive = 0;
    hr_sysfile_number(folder, usage_name, &usage);
    hr_sysfile_field(folder, "memory.stat", active_key, &active);
    hr_sysfile_field(folder, "memory.stat", inactive_key, &inactive);
    uint64_t fixed = usage - hr_min(usage, active + inactive);
    return limit - hr_min(limit, fixed);
}

static uint64_t memory_v1(const char *folder)
{
    uint64_t limit = NO_LIMIT;
    hr_sysfile_number(folder, "memory.limit_in_bytes", &limit);
    return memory_headroom(folder, limit, "memory.usage_in_bytes", "total_active_file",
                           "total_inactive_file");
}

static uint64_t memory_v2(const char *folder)
{
    uint64_t max = NO_LIMIT;
    uint64_t high = NO_LIMIT;
    hr_sysfile_number(folder, "memory.max", &max);
    hr_sysfile_number(folder, "memory.high", &high);
    return memory_headroom(folder, hr_min(max, high), "memory.current", "active_file",
                           "inactive_file");
}

/*
 * Visits every ancestor, since each one's limit binds. That also covers a container which is told
 * its cgroup's full path but has only that cgroup mounted, at the top.
 */
static uint64_t tightest_on_path(const char *root, const char *hierarchy, const char *cgroup,
                                 limit_reader *read_limit)
{
    char folder[PATH_MAX];
    size_t top = (size_t)snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, hierarchy);
    if (top >= sizeof folder) {
        return NO_LIMIT;
    }
    snprintf(folder + top, sizeof folder - top, "%s", cgroup);
    uint64_t tightest = NO_LIMIT;
    for (;;) {
        tightest = hr_min(tightest, read_limit(folder));
        char *slash = strrchr(folder + top, '/');
        if (slash == NULL) {
            return tightest;
        }
        *slash = '\0';
    }
}

static uint64_t tightest_limit(const char *root, const char *controller, limit_reader *v1,
                               limit_reader *v2)
{
    char text[8192];
    if (!hr_sysfile_text(root, "proc/self/cgroup", text, sizeof text)) {
        return NO_LIMIT;
    }
    uint64_t tightest = NO_LIMIT;
    for (char *rest = text; rest != NULL;) {
        /* Each line is id:controllers:path, and version 2 lists no controllers. */
        char *cgroup = strsep(&rest, "\n");
        strsep(&cgroup, ":");
        char *controllers = strsep(&cgroup, ":");
        if (cgroup == NULL) {
            continue;
        }
        if (*controllers == '\0') {
            tightest = hr_min(tightest, tightest_on_path(root, "", cgroup, v2));
        } else if (hr_has_word(controllers, ",", controller)) {
            tightest = hr_min(tightest, tightest_on_path(root, controller, cgroup, v1));
        }
    }
    return tightest;
}

uint64_t hr_measure_cpu_quota(const char *root)
{
    return tightest_limit(root, "cpu", cpu_quota_v1, cpu_quota_v2);
}

uint64_t hr_measure_available_memory(const char *root)
{
    uint64_t kib;
    uint64_t machine =
        hr_sysfile_field(root, "proc/meminfo", "MemAvailable:", &kib) ? kib * HR_KIB : NO_LIMIT;
    return hr_min(machine, tightest_limit(root, "memory", memory_v1, memory_v2));
}

/* Threads that race to fill these only repeat a measurement. */
static atomic_uint usable_cores;
static _Atomic uint64_t available_memory;
static _Atomic uint64_t available_memory_expiry;

static void forget_cores(void)
{
    atomic_store(&usable_cores, 0);
}
HR_RESET_AFTER_FORK(forget_cores)

unsigned hr_usable_cores(void)
{
    unsigned cores = atomic_load(&usable_cores);
    if (cores == 0) {
        cpu_set_t allowed;
        long count =
            hr_process_cpus(&allowed) ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
        cores = (unsigned)hr_max(1, hr_min(count > 0 ? count : 1, hr_measure_cpu_quota("")));
        atomic_store(&usable_cores, cores);
    }
    return cores;
}

uint64_t hr_available_memory(void)
{
    uint64_t now = hr_now();
    if (now >= atomic_load(&available_memory_expiry)) {
        atomic_store(&available_memory, hr_measure_available_memory(""));
        atomic_store(&available_memory_expiry, now + HR_SECOND);
    }
    return atomic_load(&available_memory);
}

uint64_t hr_descriptor_limit(void)
{
    struct rlimit files = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur;
}
