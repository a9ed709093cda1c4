/* Where a save goes: the folder, and the name of the file or the index in it. */
#ifndef HR_SAVE_TARGET_H
#define HR_SAVE_TARGET_H

#include "formats/tensors/names.h"

struct hr_target {
    char folder_path[PATH_MAX];
    char name[NAME_MAX + 1];
    char rival[NAME_MAX + 1]; /* as from hr_rival_name */
    bool is_sharded;
    bool is_alone;      /* no index or shard is the save's to delete, whatever its name */
    bool may_be_folder; /* a URL that names a file, unless the bucket has a folder there */
    bool replaces;
    bool is_under_lease; /* the caller's, which covers an upload in parts */
};

/* Changes nothing. With `is_folder`, the path is taken for one however it ends. */
int hr_target_find(struct hr_target *target, const char *path, const hr_contents *contents,
                   bool is_folder);

/* The same for a file and its rival, and different for any other name. */
uint32_t hr_target_key(const char *name);

#endif
