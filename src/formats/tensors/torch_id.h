/* The two hashes in a .pt file's serialization id, as PyTorch computes them on Linux. */
#ifndef HR_FORMATS_TENSORS_TORCH_ID_H
#define HR_FORMATS_TENSORS_TORCH_ID_H

#include <stddef.h>
#include <stdint.h>

/* Each hash is 0 at first, and takes in one number after another. */
static inline uint64_t hr_torch_id_mix(uint64_t hash, uint64_t number)
{
    return hash ^ (number + 0x9E3779B9U + (hash << 6) + (hash >> 2));
}

/* The hash of the records' distinct names, given in the order of the file. Only -ENOMEM. */
int hr_torch_id_of_names(const char *const *names, size_t count, uint64_t *hash);

#endif
