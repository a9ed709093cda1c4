/* How far each NVMe device and NIC is from each GPU. */
#include <string.h>

#include "observe/check/pci.h"
#include "observe/check/topics.h"

enum distance {
    PIX,
    PXB,
    PHB,
    SYS,
    UNKNOWN
};

static const hr_finding findings[] = {
    [PIX] = {.status = HR_FINDING_OK,
             .value = "PIX",
             .meaning = "Data crosses one PCIe switch, the shortest way."},
    [PXB] = {.status = HR_FINDING_OK,
             .value = "PXB",
             .meaning = "Data crosses several PCIe switches, but not the CPU."},
    [PHB] = {.status = HR_FINDING_INFO,
             .value = "PHB",
             .meaning = "Data crosses a CPU's host bridges, which may limit the rate.",
             .remedy = "Pair the GPU with a device at PIX or PXB, if it has one."},
    [SYS] = {.status = HR_FINDING_INFO,
             .value = "SYS",
             .meaning = "Data crosses the link between NUMA nodes, the slowest way.",
             .remedy = "Pair the GPU with a device on its own node."},
    [UNKNOWN] = {.status = HR_FINDING_UNKNOWN,
                 .value = "unknown",
                 .meaning = "sysfs does not show the place or the NUMA node of one of the two.",
                 .remedy = "Run the check on the host, or consult the board's block diagram."},
};

static enum distance measure(const struct hr_pci_device *a, const struct hr_pci_device *b,
                             bool has_one_node)
{
    if (a->host_bridge == NULL || b->host_bridge == NULL) {
        return UNKNOWN;
    }
    size_t shared = hr_pci_shared_depth(a, b);
    if (shared > 0) {
        /* Within one switch, each device has only a downstream port to itself. */
        return a->depth <= shared + 1 && b->depth <= shared + 1 ? PIX : PXB;
    }
    if (strcmp(a->host_bridge, b->host_bridge) == 0) {
        return PHB;
    }
    if (a->numa_node >= 0 && b->numa_node >= 0) {
        return a->numa_node == b->numa_node ? PHB : SYS;
    }
    return has_one_node ? PHB : UNKNOWN;
}

static bool is_far_from_all(const struct hr_pci *pci, const struct hr_pci_device *gpu)
{
    for (size_t i = 0; i < pci->peer_count; i++) {
        if (measure(gpu, &pci->peers[i], false) != SYS) {
            return false;
        }
    }
    return true;
}

void hr_examine_distances(struct hr_survey *survey)
{
    if (!hr_pci_require_pairs(survey, "pairs")) {
        return;
    }
    const struct hr_pci *pci = survey->pci;
    const char *nodes = hr_survey_text(survey, "sys/devices/system/node", "online");
    bool has_one_node = nodes != NULL && strcmp(nodes, "0") == 0;
    for (size_t i = 0; i < pci->peer_count; i++) {
        const struct hr_pci_device *peer = &pci->peers[i];
        const char *subject = hr_survey_format(survey, "%s at %s", peer->name, peer->address);
        for (size_t gpu = 0; gpu < pci->gpu_count; gpu++) {
            hr_finding finding = findings[measure(&pci->gpus[gpu], peer, has_one_node)];
            finding.subject = subject;
            finding.gpu = pci->gpus[gpu].name;
            hr_note_finding(survey, finding);
        }
    }
    for (size_t gpu = 0; gpu < pci->gpu_count; gpu++) {
        if (is_far_from_all(pci, &pci->gpus[gpu])) {
            hr_note(survey, HR_FINDING_WARNING, pci->gpus[gpu].name, "no device on its node",
                    "All direct transfers of such a GPU cross the link between NUMA nodes.",
                    "Move an NVMe device or a NIC to a slot of the GPU's node.");
        }
    }
}
