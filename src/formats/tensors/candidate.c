#include "formats/tensors/candidate.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sysfile.h"
#include "formats/tensors/index.h"
#include "formats/tensors/names.h"
#include "formats/tensors/shards.h"
#include "remote/http/object.h"
#include "source/mirrors.h"

/* An attempt is lost only if a whole save commits while the headers are being read. */
#define MAX_ATTEMPTS 16

/* So few are opened in about the time of one, and need no outline. */
#define MOST_SHARDS_IN_A_ROUND 64

static void describe(struct hr_candidate *candidate, const struct hr_index *index, const char *path)
{
    const char *slash = strrchr(path, '/');
    char rival[NAME_MAX + 1];
    hr_rival_name(slash != NULL ? slash + 1 : path, rival);
    candidate->token = hr_index_token(index);
    candidate->names_rival = hr_index_names(index, rival);
    HR_INDEX_FOR_EACH_SHARD (shard, index) {
        candidate->shard_count++;
    }
}

/* Reads the index, which is `file`, and the headers of its shards. */
static int read_shards(struct hr_candidate *candidate, hr_file *file, const char *path,
                       bool may_outline)
{
    hr_checkpoint *checkpoint = candidate->checkpoint;
    struct hr_index index = {0};
    struct hr_shard_survey survey = {.oldest = candidate->modified, .newest = candidate->modified};
    int rc = hr_index_read(file, checkpoint->opening, &index);
    if (rc == 0) {
        describe(candidate, &index, file->path);
        rc = may_outline && candidate->shard_count > MOST_SHARDS_IN_A_ROUND
                 ? hr_shards_outline(checkpoint, &index, path)
                 : hr_shards_open(checkpoint, &index, path, HR_ALL_SHARDS, &survey);
    }
    candidate->oldest_shard = survey.oldest;
    candidate->newest_shard = survey.newest;
    candidate->is_absent = survey.are_all_missing;
    /* The names of the missing tensors lie in the index's text. */
    if (rc == 0 && checkpoint->lacks_shards) {
        rc = hr_array_keep(&checkpoint->blocks, index.text);
        index.text = NULL;
    }
    hr_index_free(&index);
    return rc;
}

static bool is_same_version(const hr_file *one, const hr_file *other)
{
    if (one->mirrors != NULL) {
        return strcmp(one->mirrors->items[0].object->etag, other->mirrors->items[0].object->etag) ==
               0;
    }
    struct stat first;
    return fstat(one->local.fd, &first) == 0 && hr_is_same_file(other->local.fd, &first);
}

static bool has_been_replaced(const struct hr_candidate *candidate, const hr_file *file,
                              const char *path)
{
    hr_file *again = NULL;
    int rc = hr_checkpoint_add_file(candidate->checkpoint, path, &again);
    return rc == -ENOENT || (rc == 0 && (hr_file_modified(again) != candidate->modified ||
                                         !is_same_version(file, again)));
}

static int read_headers(struct hr_candidate *candidate, const char *path,
                        struct hr_remote_opening remote)
{
    hr_checkpoint *checkpoint = candidate->checkpoint;
    hr_file *file = NULL;
    int rc = remote.probe != NULL ? hr_checkpoint_add_probed(checkpoint, remote.probe, &file)
                                  : hr_checkpoint_add_file(checkpoint, path, &file);
    if (rc != 0) {
        /* S3 answers for a missing object with a refusal, unless the keys may list the bucket. */
        candidate->is_absent = rc == -ENOENT || rc == -EISDIR || (rc == -EACCES && hr_is_url(path));
        candidate->modified = UINT64_MAX;
        return rc;
    }
    candidate->modified = hr_file_modified(file);
    candidate->is_index = candidate->format->has_index && hr_is_index_name(file->path);
    checkpoint->is_model = candidate->format->has_index;
    checkpoint->is_sharded = candidate->is_index;
    if (!candidate->is_index) {
        rc = candidate->format->read(checkpoint, file);
        return rc < 0 ? rc : hr_checkpoint_sort_names(checkpoint);
    }
    rc = read_shards(candidate, file, path, remote.may_outline);
    rc = rc < 0 ? rc : hr_checkpoint_sort_names(checkpoint);
    if (checkpoint->lacks_shards || rc == -EBADMSG || rc == -ENOENT || rc == -ESTALE ||
        rc == -EACCES || rc == -ENODATA) {
        struct hr_saved_error error;
        hr_error_save(&error);
        candidate->is_outdated = has_been_replaced(candidate, file, path);
        hr_error_restore(&error);
    }
    return rc;
}

