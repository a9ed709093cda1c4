/* Gathers the facts that topics share, runs the topics, and draws a verdict from their findings. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "cufile/library.h"
#include "observe/check/mounts.h"
#include "observe/check/pci.h"
#include "observe/check/survey.h"
#include "observe/check/topics.h"

struct entry {
    hr_finding finding;
    bool doubts_verdict;
};

struct hr_check_result {
    struct hr_array entries;
    struct hr_array strings; /* that the findings point to */
    hr_verdict verdict;
};

static struct entry *entry_at(const hr_check_result *result, size_t index)
{
    return (struct entry *)result->entries.items + index;
}

void hr_note_finding(struct hr_survey *survey, hr_finding finding)
{
    const char **strings[] = {&finding.subject, &finding.value, &finding.meaning,
                              &finding.remedy,  &finding.gpu,   &finding.origin};
    for (size_t i = 0; i < HR_COUNT_OF(strings); i++) {
        if (*strings[i] != NULL) {
            char *copy = strdup(*strings[i]);
            *strings[i] = copy;
            survey->out_of_memory |= hr_array_keep(&survey->result->strings, copy) != 0;
        }
    }
    struct entry *entry =
        survey->out_of_memory ? NULL : hr_array_add(&survey->result->entries, sizeof *entry);
    if (entry == NULL) {
        survey->out_of_memory = true;
        return;
    }
    finding.topic = survey->topic;
    *entry = (struct entry){.finding = finding};
}

void hr_note(struct hr_survey *survey, hr_finding_status status, const char *subject,
             const char *value, const char *meaning, const char *remedy)
{
    hr_note_finding(survey, (hr_finding){.status = status,
                                         .subject = subject,
                                         .value = value,
                                         .meaning = meaning,
                                         .remedy = remedy});
}

void hr_note_unreadable(struct hr_survey *survey, const char *subject, const char *path)
{
    hr_note(survey, HR_FINDING_UNKNOWN, subject, "unknown",
            hr_survey_format(survey, "/%s is missing, unreadable or malformed.", path),
            "Run the check where it can be read, such as outside the container.");
}

void hr_doubt_verdict(struct hr_survey *survey)
{
    if (!survey->out_of_memory) {
        entry_at(survey->result, survey->result->entries.count - 1)->doubts_verdict = true;
    }
}

static const hr_finding *first_with(const hr_check_result *result, hr_finding_status status)
{
    for (size_t i = 0; i < result->entries.count; i++) {
        const struct entry *entry = entry_at(result, i);
        if (entry->finding.status == status &&
            (status != HR_FINDING_UNKNOWN || entry->doubts_verdict)) {
            return &entry->finding;
        }
    }
    return NULL;
}

/* Call it once, after the last finding. */
static void draw_verdict(hr_check_result *result)
{
    const hr_finding *problem = first_with(result, HR_FINDING_PROBLEM);
    const hr_finding *doubt = first_with(result, HR_FINDING_UNKNOWN);
    if (problem != NULL) {
        result->verdict = (hr_verdict){HR_GDS_IMPOSSIBLE, problem->meaning, problem};
    } else if (doubt != NULL) {
        result->verdict = (hr_verdict){HR_GDS_UNKNOWN, doubt->meaning, doubt};
    } else {
        result->verdict = (hr_verdict){
            HR_GDS_POSSIBLE,
            "The GPU, its driver, cuFile, the kernel and at least one file system are ready.",
            first_with(result, HR_FINDING_WARNING)};
    }
}

const hr_finding *hr_check_finding(const hr_check_result *result, size_t index)
{
    return index < result->entries.count ? &entry_at(result, index)->finding : NULL;
}

const hr_verdict *hr_check_verdict(const hr_check_result *result)
{
    return &result->verdict;
}

void hr_check_free(hr_check_result *result)
{
    if (result == NULL) {
        return;
    }
    hr_array_free_kept(&result->strings);
    free(result->entries.items);
    free(result);
}

