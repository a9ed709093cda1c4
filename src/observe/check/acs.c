/* Access Control Services, with which a bridge sends traffic between devices up to the CPU. */
#include <linux/pci_regs.h>
#include <string.h>

#include "observe/check/pci.h"
#include "observe/check/topics.h"

/* The controls that nvidia-fs counts, so that both sources give the same answer. */
#define ACS_CONTROLS 0x7f
#define MAX_CAPABILITIES ((PCI_CFG_SPACE_EXP_SIZE - PCI_CFG_SPACE_SIZE) / 8)

static void add_once(struct hr_names *set, const char *name)
{
    for (size_t i = 0; i < set->count; i++) {
        if (strcmp(set->items[i], name) == 0) {
            return;
        }
    }
    set->items[set->count++] = name;
}

/* Traffic turns round below the bridges that both ends share, so those have no say. */
static void add_bridges_between(struct hr_names *set, const struct hr_pci_device *a,
                                const struct hr_pci_device *b)
{
    size_t shared = hr_pci_shared_depth(a, b);
    for (size_t i = shared; i < a->depth; i++) {
        add_once(set, a->bridges[i]);
    }
    for (size_t i = shared; i < b->depth; i++) {
        add_once(set, b->bridges[i]);
    }
    set->is_readable &= a->host_bridge != NULL && b->host_bridge != NULL;
}

static struct hr_names bridges_on_the_way(struct hr_survey *survey)
{
    const struct hr_pci *pci = survey->pci;
    size_t most = (pci->gpu_count + pci->peer_count) * HR_PCI_MAX_DEPTH;
    struct hr_names set = {.is_readable = true};
    set.items = (const char **)hr_survey_alloc(survey, most, sizeof *set.items);
    for (size_t gpu = 0; set.items != NULL && gpu < pci->gpu_count; gpu++) {
        for (size_t peer = 0; peer < pci->peer_count; peer++) {
            add_bridges_between(&set, &pci->gpus[gpu], &pci->peers[peer]);
        }
    }
    return set;
}

/* The bridges with ACS on, one a line, which nvidia-fs shows to anyone. NULL if it does not. */
static const char *read_nvidia_fs_list(struct hr_survey *survey)
{
    char *text = hr_survey_text(survey, "proc/driver/nvidia-fs", "bridges");
    if (text == NULL) {
        return NULL;
    }
    const char *list = hr_survey_format(survey, "%s", text);
    for (char *rest = *text != '\0' ? text : NULL; rest != NULL;) {
        if (!hr_is_pci_address(strsep(&rest, "\n"))) {
            return NULL;
        }
    }
    return list;
}

static uint32_t word_at(const char *config, size_t offset)
{
    const unsigned char *bytes = (const unsigned char *)config + offset;
    return bytes[0] | (uint32_t)bytes[1] << 8;
}

/* Without privileges, the kernel shows only the first 64 bytes. */
static enum hr_answer acs_in_config_space(struct hr_survey *survey, const char *bridge)
{
    const char *folder = hr_survey_format(survey, HR_PCI_DEVICES "/%s", bridge);
    size_t length;
    const char *config = hr_survey_bytes(survey, folder, "config", &length);
    if (config == NULL) {
        return HR_ANSWER_UNKNOWN;
    }
    if (length == PCI_CFG_SPACE_SIZE) {
        return HR_ANSWER_NO; /* It has no extended capabilities. */
    }
    size_t at = PCI_CFG_SPACE_SIZE;
    for (int i = 0; i < MAX_CAPABILITIES && at >= PCI_CFG_SPACE_SIZE && at + 8 <= length; i++) {
        uint32_t header = word_at(config, at) | word_at(config, at + 2) << 16;
        if (PCI_EXT_CAP_ID(header) == PCI_EXT_CAP_ID_ACS) {
            bool is_on = (word_at(config, at + PCI_ACS_CTRL) & ACS_CONTROLS) != 0;
            return is_on ? HR_ANSWER_YES : HR_ANSWER_NO;
        }
        at = PCI_EXT_CAP_NEXT(header);
    }
    return at == 0 ? HR_ANSWER_NO : HR_ANSWER_UNKNOWN;
}

static void note_bridges(struct hr_survey *survey, struct hr_names bridges)
{
    const char *listed = read_nvidia_fs_list(survey);
    size_t counts[] = {[HR_ANSWER_UNKNOWN] = 0, [HR_ANSWER_NO] = 0, [HR_ANSWER_YES] = 0};
    for (size_t i = 0; i < bridges.count; i++) {
        enum hr_answer answer = HR_ANSWER_NO;
        if (listed == NULL) {
            answer = acs_in_config_space(survey, bridges.items[i]);
        } else if (hr_has_word(listed, "\n", bridges.items[i])) {
            answer = HR_ANSWER_YES;
        }
        counts[answer]++;
        if (answer == HR_ANSWER_YES) {
            hr_note(survey, HR_FINDING_WARNING, bridges.items[i], "on",
                    "A bridge with ACS sends traffic between a GPU and storage up through the "
                    "CPU, which costs bandwidth.",
                    "If the machine can do without that isolation, turn ACS off in the firmware, "
                    "or until the next boot with `setpci -s BRIDGE ECAP_ACS+6.w=0` as root.");
        }
    }
    if (counts[HR_ANSWER_UNKNOWN] > 0) {
        hr_note(survey, HR_FINDING_UNKNOWN, "bridges", "unknown",
                hr_survey_format(survey,
                                 "The state of %zu of the %zu bridges between GPUs and storage "
                                 "cannot be read.",
                                 counts[HR_ANSWER_UNKNOWN], bridges.count),
                "Run the check as root, or load nvidia-fs, which shows it to every user.");
    } else if (counts[HR_ANSWER_YES] == 0) {
        hr_note(survey, HR_FINDING_OK, "bridges", "off",
                hr_survey_format(
                    survey, "None of the %zu bridges between GPUs and storage diverts traffic.",
                    bridges.count),
                NULL);
    }
}

void hr_examine_acs(struct hr_survey *survey)
{
    if (!hr_pci_require_pairs(survey, "bridges")) {
        return;
    }
    struct hr_names bridges = bridges_on_the_way(survey);
    if (!bridges.is_readable) {
        hr_note_unreadable(survey, "bridges", HR_PCI_DEVICES);
    } else if (bridges.count == 0) {
        hr_note(survey, HR_FINDING_UNKNOWN, "bridges", "unknown",
                "No bridge shows between GPUs and storage, as in a virtual machine, which hides "
                "the real ones.",
                "Run the check on the host.");
    } else {
        note_bridges(survey, bridges);
    }
}
