#include "formats/tensors/candidate.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/sysfile.h"
#include "formats/tensors/index.h"
#include "formats/tensors/names.h"
#include "remote/http/object.h"
#include "remote/http/url.h"
#include "source/mirrors.h"
#include "source/probes.h"

/* An attempt is lost only if a whole save commits while the headers are being read. */
#define MAX_ATTEMPTS 16

#define SHARDS_AT_ONCE 2048

/* Of a tensor's entry in a header, without its name. */
#define USUAL_ENTRY_SIZE 112
#define MAX_GUESSED_HEADER HR_MIB

/* The shards that are being opened. A local one has only its path there. */
struct shards {
    struct hr_probe *probes;
    size_t count;
    size_t missing_count; /* among all that were opened so far */
};

static int compare_to_placement(const void *name, const void *placement)
{
    return strcmp(name, ((const struct hr_placement *)placement)->tensor);
}

/* Of the entries from `first` on, keeps those that the index puts in their shard. */
static int keep_listed(hr_checkpoint *checkpoint, size_t first, const struct hr_placement *listed,
                       size_t count)
{
    bool *is_found = calloc(count, sizeof *is_found);
    if (is_found == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_entry *entries = hr_checkpoint_entries(checkpoint);
    size_t kept = first;
    for (size_t i = first; i < checkpoint->entries.count; i++) {
        const struct hr_placement *placement =
            bsearch(entries[i].tensor.name, listed, count, sizeof *listed, compare_to_placement);
        if (placement != NULL) {
            is_found[placement - listed] = true;
            entries[kept++] = entries[i];
        }
    }
    checkpoint->entries.count = kept;
    const bool *missing = memchr(is_found, false, count);
    int rc = missing != NULL
                 ? hr_fail_format("it lacks tensor '%.200s', or the index lists that twice",
                                  listed[missing - is_found].tensor)
                 : 0;
    free(is_found);
    return rc;
}

/* A missing shard's tensors fail only when they are read, since a caller may not need them. */
static int add_missing(hr_checkpoint *checkpoint, const char *path,
                       const struct hr_placement *listed, size_t count)
{
    static const int64_t no_elements[] = {0};
    struct hr_entry entry = {.tensor = HR_TENSOR_INIT, .bits = 8};
    entry.tensor.flags = HR_FILE_MISSING;
    entry.tensor.rank = 1;
    entry.tensor.shape = no_elements;
    int rc = hr_checkpoint_add_stand_in(checkpoint, path, &entry.file);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        entry.tensor.name = listed[i].tensor;
        rc = hr_checkpoint_add_entry(checkpoint, &entry);
    }
    return rc;
}

static int add_probed(hr_checkpoint *checkpoint, struct hr_probe *probe, hr_file **file)
{
    int rc = hr_probe_open(probe, file);
    return rc != 0 ? rc : hr_checkpoint_keep_file(checkpoint, *file);
}

static int read_shard(struct hr_candidate *candidate, struct hr_probe *shard,
                      const struct hr_placement *listed, size_t count, size_t *missing_count)
{
    hr_checkpoint *checkpoint = candidate->checkpoint;
    size_t first = checkpoint->entries.count;
    hr_file *file = NULL;
    int rc = hr_is_url(shard->url) ? add_probed(checkpoint, shard, &file)
                                   : hr_checkpoint_add_file(checkpoint, shard->url, &file);
    if (rc == -ENOENT) {
        (*missing_count)++;
        return add_missing(checkpoint, shard->url, listed, count);
    }
    if (rc != 0) {
        return rc;
    }
    uint64_t modified = hr_file_modified(file);
    candidate->oldest_shard = hr_min(candidate->oldest_shard, modified);
    candidate->newest_shard = hr_max(candidate->newest_shard, modified);
    rc = candidate->format->read(checkpoint, file);
    return rc != 0 ? rc : keep_listed(checkpoint, first, listed, count);
}

static void add_shard_path(struct hr_text *path, const char *index_path, const char *name)
{
    if (hr_is_url(index_path)) {
        hr_url_add_child(path, index_path, hr_url_folder_length(index_path), name);
    } else {
        const char *slash = strrchr(index_path, '/');
        hr_text_append(path, index_path, slash != NULL ? (size_t)(slash + 1 - index_path) : 0);
        hr_text_add(path, name);
    }
}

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

/* A little more than those tensors' entries take in a header. */
static uint64_t guess_header_size(const struct hr_placement *listed, size_t count)
{
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += strlen(listed[i].tensor) + USUAL_ENTRY_SIZE;
    }
    return hr_min(size, MAX_GUESSED_HEADER);
}

