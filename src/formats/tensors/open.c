/* Finds a checkpoint's files from the path that was given. */
#include "formats/tensors/open.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "formats/tensors/names.h"
#include "headrace/remote.h"

/* A save that changes the checkpoint's form can make one look at the folder miss both. */
#define FOLDER_ATTEMPTS 3

static int join(char path[PATH_MAX], const char *folder, const char *name)
{
    int length =
        snprintf(path, PATH_MAX, "%s%s%s", folder, hr_ends_with(folder, "/") ? "" : "/", name);
    return length < PATH_MAX ? 0 : hr_fail_errno(ENAMETOOLONG);
}

/* Which of a folder's files is taken for its checkpoint, best first. */
enum preference {
    USUAL_INDEX,
    USUAL_FILE,
    OTHER_INDEX,
    OTHER_FILE,
    NOT_A_CHECKPOINT
};

static enum preference preference_of(const char *name)
{
    if (name[0] == '.') {
        return NOT_A_CHECKPOINT;
    }
    if (hr_ends_with(name, HR_INDEX_SUFFIX)) {
        return strcmp(name, HR_USUAL_INDEX) == 0 ? USUAL_INDEX : OTHER_INDEX;
    }
    if (hr_ends_with(name, HR_SAFETENSORS_SUFFIX)) {
        return strcmp(name, HR_USUAL_FILE) == 0 ? USUAL_FILE : OTHER_FILE;
    }
    return NOT_A_CHECKPOINT;
}

/* Taking a shard for the whole checkpoint would silently leave tensors out. */
static bool is_named_like_a_shard(const char *name)
{
    const char *of = strstr(name, "-of-");
    return of != NULL && of > name && strchr("0123456789", of[-1]) != NULL && of[4] >= '0' &&
           of[4] <= '9';
}

static int choose_in_folder(DIR *folder, char name[NAME_MAX + 1])
{
    enum preference best = NOT_A_CHECKPOINT;
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        enum preference preference = preference_of(entry->d_name);
        if (preference < best) {
            best = preference;
            count = 0;
            snprintf(name, NAME_MAX + 1, "%s", entry->d_name);
        }
        count += preference == best;
    }
    if (best == NOT_A_CHECKPOINT) {
        return hr_fail(HR_ERROR_SYSTEM, ENOENT, "the folder has no safetensors file or index");
    }
    if (best == OTHER_FILE && is_named_like_a_shard(name)) {
        return hr_fail_format("the folder has shards such as '%s', but no index", name);
    }
    return count == 1 ? 0
                      : hr_fail_argument(
                            "the folder has %zu checkpoints, such as '%s'; give the path of one",
                            count, name);
}

static int open_file(const char *path, const struct hr_tensor_format *format,
                     hr_checkpoint **opened)
{
    struct hr_candidate candidate;
    hr_candidate_open(&candidate, NULL, path, format);
    return hr_candidates_choose(&candidate, 1, 0, opened) < 0 ? hr_fail_during("open", path) : 0;
}

/* Opens the file or index `name` or its rival, whichever is newer. */
static int open_either(const char *folder, const char *name, const struct hr_tensor_format *format,
                       hr_checkpoint **opened)
{
    char rival[NAME_MAX + 1];
    char paths[2][PATH_MAX];
    hr_rival_name(name, rival);
    size_t count = rival[0] != '\0' ? 2 : 1;
    if (join(paths[0], folder, name) < 0 || join(paths[1], folder, rival) < 0) {
        return hr_fail_during("open", folder);
    }
    struct hr_candidate candidates[2];
    for (size_t i = 0; i < count; i++) {
        hr_candidate_open(&candidates[i], NULL, paths[i], format);
    }
    int rc = hr_candidates_choose(candidates, count, hr_folder_id_of_path(folder), opened);
    bool blames_both = count == 2 && !candidates[1].is_absent;
    return rc < 0 ? hr_fail_during("open", blames_both ? folder : paths[0]) : 0;
}

static int open_local(const char *path, const struct hr_tensor_format *format,
                      hr_checkpoint **opened)
{
    DIR *folder = format->has_index ? opendir(path) : NULL;
    if (folder == NULL) {
        return open_file(path, format, opened);
    }
    int rc = -ENOENT;
    for (int attempt = 0; (rc == -ENOENT || rc == -EBADMSG) && attempt < FOLDER_ATTEMPTS;
         attempt++) {
        char name[NAME_MAX + 1];
        rewinddir(folder);
        if (choose_in_folder(folder, name) < 0) {
            rc = hr_fail_during("open", path);
            continue;
        }
        rc = open_either(path, name, format, opened);
        if (rc != -ENOENT) {
            break;
        }
    }
    closedir(folder);
    return rc;
}

int hr_checkpoint_open_with(const char *path, hr_format format, const hr_options *options,
                            hr_checkpoint **opened)
{
    const struct hr_tensor_format *known = hr_tensor_format(format);
    if (path == NULL || opened == NULL || known == NULL || known->read == NULL) {
        return hr_fail_argument(
            "cannot open: the path or the result's address is NULL, or the format is unknown");
    }
    *opened = NULL;
    if (!hr_is_url(path)) {
        return open_local(path, known, opened);
    }
    struct hr_call call;
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc < 0 ? rc : hr_checkpoint_open_url(&call, path, known, opened);
    return hr_call_end(&call, rc, NULL) < 0 ? hr_fail_during("open", path) : 0;
}

int hr_checkpoint_open(const char *path, hr_format format, hr_checkpoint **opened)
{
    return hr_checkpoint_open_with(path, format, NULL, opened);
}
