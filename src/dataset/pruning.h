/* Finds the files, groups and pages in which a filter can match no row. */
#ifndef HR_DATASET_PRUNING_H
#define HR_DATASET_PRUNING_H

#include "dataset/survey.h"

/* Sets each file's `is_ruled_out` from its folders alone, and counts those that are left. */
int hr_rule_out_files(struct hr_files *files, const struct hr_partitions *partitions,
                      const hr_columnar_options *options, size_t *left);

struct hr_pruning {
    const struct hr_dataset *dataset;
    struct hr_dataset_file *file; /* it has its sources */
    struct hr_call *call;
    size_t group;
    bool is_fine; /* it also looks at the pages */
};

/* Replaces `ranges` with the group's rows that may match, as in hr_filter_prune. */
int hr_prune_group(struct hr_pruning pruning, struct hr_array *ranges, bool *is_exact);

/* The value that a column has in a file that does not store it, or NULL for nulls. */
const struct hr_partition_value *hr_constant_of(const struct hr_dataset *dataset,
                                                const struct hr_dataset_file *file,
                                                const struct hr_dataset_column *column);

#endif
