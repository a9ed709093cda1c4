#include "save/target.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/hash.h"
#include "base/location.h"
#include "formats/tensors/format.h"
#include "headrace/remote.h"

static int place(struct hr_target *target, const char *folder, size_t length, const char *name)
{
    if (length >= sizeof target->folder_path || strlen(name) >= sizeof target->name) {
        return hr_fail_errno(ENAMETOOLONG);
    }
    if (*name == '\0') {
        return hr_fail_errno(length > 0 ? EISDIR : ENOENT);
    }
    snprintf(target->folder_path, sizeof target->folder_path, "%.*s", length > 0 ? (int)length : 1,
             length > 0 ? folder : ".");
    snprintf(target->name, sizeof target->name, "%s", name);
    return 0;
}

static int find(struct hr_target *target, const char *path, bool is_folder)
{
    if (!target->is_sharded || (!is_folder && hr_is_index_name(path))) {
        const char *slash = strrchr(path, '/');
        const char *name = slash != NULL ? slash + 1 : path;
        return place(target, path, (size_t)(name - path), name);
    }
    if (!is_folder && hr_ends_with(path, HR_SAFETENSORS_SUFFIX)) {
        return hr_fail_argument("shards need the path of a folder or of an index, not of one file");
    }
    return place(target, path, strlen(path), HR_USUAL_INDEX);
}

static bool names_folder(const char *path)
{
    struct stat status;
    if (hr_ends_with(path, "/")) {
        return true;
    }
    return hr_is_url(path) ? strchr(strstr(path, "//") + 2, '/') == NULL
                           : stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

int hr_target_find(struct hr_target *target, const char *path, const hr_contents *contents,
                   bool is_folder)
{
    if (hr_is_mistaken_url(path)) {
        return hr_fail_argument("it looks like a URL, of which only s3:// can be written; pathlib "
                                "spoils one, so give it as a string");
    }
    bool is_alone = (contents->flags & HR_ONE_FILE) != 0;
    bool may_shard = hr_tensor_format(contents->format)->has_index && *path != '\0' && !is_alone;
    is_folder = may_shard && (is_folder || names_folder(path));
    *target = (struct hr_target){.is_alone = is_alone,
                                 .replaces = (contents->flags & HR_NO_REPLACE) == 0,
                                 .is_under_lease = (contents->flags & HR_UNDER_LEASE) != 0};
    target->is_sharded =
        may_shard && (is_folder || hr_is_index_name(path) || contents->max_shard_size > 0);
    if (!target->replaces && target->is_sharded) {
        return hr_fail_argument("HR_NO_REPLACE is for a single file");
    }
    target->may_be_folder = may_shard && !target->is_sharded && hr_is_url(path) &&
                            !hr_ends_with(path, HR_SAFETENSORS_SUFFIX);
    int rc = find(target, path, is_folder);
    if (rc == 0 && may_shard && target->replaces) {
        hr_rival_name(target->name, target->rival);
    }
    return rc;
}

uint32_t hr_target_key(const char *name)
{
    char rival[NAME_MAX + 1];
    hr_rival_name(name, rival);
    bool takes_rivals = hr_is_index_name(name) && rival[0] != '\0';
    return hr_hash_fold(hr_hash_text(HR_HASH_START, takes_rivals ? rival : name));
}
