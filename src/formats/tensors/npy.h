/* The header of a .npy file, versions 1 to 3. It is a Python literal, which is never evaluated. */
#ifndef HR_FORMATS_TENSORS_NPY_H
#define HR_FORMATS_TENSORS_NPY_H

#include "base/text.h"
#include "formats/tensors/checkpoint.h"

/* Adds the file's one tensor. */
int hr_npy_read(hr_checkpoint *checkpoint, hr_file *file);

/* All that comes before the one tensor's bytes, padded to a multiple of `alignment`. */
int hr_npy_write(struct hr_text *header, const hr_contents *contents,
                 const hr_tensor *const *tensors, size_t count, size_t alignment);

#endif
