/* Which mounts GDS can serve. Each judge returns a finding's status, meaning and remedy. */
#include <json-c/json.h>
#include <string.h>

#include "base/arith.h"
#include "observe/check/mounts.h"
#include "observe/check/topics.h"
#include "observe/check/volume.h"

/* A kind of storage, and how each of the kernel's two paths comes to serve it. */
struct storage {
    const char *driver;     /* its name in nvidia-fs's list, or NULL if nvidia-fs never serves it */
    const char *p2pdma_key; /* in cufile.json */
    const char *remedy;
    bool has_p2pdma; /* by NVIDIA's documents; cuFile has keys for more than they promise */
};

static const struct storage nvme = {
    "nvme", "block.nvme.use_pci_p2pdma",
    "Load nvidia-fs and the nvme driver from NVIDIA's DOCA or MLNX_OFED, or turn on P2PDMA with "
    "properties.use_pci_p2pdma and block.nvme.use_pci_p2pdma.",
    true};
static const struct storage nvme_rdma = {
    "nvme_rdma", "block.nvmeof.use_pci_p2pdma",
    "Load nvidia-fs and the nvme-rdma driver from NVIDIA's DOCA or MLNX_OFED, or turn on P2PDMA "
    "with properties.use_pci_p2pdma and block.nvmeof.use_pci_p2pdma.",
    true};
static const struct storage nfs = {
    "rpcrdma", "fs.nfs.use_pci_p2pdma",
    "Load nvidia-fs and the rpcrdma driver from NVIDIA's DOCA or MLNX_OFED.", false};
static const struct storage lustre = {"lnet", "fs.lustre.use_pci_p2pdma",
                                      "Load nvidia-fs and a Lustre client built with GDS support.",
                                      false};
static const struct storage beegfs = {"beegfs", "fs.beegfs.use_pci_p2pdma",
                                      "Load nvidia-fs and a BeeGFS client built with GDS support.",
                                      false};
static const struct storage scatefs = {
    "scatefs", "fs.scatefs.use_pci_p2pdma",
    "Load nvidia-fs and a ScaTeFS client built with GDS support.", false};
static const struct storage virtiofs = {
    NULL, "fs.virtiofs.use_pci_p2pdma",
    "Turn on P2PDMA with properties.use_pci_p2pdma and fs.virtiofs.use_pci_p2pdma.", true};

static const char move_the_data[] =
    "For GDS, keep the data on XFS or ext4 on NVMe, or on a network "
    "file system that supports it.";

static hr_finding judgement(hr_finding_status status, const char *meaning, const char *remedy)
{
    return (hr_finding){.status = status, .meaning = meaning, .remedy = remedy};
}

static enum hr_answer nvidia_fs_serves(struct hr_survey *survey, const struct storage *storage)
{
    if (storage->driver == NULL || survey->nvidia_fs != HR_NVIDIA_FS_USABLE) {
        return HR_ANSWER_NO;
    }
    const char *drivers = hr_nvidia_fs_drivers(survey);
    if (drivers == NULL) {
        return HR_ANSWER_UNKNOWN;
    }
    return hr_has_word(drivers, ", ", storage->driver) ? HR_ANSWER_YES : HR_ANSWER_NO;
}

static enum hr_answer p2pdma_serves(struct hr_survey *survey, const struct storage *storage)
{
    const struct hr_cufile_config *config = &survey->config;
    if (!hr_wants_p2pdma(config)) {
        return HR_ANSWER_NO;
    }
    /* It defaults to off, but older releases of cuFile have no such key. */
    if (hr_cufile_config_find(config, storage->p2pdma_key) == NULL) {
        return storage->has_p2pdma ? HR_ANSWER_UNKNOWN : HR_ANSWER_NO;
    }
    if (!hr_cufile_config_flag(config, storage->p2pdma_key)) {
        return HR_ANSWER_NO;
    }
    return storage->has_p2pdma ? hr_has_p2pdma_or_c2c(survey) : HR_ANSWER_UNKNOWN;
}

/* For storage that the check does not know. A vendor's driver, such as NVMesh's, may serve it. */
static hr_finding judge_stranger(struct hr_survey *survey, const char *meaning)
{
    static const char known[] =
        "nvme nvme_rdma rpcrdma lnet beegfs scatefs mmfslinux wekafsio scsi_mod";
    const char *drivers =
        survey->nvidia_fs == HR_NVIDIA_FS_USABLE ? hr_nvidia_fs_drivers(survey) : NULL;
    while (drivers != NULL && *drivers != '\0') {
        size_t length = strcspn(drivers, ", ");
        const char *name = hr_survey_format(survey, "%.*s", (int)length, drivers);
        if (!hr_has_word(known, " ", name)) {
            return judgement(
                HR_FINDING_UNKNOWN,
                hr_survey_format(survey, "%s But nvidia-fs serves %s, which may be its driver.",
                                 meaning, name),
                HR_ASK_CUFILE);
        }
        drivers += length + strspn(drivers + length, ", ");
    }
    return judgement(HR_FINDING_INFO, meaning, move_the_data);
}

