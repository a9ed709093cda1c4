/* Reads the headers of the shards that an index names. */
#include <string.h>

#include "formats/tensors/index.h"
#include "formats/tensors/open.h"
#include "remote/http/url.h"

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

static int read_shard(struct hr_candidate *candidate, const char *path,
                      const struct hr_placement *listed, size_t count, size_t *missing_count)
{
    hr_checkpoint *checkpoint = candidate->checkpoint;
    size_t first = checkpoint->entries.count;
    hr_file *file = NULL;
    int rc = hr_checkpoint_add_file(checkpoint, path, &file);
    if (rc == -ENOENT) {
        (*missing_count)++;
        return add_missing(checkpoint, path, listed, count);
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

int hr_checkpoint_read_shards(struct hr_candidate *candidate, hr_file *file, const char *path)
{
    hr_checkpoint *checkpoint = candidate->checkpoint;
    struct hr_index index = {0};
    int rc = hr_index_read(file, checkpoint->opening, &index);
    if (rc == 0) {
        describe(candidate, &index, file->path);
    }
    const struct hr_placement *placements = index.placements.items;
    size_t missing_count = 0;
    candidate->oldest_shard = candidate->newest_shard = candidate->modified;
    for (size_t first = 0, end; rc == 0 && first < index.placements.count; first = end) {
        end = hr_index_end_of_shard(&index, first);
        struct hr_text shard = {0};
        add_shard_path(&shard, path, placements[first].shard);
        rc = hr_text_check(&shard);
        rc = rc != 0 ? rc
                     : read_shard(candidate, shard.data, placements + first, end - first,
                                  &missing_count);
        free(shard.data);
        candidate->is_absent = missing_count == candidate->shard_count;
        rc = rc == 0 && candidate->is_absent ? hr_fail_errno(ENOENT) : rc;
        rc = rc < 0 ? hr_fail_within("shard", placements[first].shard) : 0;
    }
    checkpoint->lacks_shards = missing_count > 0;
    /* The names of the missing tensors lie in the index's text. */
    if (rc == 0 && missing_count > 0) {
        rc = hr_array_keep(&checkpoint->blocks, index.text);
        index.text = NULL;
    }
    hr_index_free(&index);
    return rc;
}
