#include "observe/check/volume.h"

#include <string.h>

static const char *whole_disk(struct hr_survey *survey, const char *folder)
{
    return hr_survey_has(survey, folder, "partition") ? hr_survey_format(survey, "%s/..", folder)
                                                      : folder;
}

/* With multipath, a disk's device is the subsystem, which links to the controllers. */
static const char *multipath_transport(struct hr_survey *survey, const char *device)
{
    struct hr_names entries = hr_survey_list(survey, device);
    const char *transport = NULL;
    for (size_t i = 0; i < entries.count && transport == NULL; i++) {
        if (hr_starts_with(entries.items[i], "nvme")) {
            const char *name = hr_survey_format(survey, "%s/transport", entries.items[i]);
            transport = hr_survey_text(survey, device, name);
        }
    }
    return transport;
}

static enum hr_volume_kind kind_of_transport(const char *transport)
{
    if (strcmp(transport, "pcie") == 0) {
        return HR_VOLUME_NVME;
    }
    if (strcmp(transport, "rdma") == 0) {
        return HR_VOLUME_NVME_RDMA;
    }
    return hr_has_word("tcp fc loop", " ", transport) ? HR_VOLUME_OTHER : HR_VOLUME_UNKNOWN;
}

static struct hr_volume identify_disk(struct hr_survey *survey, const char *disk)
{
    if (!hr_survey_has(survey, disk, "dev")) {
        return (struct hr_volume){.kind = HR_VOLUME_UNKNOWN};
    }
    if (hr_survey_has(survey, disk, "dm")) {
        return (struct hr_volume){.kind = HR_VOLUME_MAPPED};
    }
    const char *device = hr_survey_format(survey, "%s/device", disk);
    if (!hr_survey_has(survey, device, "subsysnqn")) {
        return (struct hr_volume){.kind = HR_VOLUME_OTHER};
    }
    bool is_multipath = !hr_survey_has(survey, device, "transport");
    const char *transport = is_multipath ? multipath_transport(survey, device)
                                         : hr_survey_text(survey, device, "transport");
    return (struct hr_volume){.kind = kind_of_transport(transport != NULL ? transport : ""),
                              .is_multipath = is_multipath};
}

static struct hr_volume identify_stripe(struct hr_survey *survey, const char *array)
{
    const char *folder = hr_survey_format(survey, "%s/slaves", array);
    struct hr_names members = hr_survey_list(survey, folder);
    struct hr_volume volume = {.kind = HR_VOLUME_UNKNOWN, .is_striped = true};
    for (size_t i = 0; i < members.count; i++) {
        const char *path = hr_survey_format(survey, "%s/%s", folder, members.items[i]);
        struct hr_volume member = identify_disk(survey, whole_disk(survey, path));
        if (member.kind == HR_VOLUME_UNKNOWN) {
            return member;
        }
        volume.kind = i == 0 || member.kind == volume.kind ? member.kind : HR_VOLUME_OTHER;
        volume.is_multipath |= member.is_multipath;
    }
    return volume;
}

struct hr_volume hr_volume_identify(struct hr_survey *survey, const char *device)
{
    const char *disk = whole_disk(survey, hr_survey_format(survey, "sys/dev/block/%s", device));
    if (!hr_survey_has(survey, disk, "md")) {
        return identify_disk(survey, disk);
    }
    const char *level = hr_survey_text(survey, disk, "md/level");
    if (level != NULL && strcmp(level, "raid0") == 0) {
        return identify_stripe(survey, disk);
    }
    return (struct hr_volume){.kind = level != NULL ? HR_VOLUME_REDUNDANT : HR_VOLUME_UNKNOWN};
}
