/* The two ways in which the kernel can let storage reach a GPU: nvidia-fs and PCI P2PDMA. */
#include <string.h>

#include "observe/check/topics.h"

#define NVIDIA_FS_FOLDER "proc/driver/nvidia-fs"

static const char load_nvidia_fs[] =
    "Install NVIDIA's nvidia-fs package, and run `modprobe nvidia-fs` as root.";

static bool wants_p2pdma(const struct hr_survey *survey)
{
    return hr_cufile_config_flag(&survey->config, "properties.use_pci_p2pdma");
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
    if (survey->kernel_p2pdma != HR_ANSWER_YES) {
        return load_nvidia_fs;
    }
    return hr_survey_format(survey,
                            "%s Or, for NVMe, set properties.use_pci_p2pdma and "
                            "block.nvme.use_pci_p2pdma to true in %s.",
                            load_nvidia_fs, survey->config.path);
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
    const char *obstacle = hr_gds_obstacle(survey->root, &survey->config);
    if (obstacle != NULL) {
        hr_note(
            survey, HR_FINDING_PROBLEM, subject, "none",
            hr_survey_format(survey, "cuFile could only copy through host memory: %s.", obstacle),
            how_to_clear_obstacle(survey));
        return;
    }
    bool by_nvidia_fs = survey->nvidia_fs == HR_NVIDIA_FS_USABLE;
    bool by_p2pdma = wants_p2pdma(survey) && survey->kernel_p2pdma == HR_ANSWER_YES;
    if (!by_nvidia_fs && !by_p2pdma) {
        hr_note(survey, HR_FINDING_UNKNOWN, subject, "unknown",
                "GDS depends on P2PDMA here, and the kernel does not show whether it has that.",
                "Look for CONFIG_PCI_P2PDMA=y in the kernel's configuration.");
        hr_doubt_verdict(survey);
        return;
    }
    const char *either = by_nvidia_fs ? "nvidia-fs" : "P2PDMA";
    hr_note(survey, HR_FINDING_OK, subject,
            by_nvidia_fs && by_p2pdma ? "nvidia-fs, P2PDMA" : either,
            "The kernel can let storage reach GPU memory, and cuFile's settings allow it.", NULL);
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
                    "GDS needs this module, except where P2PDMA serves the storage.",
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
    if (survey->kernel_p2pdma == HR_ANSWER_UNKNOWN) {
        hr_note_unreadable(survey, "kernel", "proc/kallsyms");
    } else if (survey->kernel_p2pdma == HR_ANSWER_YES) {
        hr_note(survey, HR_FINDING_OK, "kernel", "supported",
                "P2PDMA gives NVMe devices a direct path without nvidia-fs or a patched driver.",
                NULL);
    } else {
        hr_note(survey, wants_p2pdma(survey) ? HR_FINDING_WARNING : HR_FINDING_INFO, "kernel",
                "not supported", "The kernel was built without P2PDMA, so GDS needs nvidia-fs.",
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
    if (wants_p2pdma(survey)) {
        hr_note(survey, HR_FINDING_OK, "cuFile", "on",
                "cuFile tries P2PDMA for each kind of storage whose own key is on too.", NULL);
        note_static_bar1(survey);
    } else {
        hr_note(survey, HR_FINDING_INFO, "cuFile", "off", "cuFile does not try P2PDMA.",
                "To use it, set properties.use_pci_p2pdma and the storage's own key, such as "
                "block.nvme.use_pci_p2pdma, to true in cufile.json.");
    }
}
