#include "formats/tensors/shards.h"

#include <string.h>

#include "base/hash.h"
#include "formats/tensors/format.h"
#include "remote/http/object.h"
#include "remote/http/url.h"
#include "source/mirrors.h"

#define SHARDS_AT_ONCE 2048

/* Of a tensor's entry in a header, without its name. */
#define USUAL_ENTRY_SIZE 112
#define MAX_GUESSED_HEADER HR_MIB

/* Its tensors are in the order of the index's placements. */
struct hr_outline {
    struct hr_index index;
    _Atomic uint64_t *versions; /* of each shard, at its first placement; 0 until it is opened */
    char url[];
};

struct opener {
    hr_checkpoint *checkpoint;
    const struct hr_index *index;
    const char *index_path;
    struct hr_shard_survey *survey;
    size_t next; /* the placements that are left */
    size_t end;
    bool has_found_any;
    struct hr_array shards; /* of hr_probe, for those being opened; a local one has only its path */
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

/* For tensors of which only the names are known. They fail only when they are read. */
static int add_names(hr_checkpoint *checkpoint, const char *path, const struct hr_placement *listed,
                     size_t count, uint64_t flag)
{
    static const int64_t no_elements[] = {0};
    struct hr_entry entry = {.tensor = HR_TENSOR_INIT, .bits = 8};
    entry.tensor.flags = flag;
    entry.tensor.rank = 1;
    entry.tensor.shape = no_elements;
    int rc = hr_checkpoint_add_stand_in(checkpoint, path, &entry.file);
    for (size_t i = 0; rc == 0 && i < count; i++) {
        entry.tensor.name = listed[i].tensor;
        rc = hr_checkpoint_add_entry(checkpoint, &entry);
    }
    return rc;
}

/* An outline's shard may be opened several times, and its tensors must all be of one version. */
static int check_version(const struct hr_outline *outline, const struct hr_placement *listed,
                         const hr_file *file)
{
    const struct hr_object *object = file->mirrors->items[0].object;
    const char *validator = object->etag[0] != '\0' ? object->etag : object->modified;
    uint64_t version = hr_hash_number(hr_hash_text(HR_HASH_START, validator), object->size) | 1;
    size_t at = (size_t)(listed - (const struct hr_placement *)outline->index.placements.items);
    uint64_t first = 0;
    return atomic_compare_exchange_strong(&outline->versions[at], &first, version) ||
                   first == version
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, ESTALE, "it has been overwritten since it was opened");
}

/* A missing shard is no error yet, since a caller may not need its tensors. */
static int read_shard(struct opener *opener, struct hr_probe *shard,
                      const struct hr_placement *listed, size_t count)
{
    hr_checkpoint *checkpoint = opener->checkpoint;
    size_t first = checkpoint->entries.count;
    hr_file *file = NULL;
    int rc = hr_is_url(shard->url) ? hr_checkpoint_add_probed(checkpoint, shard, &file)
                                   : hr_checkpoint_add_file(checkpoint, shard->url, &file);
    if (rc == -ENOENT) {
        const struct hr_placement *placements = opener->index->placements.items;
        checkpoint->lacks_shards = true;
        opener->survey->are_all_missing =
            !opener->has_found_any && listed + count == placements + opener->end;
        return opener->survey->are_all_missing
                   ? hr_fail_errno(ENOENT)
                   : add_names(checkpoint, shard->url, listed, count, HR_FILE_MISSING);
    }
    /* A file in the hub's cache has no mirrors, and belongs to a commit. */
    if (rc == 0 && checkpoint->base != NULL && file->mirrors != NULL) {
        rc = check_version(checkpoint->base->outline, listed, file);
    }
    if (rc != 0) {
        return rc;
    }
    uint64_t modified = hr_file_modified(file);
    opener->has_found_any = true;
    opener->survey->oldest = hr_min(opener->survey->oldest, modified);
    opener->survey->newest = hr_max(opener->survey->newest, modified);
    rc = hr_tensor_format(HR_FORMAT_SAFETENSORS)->read(checkpoint, file);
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

/* A little more than those tensors' entries take in a header. */
static uint64_t guess_header_size(const struct hr_placement *listed, size_t count)
{
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += strlen(listed[i].tensor) + USUAL_ENTRY_SIZE;
    }
    return hr_min(size, MAX_GUESSED_HEADER);
}

static int name_next_shard(struct opener *opener)
{
    const struct hr_placement *listed =
        (struct hr_placement *)opener->index->placements.items + opener->next;
    size_t count = hr_index_end_of_shard(opener->index, opener->next) - opener->next;
    struct hr_text path = {0};
    add_shard_path(&path, opener->index_path, listed->shard);
    struct hr_probe shard = {.url = path.data, .head_size = guess_header_size(listed, count)};
    int rc = hr_text_check(&path);
    rc = rc != 0 ? rc : hr_array_append(&opener->shards, &shard, sizeof shard);
    if (rc != 0) {
        free(path.data);
    }
    opener->next += count;
    return rc;
}

