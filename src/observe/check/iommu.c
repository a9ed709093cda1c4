/* Whether an IOMMU translates the addresses that devices use to reach the GPUs. */
#include <string.h>

#include "base/arith.h"
#include "observe/check/pci.h"
#include "observe/check/topics.h"

#define IOMMU_CLASS "sys/class/iommu"

/* From best to worst, since the worst device decides. */
enum mode {
    NOT_ATTACHED,
    PASSTHROUGH,
    UNKNOWN,
    TRANSLATING
};

static enum mode mode_of(struct hr_survey *survey, const struct hr_pci_device *device)
{
    if (!hr_survey_has(survey, device->folder, "iommu_group")) {
        return NOT_ATTACHED;
    }
    const char *type = hr_survey_text(survey, device->folder, "iommu_group/type");
    if (type != NULL && strcmp(type, "identity") == 0) {
        return PASSTHROUGH;
    }
    return type != NULL && hr_starts_with(type, "DMA") ? TRANSLATING : UNKNOWN;
}

/* The kernel's default is a build option, so a line that says nothing settles nothing. */
static enum mode mode_on_command_line(struct hr_survey *survey)
{
    const char *line = hr_survey_text(survey, "proc", "cmdline");
    if (line == NULL) {
        return UNKNOWN;
    }
    if (hr_has_word(line, " ", "iommu=pt") || hr_has_word(line, " ", "iommu.passthrough=1")) {
        return PASSTHROUGH;
    }
    bool translates =
        hr_has_word(line, " ", "iommu=nopt") || hr_has_word(line, " ", "iommu.passthrough=0");
    return translates ? TRANSLATING : UNKNOWN;
}

static enum mode worst_mode(struct hr_survey *survey)
{
    const struct hr_pci *pci = survey->pci;
    uint64_t worst = NOT_ATTACHED;
    for (size_t i = 0; i < pci->gpu_count; i++) {
        worst = hr_max(worst, mode_of(survey, &pci->gpus[i]));
    }
    for (size_t i = 0; i < pci->peer_count; i++) {
        worst = hr_max(worst, mode_of(survey, &pci->peers[i]));
    }
    return (enum mode)worst;
}

void hr_examine_iommu(struct hr_survey *survey)
{
    struct hr_names units = hr_survey_list(survey, IOMMU_CLASS);
    enum mode mode = worst_mode(survey);
    if (mode == NOT_ATTACHED && !units.is_readable) {
        hr_note_unreadable(survey, "mode", IOMMU_CLASS);
        return;
    }
    if (mode == UNKNOWN || (mode == NOT_ATTACHED && units.count > 0)) {
        mode = mode_on_command_line(survey);
    }
    switch (mode) {
    case NOT_ATTACHED:
        hr_note(survey, HR_FINDING_OK, "mode", "off",
                "This kernel does not translate the addresses that devices use. A virtual "
                "machine's host still may.",
                NULL);
        break;
    case PASSTHROUGH:
        hr_note(survey, HR_FINDING_INFO, "mode", "passthrough",
                "The IOMMU is on, but leaves the devices' addresses as they are.",
                "If GDS fails or is slow on x86, boot with intel_iommu=off or amd_iommu=off.");
        break;
    case UNKNOWN:
        hr_note(survey, HR_FINDING_UNKNOWN, "mode", "unknown",
                "The IOMMU is on, but the kernel does not show whether it translates addresses.",
                "Look for the default domain type in the kernel's log.");
        break;
    case TRANSLATING:
        hr_note(survey, HR_FINDING_WARNING, "mode", "translating",
                "Traffic between devices must go up to the CPU to be translated. On x86 that "
                "slows GDS, or breaks it.",
                "If the machine can do without that isolation, boot with iommu=pt, or with "
                "intel_iommu=off or amd_iommu=off.");
        break;
    }
}
