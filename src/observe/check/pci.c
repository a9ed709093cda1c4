#include "observe/check/pci.h"

#include <string.h>

#include "base/arith.h"

#define VENDOR_NVIDIA 0x10de
#define BASE_CLASS_NETWORK 0x02
#define BASE_CLASS_DISPLAY 0x03
#define SUBCLASS_NVME 0x0108
#define SUBCLASS_INFINIBAND 0x0c06

enum kind {
    UNIDENTIFIED,
    OTHER,
    GPU,
    NVME,
    NIC
};

bool hr_is_pci_address(const char *text)
{
    /* Domains behind Intel's VMD have a fifth digit. */
    static const struct {
        size_t fewest_digits;
        size_t most_digits;
        char end;
    } parts[] = {{4, 8, ':'}, {2, 2, ':'}, {2, 2, '.'}, {1, 1, '\0'}};
    for (size_t i = 0; i < HR_COUNT_OF(parts); i++) {
        size_t digits = strspn(text, "0123456789abcdef");
        if (digits < parts[i].fewest_digits || digits > parts[i].most_digits ||
            text[digits] != parts[i].end) {
            return false;
        }
        text += digits + 1;
    }
    return true;
}

static const char *folder_of(struct hr_survey *survey, const char *address)
{
    return hr_survey_format(survey, HR_PCI_DEVICES "/%s", address);
}

static enum kind identify(struct hr_survey *survey, const char *address)
{
    const char *folder = folder_of(survey, address);
    long class_code;
    long vendor;
    if (!hr_survey_number(survey, folder, "class", &class_code) ||
        !hr_survey_number(survey, folder, "vendor", &vendor)) {
        return UNIDENTIFIED;
    }
    if (class_code >> 16 == BASE_CLASS_DISPLAY && vendor == VENDOR_NVIDIA) {
        return GPU;
    }
    /* A card may have a hundred virtual functions, all in the same place as itself. */
    if (hr_survey_has(survey, folder, "physfn")) {
        return OTHER;
    }
    if (class_code >> 8 == SUBCLASS_NVME) {
        return NVME;
    }
    bool is_nic = class_code >> 16 == BASE_CLASS_NETWORK || class_code >> 8 == SUBCLASS_INFINIBAND;
    return is_nic ? NIC : OTHER;
}

/* The link's target runs .../pci0000:00/ROOT PORT/BRIDGE/.../DEVICE. */
static void trace_bridges(struct hr_survey *survey, struct hr_pci_device *device)
{
    const char *host_bridge = NULL;
    for (char *rest = hr_survey_link(survey, HR_PCI_DEVICES, device->address); rest != NULL;) {
        const char *part = strsep(&rest, "/");
        if (host_bridge == NULL) {
            host_bridge = hr_starts_with(part, "pci") && strchr(part, ':') != NULL ? part : NULL;
        } else if (strcmp(part, device->address) == 0) {
            device->host_bridge = host_bridge;
            return;
        } else if (hr_is_pci_address(part) && device->depth < HR_PCI_MAX_DEPTH) {
            device->bridges[device->depth++] = part;
        }
    }
    device->depth = 0;
}

static struct hr_pci_device locate(struct hr_survey *survey, const char *address)
{
    struct hr_pci_device device = {.address = address, .folder = folder_of(survey, address)};
    if (!hr_survey_number(survey, device.folder, "numa_node", &device.numa_node)) {
        device.numa_node = -1;
    }
    trace_bridges(survey, &device);
    return device;
}

static void add_gpu(struct hr_survey *survey, struct hr_pci *pci, const char *address)
{
    struct hr_pci_device gpu = locate(survey, address);
    gpu.name = hr_survey_format(survey, "GPU%zu", pci->gpu_count);
    pci->gpus[pci->gpu_count++] = gpu;
}

static void add_peer(struct hr_survey *survey, struct hr_pci *pci, const char *address,
                     const char *generic_name)
{
    static const char *const classes[] = {"nvme", "infiniband", "net"};
    struct hr_pci_device peer = locate(survey, address);
    struct hr_names names = {0};
    for (size_t i = 0; i < HR_COUNT_OF(classes) && names.count == 0; i++) {
        names = hr_survey_list(survey, hr_survey_format(survey, "%s/%s", peer.folder, classes[i]));
    }
    peer.name = names.count > 0 ? names.items[0] : generic_name;
    pci->peers[pci->peer_count++] = peer;
}

struct hr_pci hr_pci_scan(struct hr_survey *survey)
{
    struct hr_names all = hr_survey_list(survey, HR_PCI_DEVICES);
    struct hr_names driven = hr_survey_list(survey, HR_DRIVER_GPUS);
    enum kind *kinds = hr_survey_alloc(survey, all.count, sizeof *kinds);
    struct hr_pci pci = {
        .gpus = hr_survey_alloc(survey, hr_max(all.count, driven.count), sizeof *pci.gpus),
        .peers = hr_survey_alloc(survey, all.count, sizeof *pci.peers),
        .is_complete = all.is_readable,
    };
    if (kinds == NULL || pci.gpus == NULL || pci.peers == NULL) {
        return pci;
    }
    for (size_t i = 0; i < all.count; i++) {
        kinds[i] = identify(survey, all.items[i]);
        pci.is_complete &= kinds[i] != UNIDENTIFIED;
        if (kinds[i] == GPU) {
            add_gpu(survey, &pci, all.items[i]);
        } else if (kinds[i] == NVME) {
            add_peer(survey, &pci, all.items[i], "NVMe");
        }
    }
    for (size_t i = 0; i < all.count; i++) {
        if (kinds[i] == NIC) {
            add_peer(survey, &pci, all.items[i], "NIC");
        }
    }
    /* Some sandboxes hide the bus but pass the driver's own list through. */
    if (pci.gpu_count == 0) {
        for (size_t i = 0; i < driven.count; i++) {
            add_gpu(survey, &pci, driven.items[i]);
        }
    }
    return pci;
}

size_t hr_pci_shared_depth(const struct hr_pci_device *a, const struct hr_pci_device *b)
{
    size_t depth = 0;
    while (depth < a->depth && depth < b->depth &&
           strcmp(a->bridges[depth], b->bridges[depth]) == 0) {
        depth++;
    }
    return depth;
}

bool hr_pci_require_pairs(struct hr_survey *survey, const char *subject)
{
    const struct hr_pci *pci = survey->pci;
    if (pci->gpu_count > 0 && pci->peer_count > 0) {
        return true;
    }
    if (pci->is_complete) {
        hr_note(survey, HR_FINDING_INFO, subject, "none",
                pci->gpu_count == 0 ? "There is no GPU for data to travel to."
                                    : "There is no NVMe device or NIC for data to come from.",
                NULL);
    } else {
        hr_note_unreadable(survey, subject, HR_PCI_DEVICES);
    }
    return false;
}
