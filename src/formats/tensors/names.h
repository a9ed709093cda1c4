/*
 * The names of a checkpoint's files. For one STEM, the file and the index are two forms of the same
 * checkpoint, and each is the other's rival.
 *
 *   STEM.safetensors
 *   STEM.safetensors.index.json    STEM-TOKEN-00001-of-00004.safetensors ...
 */
#ifndef HR_FORMATS_TENSORS_NAMES_H
#define HR_FORMATS_TENSORS_NAMES_H

#include <limits.h>

#include "formats/tensors/safetensors.h"

#define HR_INDEX_SUFFIX HR_SAFETENSORS_SUFFIX ".index.json"
#define HR_USUAL_STEM "model"
#define HR_USUAL_FILE HR_USUAL_STEM HR_SAFETENSORS_SUFFIX
#define HR_USUAL_INDEX HR_USUAL_STEM HR_INDEX_SUFFIX

#define HR_NO_TOKEN UINT64_MAX

static inline bool hr_is_index_name(const char *path)
{
    return hr_ends_with(path, ".json");
}

/* The index's name for a file, the file's for an index, and "" for any other name. */
void hr_rival_name(const char *name, char rival[NAME_MAX + 1]);

/* What the names of the shards for that file or index start with, up to the token. */
void hr_shard_prefix(const char *name, char prefix[NAME_MAX + 1]);

void hr_shard_name(const char *prefix, uint64_t token, size_t number, size_t count,
                   char name[NAME_MAX + 1]);

/* HR_NO_TOKEN unless the name is one that hr_shard_name gives. */
uint64_t hr_shard_token(const char *name);

/*
 * A token tells one save's files from any other's. A native one also shows that the save was made
 * in this folder, under a lease. Copies from elsewhere, and those of release 0.1.0, are not native.
 */
uint64_t hr_token_new(uint64_t folder_id, bool is_native);
bool hr_token_is_native(uint64_t token, uint64_t folder_id);

/* The id of a folder in a bucket, from the first `length` bytes of a URL. */
uint64_t hr_folder_id_of_url(const char *url, size_t length);

/* The id of a local folder, from its inode's number, which every machine that mounts it shares. */
uint64_t hr_folder_id_of_path(const char *path);

#endif
