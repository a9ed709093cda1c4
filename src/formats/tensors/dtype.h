/* The element types and shapes of tensors. */
#ifndef HR_FORMATS_TENSORS_DTYPE_H
#define HR_FORMATS_TENSORS_DTYPE_H

#include "headrace/tensors.h"

static inline bool hr_dtype_is_in_safetensors(int dtype)
{
    return dtype >= 0 && dtype <= HR_DTYPE_U64;
}

/* The dtype that has this name in safetensors, or -1. */
int hr_dtype_from_name(const char *name);

/* The kind and size in a .npy type string, such as "f4", or NULL if it has none. */
const char *hr_dtype_npy_code(hr_dtype dtype);

/* The bytes of a tensor with elements of `bits`. False, with a static clause, if it has no size. */
bool hr_shape_bytes(const int64_t *shape, size_t rank, uint64_t bits, uint64_t *nbytes,
                    const char **fault);

#endif
