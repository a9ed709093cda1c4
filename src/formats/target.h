/* Where a save goes, and the steps that make it the checkpoint there. */
#ifndef HR_FORMATS_TARGET_H
#define HR_FORMATS_TARGET_H

#include "headrace/tensors.h"
#include "storage/draft.h"
#include "transfer/series.h"

struct hr_target {
    char folder_path[PATH_MAX];
    char name[NAME_MAX + 1]; /* of the file, or of the index */
    bool is_sharded;
    char shard_prefix[NAME_MAX - 64]; /* which no other save has */
};

/* Changes nothing. */
int hr_target_find(struct hr_target *target, const char *path, const hr_contents *contents);

/* Whether a shard that the old index names should go once the new index is in place. */
bool hr_target_supersedes(const struct hr_target *target, const char *shard);

/*
 * Takes written drafts, of which the last is the file or the index, and commits them. Until the one
 * rename the old checkpoint is untouched, and by then all of the new one is durable.
 */
int hr_target_commit(const struct hr_target *target, struct hr_series *series,
                     struct hr_draft *drafts, size_t count);

#endif
