/*
 * Opens the forms that a checkpoint may have in a folder, and chooses the one saved last. Errors
 * give the cause alone.
 */
#ifndef HR_FORMATS_TENSORS_CANDIDATE_H
#define HR_FORMATS_TENSORS_CANDIDATE_H

#include "formats/tensors/format.h"

/* A file or an index that a path may stand for, and what came of opening it. */
struct hr_candidate {
    const struct hr_tensor_format *format;
    hr_checkpoint *checkpoint; /* NULL after a failure */
    uint64_t modified;         /* as from hr_file_modified; UINT64_MAX if it could not be opened */
    uint64_t token;            /* of an index */
    size_t shard_count;
    uint64_t oldest_shard; /* the earliest time among the index and its shards */
    uint64_t newest_shard; /* the latest */
    struct hr_saved_error error;
    bool is_index;
    bool names_rival; /* it is an index, and the single file is one of its shards */
    bool is_absent;   /* there is no such file, or it is an index none of whose shards is left */
    bool is_outdated; /* a save replaced it while it was being read */
};

/* Zero for a local path. */
struct hr_remote_opening {
    struct hr_call *call;
    struct hr_probe *probe; /* NULL unless the URL has been asked for already */
    bool may_outline;       /* no other candidate has to be compared with its shards */
};

/* A failure is left in the candidate. */
void hr_candidate_open(struct hr_candidate *candidate, const char *path,
                       const struct hr_tensor_format *format, struct hr_remote_opening remote);

/*
 * Gives the checkpoint or the error of the candidate that was saved last, and closes the others.
 * `folder_id` is as for hr_token_is_native.
 */
int hr_candidates_choose(struct hr_candidate *candidates, size_t count, uint64_t folder_id,
                         hr_checkpoint **opened);

#endif
