#include "sweep.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "scratch.h"
#include "verify.h"

/* Quick transfers are repeated more often, until there is this much to time. */
#define MIN_SECONDS 0.1
#define MAX_SAMPLES 2000

#define POISON_SIZE (4 * MIB)

struct trial {
    const struct rig *rig;
    enum workload workload;
    uint64_t size;
    int fd;
    hr_file *file;
    hr_options options;
    hr_report report;
};

/* So that bytes left by an earlier trial cannot pass for this one's. */
static int poison(char *memory, uint64_t size)
{
    static char zeros[POISON_SIZE];
    int rc = 0;
    for (uint64_t at = 0; rc == 0 && at < size; at += POISON_SIZE) {
        rc = hr_copy(memory + at, zeros, smaller(POISON_SIZE, size - at));
    }
    return rc;
}

static void reset_file(const struct trial *trial)
{
    if (trial->workload == WRITE_AND_SYNC) {
        /* Should it fail, the write does too. */
        (void)!ftruncate(trial->fd, 0);
    } else {
        scratch_evict(trial->fd);
    }
}

static int transfer(struct trial *trial)
{
    char *memory = trial->rig->memory;
    if (trial->workload != WRITE_AND_SYNC) {
        return hr_read(trial->file, memory, trial->size, 0, &trial->options, &trial->report);
    }
    int rc = hr_write(trial->file, memory, trial->size, 0, &trial->options, &trial->report);
    return rc < 0 ? rc : hr_sync(trial->file);
}

static int compare_seconds(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int take_samples(struct trial *trial, struct measurement *measurement)
{
    double samples[MAX_SAMPLES];
    size_t count = 0;
    double timed = 0;
    /* The whole loop is measured, since the kernel accounts other threads' time only now and then.
     */
    double cpu = -seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    while (count < MAX_SAMPLES && (count < trial->rig->repeats || timed < MIN_SECONDS)) {
        if (trial->workload != WARM_READ) {
            cpu += seconds_on(CLOCK_THREAD_CPUTIME_ID);
            reset_file(trial);
            cpu -= seconds_on(CLOCK_THREAD_CPUTIME_ID);
        }
        double start = seconds_on(CLOCK_MONOTONIC);
        int rc = transfer(trial);
        if (rc < 0) {
            return rc;
        }
        samples[count] = seconds_on(CLOCK_MONOTONIC) - start;
        timed += samples[count++];
    }
    cpu += seconds_on(CLOCK_PROCESS_CPUTIME_ID);
    qsort(samples, count, sizeof samples[0], compare_seconds);
    *measurement =
        (struct measurement){.size = trial->size,
                             .median_seconds = samples[count / 2],
                             .gb_per_cpu_second = gigabytes_per(trial->size * count, cpu)};
    memcpy(measurement->routes, trial->report.routes, sizeof measurement->routes);
    return 0;
}

static int prepare(struct trial *trial, hr_override *override)
{
    int rc = hr_open_fd(trial->fd, "r+", &trial->file);
    if (rc == 0 && trial->workload == WARM_READ) {
        rc = hr_override_set(override, "cache", "keep");
        trial->options.override = override;
        rc = rc < 0 ? rc : transfer(trial);
        trial->options.override = NULL;
    }
    if (rc == 0 && trial->workload == COLD_BYPASS_READ) {
        rc = hr_override_set(override, "cache", "bypass");
        trial->options.override = override;
    }
    return rc == 0 && trial->workload != WRITE_AND_SYNC ? poison(trial->rig->memory, trial->size)
                                                        : rc;
}

enum status measure(const struct rig *rig, enum workload workload, uint64_t size,
                    struct measurement *measurement)
{
    struct trial trial = {.rig = rig,
                          .workload = workload,
                          .size = size,
                          .fd = rig->fd,
                          .options = HR_OPTIONS_INIT,
                          .report = HR_REPORT_INIT};
    if (workload == WRITE_AND_SYNC && scratch_create(rig->folder, &trial.fd) != SUCCESS) {
        return FAILURE;
    }
    hr_override *override;
    bool failed = hr_override_new(NULL, &override) < 0 || prepare(&trial, override) < 0 ||
                  take_samples(&trial, measurement) < 0;
    enum status status =
        failed ? library_failure(rig->folder)
               : verify_bytes(trial.fd, NULL, "the benchmark's file", rig->memory, size, 0, false);
    hr_override_free(override);
    hr_close(trial.file);
    if (trial.fd != rig->fd) {
        close(trial.fd);
    }
    return status;
}
