/* The header of a .npy file, versions 1 to 3. It is a Python literal, which is never evaluated. */
#ifndef HR_FORMATS_TENSORS_NPY_H
#define HR_FORMATS_TENSORS_NPY_H

#include "base/text.h"
#include "formats/tensors/checkpoint.h"
#include "formats/tensors/scanner.h"

/* Adds the file's one tensor. */
int hr_npy_read(hr_checkpoint *checkpoint, hr_file *file);

/* All that comes before the one tensor's bytes, padded to a multiple of `alignment`. */
int hr_npy_write(struct hr_text *header, const hr_contents *contents,
                 const hr_tensor *const *tensors, size_t count, size_t alignment);

/* In npy_type.c. */

struct hr_npy_type {
    hr_dtype dtype;
    bool is_big_endian;
    bool has_objects;
    uint64_t size; /* of an element */
};

/* A quoted string, with any escapes left as they are. It is not ended by a zero. */
const char *hr_npy_scan_string(struct hr_scanner *scanner, size_t *length);

size_t hr_npy_scan_shape(struct hr_scanner *scanner, int64_t shape[HR_MAX_RANK]);

/* The value of `descr`: a type string, or a list of fields. */
struct hr_npy_type hr_npy_scan_type(struct hr_scanner *scanner);

#endif
