/* Reads the headers of the shards that an index names. Errors give the cause alone. */
#ifndef HR_FORMATS_TENSORS_SHARDS_H
#define HR_FORMATS_TENSORS_SHARDS_H

#include "formats/tensors/checkpoint.h"
#include "formats/tensors/index.h"

/* What opening them has shown. The caller starts the times, which are as from hr_file_modified. */
struct hr_shard_survey {
    uint64_t oldest;
    uint64_t newest;
    bool are_all_missing; /* which is an error too */
};

/*
 * Adds the tensors of the shard that has the placement `chosen`, or of HR_ALL_SHARDS. If the
 * checkpoint then lacks shards, the index's text must last as long as it does.
 */
int hr_shards_open(hr_checkpoint *checkpoint, const struct hr_index *index, const char *index_path,
                   size_t chosen, struct hr_shard_survey *survey);

/* Makes the checkpoint an outline, and moves the index into it. */
int hr_shards_outline(hr_checkpoint *checkpoint, struct hr_index *index, const char *index_path);

#endif
