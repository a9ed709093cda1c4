/* Deletes the shards that a save has replaced, and what dead or losing saves have left. */
#ifndef HR_SAVE_RECLAIM_H
#define HR_SAVE_RECLAIM_H

#include "save/job.h"

/*
 * Adds the shards that would go with that index. It may be anybody's, so only safetensors files
 * right beside it are taken for its own.
 */
int hr_add_shards_of(const struct hr_index *index, struct hr_listing *files);

/*
 * `replaced` are files that the save has made needless, or NULL before its commit. No file goes
 * that an index names or a running save has. A failure only leaves files, and the report says so.
 */
void hr_reclaim(struct hr_save_job *job, const struct hr_listing *replaced);

/* The same for a store that cannot be listed, where only the shards of our own saves may go. */
void hr_reclaim_unlisted(struct hr_save_job *job, const struct hr_listing *replaced);

#endif