static hr_finding judge_storage(struct hr_survey *survey, const struct storage *storage)
{
    enum hr_answer by_nvidia_fs = nvidia_fs_serves(survey, storage);
    enum hr_answer by_p2pdma = p2pdma_serves(survey, storage);
    if (by_nvidia_fs == HR_ANSWER_YES) {
        return judgement(HR_FINDING_OK, "nvidia-fs serves its driver.", NULL);
    }
    if (by_p2pdma == HR_ANSWER_YES) {
        return judgement(HR_FINDING_OK,
                         hr_survey_format(survey, "%s serves it.", hr_peer_path_name(survey)),
                         NULL);
    }
    if (by_nvidia_fs == HR_ANSWER_UNKNOWN || by_p2pdma == HR_ANSWER_UNKNOWN) {
        return judgement(HR_FINDING_UNKNOWN,
                         "It suits GDS, but nothing shows whether nvidia-fs or P2PDMA serves it.",
                         storage->remedy);
    }
    return judgement(HR_FINDING_WARNING,
                     "It suits GDS, but neither nvidia-fs nor P2PDMA serves it.", storage->remedy);
}

static hr_finding judge_nvme(struct hr_survey *survey, struct hr_volume volume)
{
    const struct storage *storage = volume.kind == HR_VOLUME_NVME ? &nvme : &nvme_rdma;
    bool rests_on_p2pdma = nvidia_fs_serves(survey, storage) == HR_ANSWER_NO &&
                           p2pdma_serves(survey, storage) != HR_ANSWER_NO;
    /* Grace and the newest kernels lift these limits, so neither is a certain no. */
    if (rests_on_p2pdma && volume.is_multipath && !survey->is_arm) {
        return judgement(HR_FINDING_UNKNOWN,
                         "It depends on P2PDMA, which NVMe multipath defeats on x86.",
                         "Boot with nvme_core.multipath=N, or use nvidia-fs.");
    }
    if (rests_on_p2pdma && volume.is_striped) {
        return judgement(HR_FINDING_UNKNOWN,
                         "It depends on P2PDMA, which most kernels do not pass through RAID.",
                         "Use the drives singly, or use nvidia-fs.");
    }
    return judge_storage(survey, storage);
}

static hr_finding judge_local(struct hr_survey *survey, const struct hr_mount *mount)
{
    struct hr_volume volume = hr_volume_identify(survey, mount->device);
    switch (volume.kind) {
    case HR_VOLUME_UNKNOWN:
        return judgement(HR_FINDING_UNKNOWN, "sysfs does not show what device it is on.",
                         "Run the check where /sys/dev/block can be read.");
    case HR_VOLUME_MAPPED:
        return judgement(HR_FINDING_INFO,
                         "It is on the device mapper, as with LVM or encryption, which cuFile "
                         "refuses.",
                         move_the_data);
    case HR_VOLUME_REDUNDANT:
        if (hr_cufile_config_flag(&survey->config, "block.raid1.use_pci_p2pdma") ||
            hr_cufile_config_flag(&survey->config, "block.raid10.use_pci_p2pdma")) {
            return judgement(HR_FINDING_UNKNOWN,
                             "It is on RAID, for which cufile.json turns P2PDMA on.",
                             HR_ASK_CUFILE);
        }
        return judgement(HR_FINDING_INFO, "It is on a RAID level other than 0, the one GDS takes.",
                         move_the_data);
    case HR_VOLUME_OTHER:
        return judge_stranger(survey, "Its device is not NVMe on PCIe or over RDMA.");
    case HR_VOLUME_NVME:
    case HR_VOLUME_NVME_RDMA:
        break;
    }
    if (strcmp(mount->type, "ext4") == 0 && !hr_has_word(mount->options, ",", "data=ordered")) {
        return judgement(HR_FINDING_WARNING,
                         "cuFile takes ext4 only if its options show data=ordered, even though "
                         "that is the default.",
                         "Add data=ordered to its options in /etc/fstab, and mount it again.");
    }
    if (!survey->has_udev) {
        return judgement(HR_FINDING_WARNING, "cuFile refuses its files while /run/udev is missing.",
                         "Provide /run/udev.");
    }
    return judge_nvme(survey, volume);
}

static hr_finding judge_nfs(struct hr_survey *survey, const struct hr_mount *mount)
{
    if (hr_has_word(mount->options, ",", "proto=rdma") ||
        hr_has_word(mount->options, ",", "proto=rdma6")) {
        return judge_storage(survey, &nfs);
    }
    return judgement(HR_FINDING_INFO, "GDS works with NFS only over RDMA.",
                     "For GDS, mount it with proto=rdma,port=20049, if the server offers that.");
}

