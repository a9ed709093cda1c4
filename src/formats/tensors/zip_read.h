/*
 * Finds the records of torch.save's archives. Damage gives the kind HR_ERROR_FORMAT. A file that
 * may be sound, but whose records are not stretches of its bytes, gives -ENOTSUP.
 */
#ifndef HR_FORMATS_TENSORS_ZIP_READ_H
#define HR_FORMATS_TENSORS_ZIP_READ_H

#include "formats/tensors/checkpoint.h"

/* Adds the records of a file that is one archive. */
int hr_zip_read(hr_checkpoint *checkpoint, hr_file *file);

/* Adds those of the archives that lie in a file, as hr_checkpoint_open_archives describes. */
int hr_zip_read_embedded(hr_checkpoint *checkpoint, hr_file *file, const int64_t *offsets,
                         const int64_t *sizes, size_t count);

#endif
