/* Saves a layout to S3. The index goes last, so until then readers find the old checkpoint. */
#ifndef HR_FORMATS_BUCKET_H
#define HR_FORMATS_BUCKET_H

#include "formats/layout.h"
#include "formats/target.h"
#include "remote/object.h"

/* Checks the target's URL, and gives the object of its file or its index. */
int hr_bucket_accept(const struct hr_target *target, const hr_remote *remote,
                     struct hr_object **object);

/* `snapshot` is NULL to write from the caller's memory. */
int hr_bucket_save(struct hr_series *series, const struct hr_target *target,
                   const struct hr_layout *layout, const char *snapshot, struct hr_object *object);

#endif