/* Fills in the next shards, from the placement `*first` on, and moves that past them. */
static int name_shards(const struct hr_index *index, const char *path, size_t *first,
                       struct shards *shards)
{
    const struct hr_placement *placements = index->placements.items;
    int rc = 0;
    for (shards->count = 0;
         rc == 0 && shards->count < SHARDS_AT_ONCE && *first < index->placements.count;
         shards->count++) {
        size_t end = hr_index_end_of_shard(index, *first);
        struct hr_text shard = {0};
        add_shard_path(&shard, path, placements[*first].shard);
        rc = hr_text_check(&shard);
        shards->probes[shards->count] = (struct hr_probe){
            .url = shard.data, .head_size = guess_header_size(placements + *first, end - *first)};
        *first = end;
    }
    return rc;
}

/* Reads the headers of some shards, from the placement `*next` on. Remote ones are asked at once.
 */
static int read_some_shards(struct hr_candidate *candidate, const struct hr_index *index,
                            const char *path, size_t *next, struct shards *shards)
{
    struct hr_call *call = candidate->checkpoint->opening;
    const struct hr_placement *placements = index->placements.items;
    size_t first = *next;
    int rc = name_shards(index, path, next, shards);
    if (rc == 0 && hr_is_url(path)) {
        rc = hr_probes_run(call, call->options.remote, shards->probes, shards->count);
    }
    for (size_t i = 0, end; rc == 0 && i < shards->count; i++, first = end) {
        end = hr_index_end_of_shard(index, first);
        rc = read_shard(candidate, &shards->probes[i], placements + first, end - first,
                        &shards->missing_count);
        candidate->is_absent = shards->missing_count == candidate->shard_count;
        rc = rc == 0 && candidate->is_absent ? hr_fail_errno(ENOENT) : rc;
        rc = rc < 0 ? hr_fail_within("shard", placements[first].shard) : 0;
    }
    hr_probes_clear(shards->probes, rc != -ECHILD ? shards->count : 0);
    for (size_t i = 0; i < shards->count; i++) {
        free((char *)shards->probes[i].url);
    }
    return rc;
}

/* Reads the index, which is `file`, and the headers of its shards. */
static int read_shards(struct hr_candidate *candidate, hr_file *file, const char *path)
{
    hr_checkpoint *checkpoint = candidate->checkpoint;
    struct hr_index index = {0};
    struct shards shards = {0};
    int rc = hr_index_read(file, checkpoint->opening, &index);
    if (rc == 0) {
        describe(candidate, &index, file->path);
        shards.probes =
            calloc(hr_min(candidate->shard_count, SHARDS_AT_ONCE) + 1, sizeof *shards.probes);
        rc = shards.probes != NULL ? 0 : hr_fail_no_memory();
    }
    candidate->oldest_shard = candidate->newest_shard = candidate->modified;
    for (size_t next = 0; rc == 0 && next < index.placements.count;) {
        rc = read_some_shards(candidate, &index, path, &next, &shards);
    }
    free(shards.probes);
    checkpoint->lacks_shards = shards.missing_count > 0;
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

static int read_headers(struct hr_candidate *candidate, const char *path, struct hr_probe *probe)
{
    hr_checkpoint *checkpoint = candidate->checkpoint;
    hr_file *file = NULL;
    int rc = probe != NULL ? add_probed(checkpoint, probe, &file)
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
    rc = read_shards(candidate, file, path);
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

static void open_once(struct hr_candidate *candidate, struct hr_call *call, const char *path,
                      struct hr_probe *probe, const struct hr_tensor_format *format)
{
    hr_checkpoint *checkpoint = hr_checkpoint_new(path);
    *candidate =
        (struct hr_candidate){.format = format, .checkpoint = checkpoint, .token = HR_NO_TOKEN};
    int rc = checkpoint != NULL ? 0 : hr_fail_no_memory();
    if (checkpoint != NULL) {
        checkpoint->opening = call;
        rc = read_headers(candidate, path, probe);
        checkpoint->opening = NULL;
    }
    if (rc < 0) {
        hr_error_save(&candidate->error);
        hr_checkpoint_close(checkpoint);
        candidate->checkpoint = NULL;
    }
}

void hr_candidate_open(struct hr_candidate *candidate, struct hr_call *call, const char *path,
                       struct hr_probe *probe, const struct hr_tensor_format *format)
{
    open_once(candidate, call, path, probe, format);
    for (int attempt = 1; candidate->is_outdated && attempt < MAX_ATTEMPTS; attempt++) {
        hr_checkpoint_close(candidate->checkpoint);
        open_once(candidate, call, path, NULL, format);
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
