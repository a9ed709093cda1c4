/* Finds a file's fields by their names. */
#ifndef HR_DATASET_NAMES_H
#define HR_DATASET_NAMES_H

#include "dataset/files.h"

/* Sorts its columns. As in CSV, the second a becomes a_1, unless some column has that name. */
int hr_names_index(struct hr_dataset_file *file);

/* With `may_be_member`, a.b is the member b of the struct a, unless a column has that name. */
uint32_t hr_names_find(const struct hr_dataset_file *file, const char *name, bool may_be_member);

#endif
