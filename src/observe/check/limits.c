/* What a container, a cgroup or a resource limit leaves to this process. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/resources.h"
#include "observe/check/topics.h"

#define NO_LIMIT UINT64_MAX

static void note_container(struct hr_survey *survey)
{
    if (survey->in_container) {
        hr_note(survey, HR_FINDING_INFO, "container", "yes",
                "GDS needs the host's /run/udev in here, and /dev/nvidia-fs* to use nvidia-fs.",
                NULL);
    } else {
        hr_note(survey, HR_FINDING_INFO, "container", "no sign of one",
                "The files that Docker, Podman and Kubernetes leave are absent.", NULL);
    }
}

static void note_cpu_quota(struct hr_survey *survey)
{
    const char *subject = "CPU quota";
    uint64_t cores = hr_measure_cpu_quota(survey->root);
    if (cores != NO_LIMIT) {
        hr_note(survey, HR_FINDING_INFO, subject,
                hr_survey_format(survey, "%" PRIu64 " %s", cores, cores == 1 ? "core" : "cores"),
                "Routes through host memory use the CPU, so the quota may bound their rate.",
                "If reads are slow, raise the CPU limit of the container or the job.");
    } else if (hr_survey_text(survey, "proc/self", "cgroup") == NULL) {
        hr_note_unreadable(survey, subject, "proc/self/cgroup");
    } else if (!hr_survey_has(survey, "sys/fs", "cgroup")) {
        hr_note_unreadable(survey, subject, "sys/fs/cgroup");
    } else {
        hr_note(survey, HR_FINDING_OK, subject, "none", "No cgroup rations CPU time.", NULL);
    }
}

static void note_memory(struct hr_survey *survey)
{
    const char *subject = "available memory";
    uint64_t bytes = hr_measure_available_memory(survey->root);
    if (bytes == NO_LIMIT) {
        hr_note_unreadable(survey, subject, "proc/meminfo");
        return;
    }
    hr_note(survey, HR_FINDING_INFO, subject, hr_survey_format_size(survey, bytes),
            "The page cache and staging memory can take this much, within the cgroup's limit.",
            NULL);
}

static void note_locked_memory(struct hr_survey *survey)
{
    const char *subject = "locked memory";
    const char *limit = hr_survey_field(survey, "proc/self", "limits", "Max locked memory");
    if (limit != NULL && hr_starts_with(limit, "unlimited")) {
        hr_note(survey, HR_FINDING_OK, subject, "unlimited",
                "RDMA can register as much memory as it needs.", NULL);
        return;
    }
    if (limit == NULL || *limit < '0' || *limit > '9') {
        hr_note_unreadable(survey, subject, "proc/self/limits");
        return;
    }
    bool has_rdma = hr_survey_list(survey, "sys/class/infiniband").count > 0;
    hr_note(survey, has_rdma ? HR_FINDING_WARNING : HR_FINDING_INFO, subject,
            hr_survey_format_size(survey, strtoull(limit, NULL, 10)),
            "This bounds the memory that RDMA can register, but not what CUDA pins.",
            has_rdma ? "Lift it with `ulimit -l unlimited`, or Docker's `--ulimit memlock=-1`."
                     : NULL);
}

void hr_examine_limits(struct hr_survey *survey)
{
    note_container(survey);
    note_cpu_quota(survey);
    note_memory(survey);
    note_locked_memory(survey);
}
