/* What kind of hardware is under a block device. */
#ifndef HR_OBSERVE_CHECK_VOLUME_H
#define HR_OBSERVE_CHECK_VOLUME_H

#include "observe/check/survey.h"

enum hr_volume_kind {
    HR_VOLUME_UNKNOWN,
    HR_VOLUME_NVME,      /* on the PCI bus */
    HR_VOLUME_NVME_RDMA, /* over a fabric */
    HR_VOLUME_MAPPED,    /* by the device mapper: LVM, encryption and the like */
    HR_VOLUME_REDUNDANT, /* any RAID level but 0 */
    HR_VOLUME_OTHER,
};

struct hr_volume {
    enum hr_volume_kind kind; /* of its members, if it is striped */
    bool is_striped;
    bool is_multipath;
};

/* `device` is its number, such as "259:0". */
struct hr_volume hr_volume_identify(struct hr_survey *survey, const char *device);

#endif
