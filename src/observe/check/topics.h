/* Each hr_examine function notes the findings of one topic, and at least one. */
#ifndef HR_OBSERVE_CHECK_TOPICS_H
#define HR_OBSERVE_CHECK_TOPICS_H

#include "observe/check/survey.h"

/* gpu.c */
void hr_examine_gpus(struct hr_survey *survey);
void hr_examine_driver(struct hr_survey *survey);

/* direct_path.c */
void hr_examine_direct_path(struct hr_survey *survey);
void hr_examine_nvidia_fs(struct hr_survey *survey);
void hr_examine_p2pdma(struct hr_survey *survey);

/* The storage drivers registered with nvidia-fs, such as "nvme, lnet". NULL if unknown. */
const char *hr_nvidia_fs_drivers(struct hr_survey *survey);

/* Each in the file of its name. */
void hr_examine_cufile(struct hr_survey *survey);
void hr_examine_iommu(struct hr_survey *survey);
void hr_examine_acs(struct hr_survey *survey);
void hr_examine_distances(struct hr_survey *survey);
void hr_examine_file_systems(struct hr_survey *survey);
void hr_examine_limits(struct hr_survey *survey);
void hr_examine_io_uring(struct hr_survey *survey);
void hr_examine_cufile_settings(struct hr_survey *survey);

/* Scans /proc/kallsyms, as cuFile does on x86. */
enum hr_answer hr_kernel_has_p2pdma(struct hr_survey *survey);

/* Whether the machine has the path that cuFile's settings for P2PDMA turn on, and its name. */
enum hr_answer hr_has_p2pdma_or_c2c(const struct hr_survey *survey);
const char *hr_peer_path_name(const struct hr_survey *survey);

/* The remedy for what only cuFile's own evidence can settle. */
#define HR_ASK_CUFILE "Run `headrace check --probe FILE`, with a file on that storage."

#endif
