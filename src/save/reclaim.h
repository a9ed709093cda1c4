/* Deletes the shards that a save has replaced, and what dead or losing saves have left. */
#ifndef HR_SAVE_RECLAIM_H
#define HR_SAVE_RECLAIM_H

#include "save/job.h"

/*
 * Adds the shards to delete with that index. Anybody may have written it, so only safetensors files
 * in its own folder count.
 */
int hr_add_shards_of(const struct hr_index *index, struct hr_listing *files);

/*
 * `replaced` are files that the save has made needless, or NULL before its commit. No file goes
 * that an index names or a running save has. A failure only leaves files, and the report says so.
 */
void hr_reclaim(struct hr_save_job *job, const struct hr_listing *replaced);

/* For a store that cannot be listed: deletes only the replaced shards that Headrace wrote. */
void hr_reclaim_unlisted(struct hr_save_job *job, const struct hr_listing *replaced);

#endif
