/* Sends portions through a pipeline into a builder. */
#ifndef HR_DATASET_FILLING_H
#define HR_DATASET_FILLING_H

#include "dataset/plan.h"

struct hr_filling {
    const struct hr_dataset *dataset;
    struct hr_builder *builder;
    size_t column_count; /* the builder has the dataset's first so many */
    const struct hr_portion *portions;
    size_t count;
};

/* Tells an empty builder the sizes that its fields will have after exactly these portions. */
void hr_filling_foretell(const struct hr_filling *filling);

/* After a failure, `*blamed` is the file that it was at. */
int hr_filling_add(const struct hr_filling *filling, struct hr_call *call,
                   struct hr_pipeline *pipeline, const struct hr_data_file **blamed);

#endif
