/* Makes one table of the rows of some portions that match the filter. */
#ifndef HR_DATASET_DECODING_H
#define HR_DATASET_DECODING_H

#include "dataset/plan.h"

/*
 * It may take an exact portion for one that is not. `most_items` is as for hr_builder_limit.
 * Errors have their cause alone.
 */
int hr_decode_portions(struct hr_dataset *dataset, const struct hr_array *portions,
                       uint64_t most_items, struct hr_call *call, hr_table **table);

/* The result's columns with no rows. */
int hr_dataset_empty_table(const struct hr_dataset *dataset, int device, hr_table **table);

#endif
