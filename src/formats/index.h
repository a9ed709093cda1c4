/* The index of a sharded safetensors checkpoint, which says what file each tensor is in. */
#ifndef HR_FORMATS_INDEX_H
#define HR_FORMATS_INDEX_H

#include "base/array.h"
#include "formats/safetensors.h"

#define HR_INDEX_SUFFIX HR_SAFETENSORS_SUFFIX ".index.json"
#define HR_USUAL_STEM "model"

struct hr_placement {
    const char *tensor;
    const char *shard; /* relative to the index's folder, and inside it */
};

/* Zero at first. */
struct hr_index {
    struct hr_array placements; /* sorted by shard, then by tensor */
    char *text;
};

static inline bool hr_is_index_name(const char *path)
{
    return hr_ends_with(path, ".json");
}

/* Free it after a failure too. The series may be NULL for a local file. */
int hr_index_read(hr_file *file, struct hr_series *series, struct hr_index *index);
void hr_index_free(struct hr_index *index);

/* Where the placements that share a shard with number `first` end. */
size_t hr_index_end_of_shard(const struct hr_index *index, size_t first);

int hr_index_write(struct hr_text *text, const struct hr_placement *placements, size_t count,
                   uint64_t total_size);

#endif
