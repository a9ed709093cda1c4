/* The ways in which storage can reach a GPU: nvidia-fs, PCI P2PDMA or C2C, and user-space RDMA. */
#include <stdio.h>
#include <string.h>

#include "observe/check/mounts.h"
#include "observe/check/topics.h"

#define NVIDIA_FS_FOLDER "proc/driver/nvidia-fs"

static const char load_nvidia_fs[] =
    "Install NVIDIA's nvidia-fs package, and run `modprobe nvidia-fs` as root.";

enum hr_answer hr_kernel_has_p2pdma(struct hr_survey *survey)
{
    FILE *symbols = fopen(hr_survey_format(survey, "%s/proc/kallsyms", survey->root), "re");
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

static const char *how_to_reach_nvidia_fs(const struct hr_survey *survey)
{
    return survey->in_container ? "Give the container each /dev/nvidia-fs* device."
                                : "Let this user read and write /dev/nvidia-fs*.";
}

static const char *how_to_clear_obstacle(struct hr_survey *survey)
{
    const char *forced = "properties.force_compat_mode";
    if (hr_cufile_config_flag(&survey->config, forced)) {
        const char *origin = hr_cufile_config_find(&survey->config, forced)->origin;
        return strcmp(origin, "file") == 0
                   ? hr_survey_format(survey, "Set %s to false in %s.", forced, survey->config.path)
                   : hr_survey_format(survey, "Unset %s.", origin);
    }
    if (survey->nvidia_fs == HR_NVIDIA_FS_UNREACHABLE) {
        return how_to_reach_nvidia_fs(survey);
    }
    if (survey->kernel_p2pdma != HR_ANSWER_YES && !survey->is_arm) {
        return load_nvidia_fs;
    }
    return hr_survey_format(survey,
                            "%s Or, for NVMe, set properties.use_pci_p2pdma and "
                            "block.nvme.use_pci_p2pdma to true in %s.",
                            load_nvidia_fs, survey->config.path);
}

/* Returns false if nothing suggests such a file system. */
static bool note_user_rdma(struct hr_survey *survey, const char *subject, const char *lack)
{
    const struct hr_mount *mount = hr_mounts_find_user_rdma(survey->mounts);
    if (mount == NULL && !hr_has_rdma_addresses(&survey->config)) {
        return false;
    }
    hr_note(survey, HR_FINDING_UNKNOWN, subject, "RDMA from user space",
            hr_survey_format(survey, "%s may have GDS by RDMA from user space, although %s.",
                             mount != NULL ? mount->point : "Storage that cufile.json names", lack),
            HR_ASK_CUFILE);
    hr_doubt_verdict(survey);
    return true;
}

/* The judgement that transfers go by, in their words. */
void hr_examine_direct_path(struct hr_survey *survey)
{
    const char *subject = "storage to GPU";
    if (survey->config_error.code < 0) {
        hr_note(survey, HR_FINDING_PROBLEM, subject, "none",
                hr_survey_format(survey, "cuFile cannot start: %s.", survey->config_error.cause),
                "Correct that file, or name another in CUFILE_ENV_PATH_JSON.");
        return;
    }
    const char *ban = hr_gds_ban(&survey->config);
    const char *lack = hr_gds_lack(survey->root, &survey->config);
    if (ban == NULL && lack != NULL && note_user_rdma(survey, subject, lack)) {
        return;
    }
    const char *obstacle = ban != NULL ? ban : lack;
    if (obstacle != NULL) {
        hr_note(
            survey, HR_FINDING_PROBLEM, subject, "none",
            hr_survey_format(survey, "cuFile could only copy through host memory: %s.", obstacle),
            how_to_clear_obstacle(survey));
        return;
    }
    bool by_nvidia_fs = survey->nvidia_fs == HR_NVIDIA_FS_USABLE;
    bool by_p2pdma =
        hr_wants_p2pdma(&survey->config) && hr_has_p2pdma_or_c2c(survey) == HR_ANSWER_YES;
    if (!by_nvidia_fs && !by_p2pdma) {
        hr_note(survey, HR_FINDING_UNKNOWN, subject, "unknown",
                "GDS depends on P2PDMA here, and the kernel does not show that it has that.",
                "Look for CONFIG_PCI_P2PDMA=y in the kernel's configuration. " HR_ASK_CUFILE);
        hr_doubt_verdict(survey);
        return;
    }
    const char *peer_path = hr_peer_path_name(survey);
    const char *either = by_nvidia_fs ? "nvidia-fs" : peer_path;
    hr_note(survey, HR_FINDING_OK, subject,
            by_nvidia_fs && by_p2pdma ? hr_survey_format(survey, "nvidia-fs, %s", peer_path)
                                      : either,
            "The kernel can let storage reach GPU memory, and cuFile's settings allow it.", NULL);
}

/* A missing symbol is no proof, since the check cannot know every kernel that cuFile accepts. */
enum hr_answer hr_has_p2pdma_or_c2c(const struct hr_survey *survey)
{
    return survey->is_arm || survey->kernel_p2pdma == HR_ANSWER_YES ? HR_ANSWER_YES
                                                                    : HR_ANSWER_UNKNOWN;
}

const char *hr_peer_path_name(const struct hr_survey *survey)
{
    return survey->is_arm ? "C2C" : "P2PDMA";
}

/* Each line is "name: version", so the names with their separators take no more room. */
const char *hr_nvidia_fs_drivers(struct hr_survey *survey)
{
    char *rest = hr_survey_text(survey, NVIDIA_FS_FOLDER, "modules");
    char *names = rest != NULL ? hr_survey_alloc(survey, strlen(rest) + 1, 1) : NULL;
    for (char *end = names; end != NULL && rest != NULL && *rest != '\0';) {
        char *line = strsep(&rest, "\n");
        const char *name = strsep(&line, ":");
        if (line == NULL) {
            return NULL;
        }
        end = stpcpy(stpcpy(end, end != names ? ", " : ""), name);
    }
    return names;
}

static void note_storage_drivers(struct hr_survey *survey)
{
    const char *subject = "storage drivers";
    const char *names = hr_nvidia_fs_drivers(survey);
    if (names == NULL) {
        hr_note_unreadable(survey, subject, NVIDIA_FS_FOLDER "/modules");
    } else {
        hr_note(survey, HR_FINDING_INFO, subject, *names != '\0' ? names : "none",
                "nvidia-fs serves only the storage drivers that have registered with it.", NULL);
    }
}

void hr_examine_nvidia_fs(struct hr_survey *survey)
{
    if (survey->nvidia_fs == HR_NVIDIA_FS_ABSENT) {
        if (survey->has_procfs) {
            hr_note(survey, HR_FINDING_INFO, "module", "not loaded",
                    "GDS needs this module, except where P2PDMA, C2C or RDMA from user space "
                    "serves the storage.",
                    load_nvidia_fs);
        } else {
            hr_note_unreadable(survey, "module", "proc");
        }
        return;
    }
    const char *version = hr_survey_field(survey, NVIDIA_FS_FOLDER, "version", "version:");
    const char *value = version != NULL ? version : "unknown version";
    if (survey->nvidia_fs == HR_NVIDIA_FS_USABLE) {
        hr_note(survey, HR_FINDING_OK, "module", value,
                "It is loaded, and this process can open its device.", NULL);
    } else {
        hr_note(survey, HR_FINDING_WARNING, "module", value,
                "It is loaded, but this process cannot open /dev/nvidia-fs0.",
                how_to_reach_nvidia_fs(survey));
    }
    note_storage_drivers(survey);
}

static void note_kernel_support(struct hr_survey *survey)
{
    if (survey->is_arm) {
        hr_note(survey, HR_FINDING_INFO, "kernel", "not needed",
                "On Grace, the settings for P2PDMA turn on the C2C link in its place.", NULL);
    } else if (survey->kernel_p2pdma == HR_ANSWER_UNKNOWN) {
        hr_note_unreadable(survey, "kernel", "proc/kallsyms");
    } else if (survey->kernel_p2pdma == HR_ANSWER_YES) {
        hr_note(survey, HR_FINDING_OK, "kernel", "supported",
                "P2PDMA gives NVMe devices a direct path without nvidia-fs or a patched driver.",
                NULL);
    } else {
        hr_note(survey, hr_wants_p2pdma(&survey->config) ? HR_FINDING_WARNING : HR_FINDING_INFO,
                "kernel", "not supported",
                "The kernel was built without P2PDMA, so GDS needs nvidia-fs.",
                "For P2PDMA, run Linux 6.2 or later with CONFIG_PCI_P2PDMA.");
    }
}

static void note_static_bar1(struct hr_survey *survey)
{
    const char *subject = "static BAR1";
    const char *options =
        hr_survey_field(survey, "proc/driver/nvidia", "params", "RegistryDwords:");
    if (options == NULL) {
        hr_note_unreadable(survey, subject, "proc/driver/nvidia/params");
    } else if (strcasestr(options, "RMForceStaticBar1=1") != NULL) {
        hr_note(survey, HR_FINDING_OK, subject, "forced",
                "The driver keeps GPU memory mapped in BAR1, as P2PDMA needs.", NULL);
    } else {
        hr_note(survey, HR_FINDING_WARNING, subject, "not forced",
                "P2PDMA needs GPU memory to stay mapped in BAR1, which the driver may not choose.",
                "Load the nvidia module with "
                "NVreg_RegistryDwords=\"RMForceStaticBar1=1;RmForceDisableIomapWC=1\".");
    }
}

void hr_examine_p2pdma(struct hr_survey *survey)
{
    note_kernel_support(survey);
    if (hr_wants_p2pdma(&survey->config)) {
        hr_note(survey, HR_FINDING_OK, "cuFile", "on",
                "cuFile tries P2PDMA for each kind of storage whose own key is on too.", NULL);
        if (!survey->is_arm) {
            note_static_bar1(survey);
        }
    } else {
        hr_note(survey, HR_FINDING_INFO, "cuFile", "off", "cuFile does not try P2PDMA.",
                "To use it, set properties.use_pci_p2pdma and the storage's own key, such as "
                "block.nvme.use_pci_p2pdma, to true in cufile.json.");
    }
}