static bool is_denied(const struct hr_survey *survey, const char *key, const char *name)
{
    const struct hr_cufile_entry *entry = hr_cufile_config_find(&survey->config, key);
    struct json_object *list = entry != NULL ? json_tokener_parse(entry->value) : NULL;
    size_t count = json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
    bool found = false;
    for (size_t i = 0; i < count && !found; i++) {
        const char *item = json_object_get_string(json_object_array_get_idx(list, i));
        found = item != NULL && strcmp(item, name) == 0;
    }
    json_object_put(list);
    return found;
}

static hr_finding judge(struct hr_survey *survey, const struct hr_mount *mount)
{
    static const struct {
        const char *type;
        const struct storage *storage;
    } plain_types[] = {{"lustre", &lustre},
                       {"beegfs", &beegfs},
                       {"fhgfs", &beegfs},
                       {"scatefs", &scatefs},
                       {"virtiofs", &virtiofs}};
    if (is_denied(survey, "denylist.mounts", mount->point) ||
        is_denied(survey, "denylist.filesystems", mount->type) ||
        is_denied(survey, "denylist.devices", mount->source)) {
        return judgement(HR_FINDING_WARNING, "The denylist in cufile.json keeps cuFile off it.",
                         "Take its mount point, type or device off that list.");
    }
    if (hr_kind_of_file_system(mount->type) == HR_FS_COMPAT_ONLY) {
        return judgement(HR_FINDING_INFO, "On this type, cuFile can only copy through host memory.",
                         move_the_data);
    }
    if (hr_has_word("ext4 xfs", " ", mount->type)) {
        return judge_local(survey, mount);
    }
    if (hr_has_word("nfs nfs4", " ", mount->type)) {
        return judge_nfs(survey, mount);
    }
    if (hr_kind_of_file_system(mount->type) == HR_FS_USER_RDMA) {
        return judgement(HR_FINDING_UNKNOWN,
                         "It does GDS with RDMA from user space, which the check cannot examine.",
                         "Follow the vendor's set-up, and list the client's RDMA addresses in "
                         "rdma_dev_addr_list in cufile.json. " HR_ASK_CUFILE);
    }
    for (size_t i = 0; i < HR_COUNT_OF(plain_types); i++) {
        if (strcmp(mount->type, plain_types[i].type) == 0) {
            return judge_storage(survey, plain_types[i].storage);
        }
    }
    return judge_stranger(survey, "GDS is not known to work with this type.");
}

/* Passes on the most hopeful mount's remedy, since the verdict may quote this finding alone. */
static void note_none_ready(struct hr_survey *survey, const hr_finding *unknown,
                            const hr_finding *mendable)
{
    const hr_finding *nearest = unknown->subject != NULL ? unknown : mendable;
    const char *detail =
        nearest->subject != NULL
            ? hr_survey_format(survey, " The nearest is %s. %s", nearest->subject, nearest->meaning)
            : "";
    if (nearest == unknown) {
        hr_note(survey, HR_FINDING_UNKNOWN, "ready for GDS", "unknown",
                hr_survey_format(survey, "No mount is known to be ready for GDS.%s", detail),
                nearest->remedy);
        hr_doubt_verdict(survey);
    } else {
        hr_note(survey, HR_FINDING_PROBLEM, "ready for GDS", "none",
                hr_survey_format(survey, "No mount is ready for GDS.%s", detail),
                nearest->subject != NULL ? nearest->remedy : move_the_data);
    }
}

void hr_examine_file_systems(struct hr_survey *survey)
{
    struct hr_mounts mounts = *survey->mounts;
    size_t ready = 0;
    hr_finding unknown = {0};
    hr_finding mendable = {0};
    for (size_t i = 0; i < mounts.count; i++) {
        const struct hr_mount *mount = &mounts.items[i];
        hr_finding finding = judge(survey, mount);
        finding.subject = mount->point;
        finding.value =
            hr_survey_format(survey, "%s on %s (%s)", mount->type, mount->source, mount->options);
        hr_note_finding(survey, finding);
        ready += finding.status == HR_FINDING_OK;
        unknown = finding.status == HR_FINDING_UNKNOWN ? finding : unknown;
        mendable = finding.status == HR_FINDING_WARNING ? finding : mendable;
    }
    if (ready > 0) {
        hr_note(survey, HR_FINDING_OK, "ready for GDS",
                hr_survey_format(survey, "%zu of %zu", ready, mounts.count),
                "Files on the mounts marked ok can take the direct path.", NULL);
    } else if (mounts.is_complete) {
        note_none_ready(survey, &unknown, &mendable);
    } else {
        hr_note_unreadable(survey, "ready for GDS", "proc/self/mountinfo");
        hr_doubt_verdict(survey);
    }
}
