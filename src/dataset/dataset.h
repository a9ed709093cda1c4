/* The public reads and scans of headrace/columnar.h, for either format. */
#ifndef HR_DATASET_DATASET_H
#define HR_DATASET_DATASET_H

#include "columnar/format.h"
#include "headrace/columnar.h"

int hr_dataset_read(const struct hr_columnar_format *format, const hr_input *inputs, size_t count,
                    int device, const hr_columnar_options *columnar, const hr_options *options,
                    hr_table **table, hr_report *report);

int hr_dataset_scan(const struct hr_columnar_format *format, const hr_input *inputs, size_t count,
                    int device, const hr_columnar_options *columnar, const hr_options *options,
                    hr_scan **scan);

#endif
