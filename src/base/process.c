#include "base/process.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/sysfile.h"

/* Numbered as in proc_pid_stat(5). */
enum {
    STATE_FIELD = 3,
    THREADS_FIELD = 20,
    START_FIELD = 22
};

/* The command's name may hold spaces and brackets, so the count starts behind it. */
static const char *field_of(const char *line, int number)
{
    const char *at = strrchr(line, ')');
    for (int field = STATE_FIELD; at != NULL && field <= number; field++) {
        at = strchr(at + 1, ' ');
    }
    return at != NULL ? at + 1 : "";
}

static enum hr_life look_up(const char *folder, struct hr_process *process)
{
    char line[1024];
    if (!hr_sysfile_text(folder, "stat", line, sizeof line)) {
        return access(folder, F_OK) < 0 && errno == ENOENT ? HR_LIFE_DEAD : HR_LIFE_UNKNOWN;
    }
    process->pid = (uint32_t)strtoul(line, NULL, 10);
    process->start = (uint32_t)strtoull(field_of(line, START_FIELD), NULL, 10);
    /* A main thread that has ended before the others shows as a zombie too. */
    bool is_zombie =
        *field_of(line, STATE_FIELD) == 'Z' && strtol(field_of(line, THREADS_FIELD), NULL, 10) <= 1;
    return is_zombie ? HR_LIFE_DEAD : HR_LIFE_ALIVE;
}

/*
 * The mount of /proc decides which pids there are, and it may hide other users' processes. The host
 * name tells apart machines that were restored from one image of memory.
 */
struct hr_process hr_process_self(void)
{
    struct hr_process self = {0};
    char boot[64];
    char host[HOST_NAME_MAX + 1] = "";
    struct stat proc;
    if (look_up("/proc/self", &self) == HR_LIFE_ALIVE && stat("/proc/self", &proc) == 0 &&
        hr_sysfile_text("/proc/sys/kernel/random", "boot_id", boot, sizeof boot)) {
        gethostname(host, sizeof host - 1);
        uint64_t hash = hr_hash_text(hr_hash_text(HR_HASH_START, boot), host);
        self.machine = hr_hash_fold(hr_hash_number(hr_hash_number(hash, proc.st_dev), geteuid()));
    }
    return self;
}

enum hr_life hr_process_life(const struct hr_process *process, const struct hr_process *self)
{
    if (process->machine == 0 || process->machine != self->machine) {
        return HR_LIFE_UNKNOWN;
    }
    char folder[32];
    snprintf(folder, sizeof folder, "/proc/%u", process->pid);
    struct hr_process found;
    enum hr_life life = look_up(folder, &found);
    return life == HR_LIFE_ALIVE && found.start != process->start ? HR_LIFE_DEAD : life;
}
