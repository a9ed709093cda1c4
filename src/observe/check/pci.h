/* The GPUs, the devices that could send them data, and where each hangs in the PCI tree. */
#ifndef HR_OBSERVE_CHECK_PCI_H
#define HR_OBSERVE_CHECK_PCI_H

#include "observe/check/survey.h"

#define HR_PCI_DEVICES "sys/bus/pci/devices"
#define HR_DRIVER_GPUS "proc/driver/nvidia/gpus"
#define HR_PCI_MAX_DEPTH 32

struct hr_pci_device {
    const char *address;
    const char *name;                      /* such as "GPU0", "nvme2" or "mlx5_0" */
    const char *folder;                    /* in sysfs */
    const char *host_bridge;               /* NULL if its place in the tree is unknown */
    const char *bridges[HR_PCI_MAX_DEPTH]; /* from the root port down */
    size_t depth;
    long numa_node; /* negative if unknown */
};

struct hr_pci {
    struct hr_pci_device *gpus; /* by address */
    size_t gpu_count;
    struct hr_pci_device *peers; /* NVMe controllers, then NICs */
    size_t peer_count;
    bool is_complete; /* every device could be identified */
};

struct hr_pci hr_pci_scan(struct hr_survey *survey);

/* Such as "0000:3b:00.0". */
bool hr_is_pci_address(const char *text);

/* How many bridges, from the root port down, are above both devices. */
size_t hr_pci_shared_depth(const struct hr_pci_device *a, const struct hr_pci_device *b);

/* For topics about the way from peers to GPUs: if one side is missing, notes it and says false. */
bool hr_pci_require_pairs(struct hr_survey *survey, const char *subject);

#endif
