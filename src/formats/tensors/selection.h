/* Turns a selection from a tensor into the extents that hold it. */
#ifndef HR_FORMATS_TENSORS_SELECTION_H
#define HR_FORMATS_TENSORS_SELECTION_H

#include "engine/extent_batch.h"
#include "formats/tensors/checkpoint.h"

/* Gives its bytes. `selection` may be NULL, here and below. */
int hr_selection_check(const struct hr_entry *entry, const hr_selection *selection,
                       uint64_t *nbytes);

/* For one that is checked and not empty. */
int hr_selection_add_extents(const struct hr_entry *entry, const hr_selection *selection,
                             const char *buffer, struct hr_extent_batch *batch);

#endif