static void open_once(struct hr_candidate *candidate, const char *path,
                      const struct hr_tensor_format *format, struct hr_remote_opening remote)
{
    hr_checkpoint *checkpoint = hr_checkpoint_new(path);
    *candidate =
        (struct hr_candidate){.format = format, .checkpoint = checkpoint, .token = HR_NO_TOKEN};
    int rc = checkpoint != NULL ? 0 : hr_fail_no_memory();
    if (checkpoint != NULL) {
        checkpoint->opening = remote.call;
        rc = read_headers(candidate, path, remote);
        checkpoint->opening = NULL;
    }
    if (rc < 0) {
        hr_error_save(&candidate->error);
        hr_checkpoint_close(checkpoint);
        candidate->checkpoint = NULL;
    }
}

void hr_candidate_open(struct hr_candidate *candidate, const char *path,
                       const struct hr_tensor_format *format, struct hr_remote_opening remote)
{
    open_once(candidate, path, format, remote);
    remote.probe = NULL;
    for (int attempt = 1; candidate->is_outdated && attempt < MAX_ATTEMPTS; attempt++) {
        hr_checkpoint_close(candidate->checkpoint);
        open_once(candidate, path, format, remote);
    }
}

/* Positive if the file was saved after the index, negative if before, and 0 if nothing tells. */
static int compare_to_index(const struct hr_candidate *file, const struct hr_candidate *index,
                            uint64_t folder_id)
{
    if (index->names_rival) {
        return index->shard_count == 1 && file->modified > index->modified ? 1 : -1;
    }
    /* Clocks are coarse, S3's to a second. A save of ours would have deleted an older file. */
    if (hr_token_is_native(index->token, folder_id)) {
        return file->modified >= index->modified ? 1 : -1;
    }
    /* A file whose time lies among those of the shards and the index was copied with them. */
    if (file->modified > index->modified) {
        return file->modified >= index->newest_shard ? 1 : 0;
    }
    return file->modified < index->modified && file->modified <= index->oldest_shard ? -1 : 0;
}

static int compare(const struct hr_candidate *one, const struct hr_candidate *other,
                   uint64_t folder_id)
{
    if (one->is_absent || other->is_absent) {
        /* Where all are absent, a file that is there but useless has the most telling error. */
        return !one->is_absent || (other->is_absent && one->modified < other->modified) ? 1 : -1;
    }
    int order = (one->modified > other->modified) - (one->modified < other->modified);
    if (one->is_index != other->is_index) {
        order = one->is_index ? -compare_to_index(other, one, folder_id)
                              : compare_to_index(one, other, folder_id);
    }
    /* Of two candidates with the same time, a complete one beats a broken one. */
    bool is_whole = one->checkpoint != NULL && !one->checkpoint->lacks_shards;
    bool other_is_whole = other->checkpoint != NULL && !other->checkpoint->lacks_shards;
    return order != 0 || (is_whole && other_is_whole) ? order : (is_whole ? 1 : -1);
}

/* Whether more than the files' times, which a copy may change, speaks for the choice. */
static bool is_sure(const struct hr_candidate *taken, const struct hr_candidate *other,
                    uint64_t folder_id)
{
    return taken->names_rival || other->names_rival || hr_token_is_native(other->token, folder_id);
}

static void warn_of_choice(hr_checkpoint *taken, const hr_checkpoint *other)
{
    snprintf(taken->warning, sizeof taken->warning,
             "'%.200s' was taken in place of '%.200s' because its time is later, but a copy may "
             "change that; delete the one that is out of date",
             taken->path, other->path);
    hr_log(HR_LOG_WARNING, "%s", taken->warning);
}

int hr_candidates_choose(struct hr_candidate *candidates, size_t count, uint64_t folder_id,
                         hr_checkpoint **opened)
{
    struct hr_candidate *best = candidates;
    const struct hr_candidate *tied = NULL;
    for (struct hr_candidate *next = candidates + 1; next < candidates + count; next++) {
        int order = compare(next, best, folder_id);
        tied = order == 0 ? next : (order > 0 ? NULL : tied);
        best = order > 0 ? next : best;
    }
    int rc = best->checkpoint != NULL ? 0 : hr_error_restore(&best->error);
    if (tied != NULL && best->checkpoint != NULL && tied->checkpoint != NULL) {
        rc = hr_fail_argument("nothing tells whether '%.200s' or '%.200s' was saved last; give the "
                              "path of one, or delete the other",
                              best->checkpoint->path, tied->checkpoint->path);
    }
    *opened = rc == 0 ? best->checkpoint : NULL;
    for (struct hr_candidate *each = candidates; each < candidates + count; each++) {
        if (each->checkpoint == *opened) {
            continue;
        }
        if (*opened != NULL && each->checkpoint != NULL && !is_sure(best, each, folder_id)) {
            warn_of_choice(*opened, each->checkpoint);
        }
        hr_checkpoint_close(each->checkpoint);
    }
    return rc;
}
