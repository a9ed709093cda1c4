/* The GPUs, their BAR1 windows and their driver. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arith.h"
#include "observe/check/pci.h"
#include "observe/check/topics.h"

#define DRIVER_FOLDER "proc/driver/nvidia"
#define OLDEST_DRIVER 525
#define PCI_BAR_COUNT 6
#define RESOURCE_IS_MEMORY 0x200

/* What a GPU gets when the firmware does not resize its BARs. */
#define SMALL_BAR1 (256 * HR_MIB)

static void note_gpu(struct hr_survey *survey, const struct hr_pci_device *gpu)
{
    const char *folder = hr_survey_format(survey, HR_DRIVER_GPUS "/%s", gpu->address);
    const char *model = hr_survey_field(survey, folder, "information", "Model:");
    const char *node =
        gpu->numa_node >= 0 ? hr_survey_format(survey, ", NUMA node %ld", gpu->numa_node) : "";
    const char *value = hr_survey_format(
        survey, "%s at %s%s", model != NULL ? model : "unknown model", gpu->address, node);
    if (model == NULL) {
        hr_note(survey, HR_FINDING_UNKNOWN, gpu->name, value,
                "NVIDIA's driver does not describe it: it has another driver or none, or it is "
                "hidden from this container.",
                "To use it, bind it to NVIDIA's driver and give it to the container.");
    } else if (strstr(model, "GeForce") != NULL) {
        hr_note(survey, HR_FINDING_WARNING, gpu->name, value,
                "NVIDIA supports GDS on data-centre and workstation GPUs, not on GeForce.",
                "Use such a GPU for GDS. The other routes work on this one.");
    } else {
        hr_note(survey, HR_FINDING_OK, gpu->name, value, "NVIDIA's driver runs it.", NULL);
    }
}

/* BAR1 is the second memory window. Its line varies, since a 64-bit BAR0 takes two. 0 if absent. */
static uint64_t bar1_size(struct hr_survey *survey, const struct hr_pci_device *gpu)
{
    char *rest = hr_survey_text(survey, gpu->folder, "resource");
    unsigned windows = 0;
    for (unsigned bar = 0; bar < PCI_BAR_COUNT && rest != NULL; bar++) {
        char *line = strsep(&rest, "\n");
        uint64_t first = strtoull(line, &line, 16);
        uint64_t last = strtoull(line, &line, 16);
        uint64_t flags = strtoull(line, NULL, 16);
        if ((flags & RESOURCE_IS_MEMORY) != 0 && last > first && ++windows == 2) {
            return last - first + 1;
        }
    }
    return 0;
}

static void note_bar1(struct hr_survey *survey, const struct hr_pci_device *gpu)
{
    const char *subject = hr_survey_format(survey, "%s BAR1", gpu->name);
    uint64_t size = bar1_size(survey, gpu);
    if (size == 0) {
        hr_note_unreadable(survey, subject, hr_survey_format(survey, "%s/resource", gpu->folder));
    } else if (size <= SMALL_BAR1) {
        hr_note(survey, HR_FINDING_WARNING, subject, hr_survey_format_size(survey, size),
                "Storage reaches GPU memory only through this window, which all processes share. "
                "Buffers that do not fit in it take an extra copy.",
                "Turn on resizable BAR and decoding above 4 GB in the firmware.");
    } else {
        hr_note(survey, HR_FINDING_OK, subject, hr_survey_format_size(survey, size),
                "Storage can reach this much GPU memory at once.", NULL);
    }
}

void hr_examine_gpus(struct hr_survey *survey)
{
    const struct hr_pci *pci = survey->pci;
    for (size_t i = 0; i < pci->gpu_count; i++) {
        note_gpu(survey, &pci->gpus[i]);
    }
    for (size_t i = 0; i < pci->gpu_count; i++) {
        note_bar1(survey, &pci->gpus[i]);
    }
    if (pci->gpu_count > 0) {
        return;
    }
    if (pci->is_complete) {
        hr_note(survey, HR_FINDING_PROBLEM, "GPUs", "none",
                "There is no NVIDIA GPU on the PCI bus.",
                "Use a machine with one for GDS. Transfers to host memory work here.");
    } else {
        hr_note_unreadable(survey, "GPUs", HR_PCI_DEVICES);
        hr_doubt_verdict(survey);
    }
}

/* The words around the version differ between the open and the proprietary module. */
static const char *find_version(struct hr_survey *survey, const char *banner)
{
    while (*banner != '\0') {
        size_t length = strcspn(banner, " ");
        if (strspn(banner, "0123456789.") == length && memchr(banner, '.', length) != NULL) {
            return hr_survey_format(survey, "%.*s", (int)length, banner);
        }
        banner += length + (banner[length] != '\0');
    }
    return NULL;
}

static void note_module(struct hr_survey *survey)
{
    const char *banner = hr_survey_field(survey, DRIVER_FOLDER, "version", "NVRM version:");
    const char *version = banner != NULL ? find_version(survey, banner) : NULL;
    if (version == NULL) {
        hr_note_unreadable(survey, "module", DRIVER_FOLDER "/version");
        hr_doubt_verdict(survey);
    } else if (strtol(version, NULL, 10) < OLDEST_DRIVER) {
        hr_note(survey, HR_FINDING_UNKNOWN, "module", version,
                "With a driver this old, Headrace reaches GPU memory only through NVIDIA's forward "
                "compatibility package for CUDA 12.",
                "Install driver 525 or later.");
        hr_doubt_verdict(survey);
    } else if (strstr(banner, "Open Kernel Module") != NULL) {
        hr_note(survey, HR_FINDING_OK, "module", hr_survey_format(survey, "%s, open", version),
                "This is the open kernel module, which GDS needs.", NULL);
    } else {
        hr_note(survey, HR_FINDING_WARNING, "module",
                hr_survey_format(survey, "%s, proprietary", version),
                "P2PDMA and current releases of nvidia-fs work only with the open kernel module.",
                "Install the open variant of NVIDIA's driver.");
    }
}

static void note_control_device(struct hr_survey *survey)
{
    if (hr_survey_can_access(survey, "dev/nvidiactl", R_OK | W_OK)) {
        return;
    }
    /* Outside a container, CUDA has a helper that makes a missing device on first use. */
    bool may_appear = !survey->in_container && !hr_survey_has(survey, "dev", "nvidiactl");
    hr_note(survey, may_appear ? HR_FINDING_WARNING : HR_FINDING_PROBLEM, "/dev/nvidiactl",
            "cannot be opened", "CUDA cannot reach the driver without /dev/nvidiactl.",
            survey->in_container
                ? "Start the container with its GPUs, as `docker run --gpus all` does."
                : "Run nvidia-modprobe, and let this user read and write /dev/nvidia*.");
}

void hr_examine_driver(struct hr_survey *survey)
{
    if (!survey->has_procfs) {
        hr_note_unreadable(survey, "module", "proc");
        hr_doubt_verdict(survey);
    } else if (!hr_survey_can_access(survey, DRIVER_FOLDER, F_OK)) {
        hr_note(survey, HR_FINDING_PROBLEM, "module", "not loaded",
                "NVIDIA's driver is not loaded, so no GPU can be used.",
                "Install NVIDIA's open kernel module, and run `modprobe nvidia` as root.");
    } else {
        note_module(survey);
        note_control_device(survey);
    }
}
