/* The index of a sharded safetensors checkpoint, which says what file each tensor is in. */
#ifndef HR_FORMATS_TENSORS_INDEX_H
#define HR_FORMATS_TENSORS_INDEX_H

#include "base/array.h"
#include "formats/tensors/names.h"

struct hr_placement {
    const char *tensor;
    const char *shard; /* relative to the index's folder, and inside it */
};

/* Zero at first. */
struct hr_index {
    struct hr_array placements; /* sorted by shard, then by tensor */
    char *text;
};

/* Free it after a failure too. The call may be NULL for a local file. */
int hr_index_read(hr_file *file, struct hr_call *call, struct hr_index *index);
void hr_index_free(struct hr_index *index);

/* Where the placements that share a shard with number `first` end. */
size_t hr_index_end_of_shard(const struct hr_index *index, size_t first);

/* Runs its body with `shard` set to each file that the index names. */
#define HR_INDEX_FOR_EACH_SHARD(shard, index)                                                      \
    for (const char *(shard) = hr_index_next_shard(index, NULL); (shard) != NULL;                  \
         (shard) = hr_index_next_shard(index, shard))

/* The first name that sorts after `shard`, or the very first for NULL. NULL if there is none. */
const char *hr_index_next_shard(const struct hr_index *index, const char *shard);

/* Whether some tensor is in that file. */
bool hr_index_names(const struct hr_index *index, const char *shard);

/* That of the save which wrote it, or HR_NO_TOKEN. */
uint64_t hr_index_token(const struct hr_index *index);

int hr_index_write(struct hr_text *text, const struct hr_placement *placements, size_t count,
                   uint64_t total_size);

#endif
