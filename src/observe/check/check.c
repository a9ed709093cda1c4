/* Gathers the facts that topics share, and runs the topics. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "cufile/library.h"
#include "observe/check/mounts.h"
#include "observe/check/pci.h"
#include "observe/check/topics.h"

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
                               .result = hr_check_result_new()};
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
    hr_draw_verdict(survey.result);
    *result = survey.result;
    return 0;
}