/* Remote ones are all asked at once. */
static int read_some_shards(struct opener *opener)
{
    struct hr_call *call = opener->checkpoint->opening;
    const struct hr_placement *placements = opener->index->placements.items;
    size_t first = opener->next;
    int rc = 0;
    while (rc == 0 && opener->next < opener->end && opener->shards.count < SHARDS_AT_ONCE) {
        rc = name_next_shard(opener);
    }
    struct hr_probe *shards = opener->shards.items;
    size_t count = opener->shards.count;
    if (rc == 0 && hr_is_url(opener->index_path)) {
        rc = hr_probes_run(call, call->options.remote, shards, count);
    }
    for (size_t i = 0, end; rc == 0 && i < count; i++, first = end) {
        end = hr_index_end_of_shard(opener->index, first);
        rc = read_shard(opener, &shards[i], placements + first, end - first);
        rc = rc < 0 ? hr_fail_within("shard", placements[first].shard) : 0;
    }
    hr_probes_clear(shards, rc != -ECHILD ? count : 0);
    for (size_t i = 0; i < count; i++) {
        free((char *)shards[i].url);
    }
    opener->shards.count = 0;
    return rc;
}

int hr_shards_open(hr_checkpoint *checkpoint, const struct hr_index *index, const char *index_path,
                   size_t chosen, struct hr_shard_survey *survey)
{
    struct opener opener = {checkpoint, index, index_path, survey, .end = index->placements.count};
    while (chosen != HR_ALL_SHARDS &&
           (opener.end = hr_index_end_of_shard(index, opener.next)) <= chosen) {
        opener.next = opener.end;
    }
    int rc = 0;
    while (rc == 0 && opener.next < opener.end) {
        rc = read_some_shards(&opener);
    }
    free(opener.shards.items);
    return rc;
}

static int add_all_names(hr_checkpoint *checkpoint, const struct hr_outline *outline)
{
    const struct hr_placement *placements = outline->index.placements.items;
    int rc = 0;
    for (size_t first = 0, end; rc == 0 && first < outline->index.placements.count; first = end) {
        end = hr_index_end_of_shard(&outline->index, first);
        struct hr_text path = {0};
        add_shard_path(&path, outline->url, placements[first].shard);
        rc = hr_text_check(&path);
        rc = rc != 0
                 ? rc
                 : add_names(checkpoint, path.data, placements + first, end - first, HR_UNOPENED);
        free(path.data);
    }
    return rc;
}

int hr_shards_outline(hr_checkpoint *checkpoint, struct hr_index *index, const char *index_path)
{
    struct hr_outline *outline = malloc(sizeof *outline + strlen(index_path) + 1);
    int rc = hr_array_keep(&checkpoint->blocks, outline);
    if (rc != 0) {
        return rc;
    }
    outline->index = *index;
    memcpy(outline->url, index_path, strlen(index_path) + 1);
    checkpoint->outline = outline;
    *index = (struct hr_index){0};
    rc = hr_array_keep(&checkpoint->blocks, outline->index.text);
    rc = hr_array_keep(&checkpoint->blocks, outline->index.placements.items) < 0 ? -ENOMEM : rc;
    outline->versions = calloc(outline->index.placements.count, sizeof *outline->versions);
    rc = hr_array_keep(&checkpoint->blocks, (void *)outline->versions) < 0 ? -ENOMEM : rc;
    return rc != 0 ? rc : add_all_names(checkpoint, outline);
}

int hr_checkpoint_open_shards(hr_checkpoint *outline, size_t tensor, const hr_options *options,
                              hr_checkpoint **opened)
{
    if (outline == NULL || opened == NULL || outline->outline == NULL ||
        (tensor != HR_ALL_SHARDS && tensor >= outline->entries.count)) {
        return hr_fail_argument(
            "cannot open shards: there is no outline, no such tensor, or no place for the result");
    }
    *opened = NULL;
    hr_checkpoint *checkpoint = hr_checkpoint_new(outline->path);
    if (checkpoint == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_call call;
    checkpoint->base = hr_checkpoint_retain(outline);
    checkpoint->is_model = checkpoint->is_sharded = true;
    checkpoint->opening = &call;
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc != 0 ? rc
                 : hr_shards_open(checkpoint, &outline->outline->index, outline->outline->url,
                                  tensor, &(struct hr_shard_survey){0});
    rc = rc != 0 ? rc : hr_checkpoint_sort_names(checkpoint);
    checkpoint->opening = NULL;
    if (hr_call_end(&call, rc, NULL) < 0) {
        rc = hr_fail_during("open", outline->path);
        hr_checkpoint_close(checkpoint);
        return rc;
    }
    *opened = checkpoint;
    return 0;
}