const char *hr_finding_status_name(int status)
{
    static const char *const names[] = {
        [HR_FINDING_OK] = "ok",           [HR_FINDING_INFO] = "info",
        [HR_FINDING_WARNING] = "warning", [HR_FINDING_PROBLEM] = "problem",
        [HR_FINDING_UNKNOWN] = "unknown",
    };
    return status >= 0 && (size_t)status < HR_COUNT_OF(names) ? names[status] : NULL;
}

/* The first problem decides the verdict, so what must be mended first comes first. */
static const struct {
    const char *name;
    void (*examine)(struct hr_survey *survey);
} topics[] = {
    {"gpu", hr_examine_gpus},
    {"driver", hr_examine_driver},
    {"direct_path", hr_examine_direct_path},
    {"nvidia_fs", hr_examine_nvidia_fs},
    {"p2pdma", hr_examine_p2pdma},
    {"cufile", hr_examine_cufile},
    {"iommu", hr_examine_iommu},
    {"acs", hr_examine_acs},
    {"distance", hr_examine_distances},
    {"file_systems", hr_examine_file_systems},
    {"limits", hr_examine_limits},
    {"io_uring", hr_examine_io_uring},
    {"cufile_settings", hr_examine_cufile_settings},
};

/* A mistyped root would otherwise pass for a machine of which nothing is known. */
static int require_folder(const char *root)
{
    int fd = open(*root != '\0' ? root : "/", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        hr_fail_errno(errno);
        return hr_fail_during("check", root);
    }
    close(fd);
    return 0;
}

static void gather_facts(struct hr_survey *survey)
{
    survey->has_procfs = hr_survey_has(survey, "proc", "self");
    survey->in_container = hr_survey_has(survey, ".", ".dockerenv") ||
                           hr_survey_has(survey, "run", ".containerenv") ||
                           hr_survey_has(survey, "run", "secrets/kubernetes.io");
    survey->has_udev = hr_survey_has(survey, "run", "udev");
    survey->nvidia_fs = hr_nvidia_fs_state(survey->root);
    survey->kernel_p2pdma = hr_kernel_has_p2pdma(survey);
    const char *driver = hr_survey_text(survey, "proc/driver/nvidia", "version");
    survey->is_arm = driver != NULL && strstr(driver, "aarch64") != NULL;
    if (hr_cufile_config_load(survey->root, &survey->config) < 0) {
        hr_error_save(&survey->config_error);
        survey->out_of_memory |= survey->config_error.code == -ENOMEM;
    }
    if (hr_cufile_load() < 0) {
        hr_error_save(&survey->cufile_error);
    }
}

int hr_check(const char *root, hr_check_result **result)
{
    if (result == NULL) {
        return hr_fail_argument("hr_check was given NULL for its result");
    }
    *result = NULL;
    root = root != NULL ? root : hr_system_root();
    int rc = require_folder(root);
    if (rc < 0) {
        return rc;
    }
    struct hr_survey survey = {.root = strcmp(root, "/") == 0 ? "" : root,
                               .result = calloc(1, sizeof(hr_check_result))};
    if (survey.result == NULL) {
        return hr_fail_no_memory();
    }
    gather_facts(&survey);
    struct hr_pci pci = hr_pci_scan(&survey);
    survey.pci = &pci;
    struct hr_mounts mounts = hr_mounts_read(&survey);
    survey.mounts = &mounts;
    for (size_t i = 0; i < HR_COUNT_OF(topics) && !survey.out_of_memory; i++) {
        survey.topic = topics[i].name;
        topics[i].examine(&survey);
    }
    hr_cufile_config_free(&survey.config);
    hr_array_free_kept(&survey.scratch);
    if (survey.out_of_memory) {
        hr_check_free(survey.result);
        return hr_fail_no_memory();
    }
    draw_verdict(survey.result);
    *result = survey.result;
    return 0;
}
