/* What a read or a scan knows of its files before it reads rows. Errors have their cause alone. */
#ifndef HR_DATASET_SURVEY_H
#define HR_DATASET_SURVEY_H

#include "dataset/columns.h"
#include "filter/filter.h"

/* A scan has the footers of only so many files open at once, beside the first so many. */
#define HR_SCAN_FILES 256

/* Zero at first. */
struct hr_dataset {
    int device;
    bool is_scan;
    struct hr_files files;
    struct hr_partitions partitions;
    struct hr_columns columns;
    struct hr_filter *filter; /* NULL for none; bound to all columns */
    bool has_free_timestamps;
    struct hr_text warnings;
};

/* Checks the caller's options, which may be NULL. */
int hr_columnar_options_copy(const hr_columnar_options *given, hr_columnar_options *options);

/* Lists its files and their partitions. It must be freed, also after a failure. */
int hr_dataset_list(struct hr_dataset *dataset, const hr_input *inputs, size_t count,
                    const hr_columnar_options *options, struct hr_call *call);

/* Reads the footers, settles the columns and binds the filter. It may be done again. */
int hr_dataset_survey(struct hr_dataset *dataset, const hr_columnar_options *options,
                      struct hr_call *call);

/* Completes the message of the thread's error, and returns that. */
int hr_dataset_blame(const struct hr_dataset *dataset);

void hr_dataset_free(struct hr_dataset *dataset);

#endif
