#include "formats/target.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/random.h"
#include "formats/index.h"
#include "headrace/remote.h"

#define MAX_STEM 128
#define TOKEN_BITS 48

static void choose_shard_prefix(struct hr_target *target)
{
    size_t length = hr_ends_with(target->name, HR_INDEX_SUFFIX)
                        ? strlen(target->name) - strlen(HR_INDEX_SUFFIX)
                        : 0;
    bool has_stem = length > 0 && length <= MAX_STEM && hr_utf8_is_valid(target->name, false);
    snprintf(target->shard_prefix, sizeof target->shard_prefix, "%.*s-%012" PRIx64,
             (int)(has_stem ? length : strlen(HR_USUAL_STEM)),
             has_stem ? target->name : HR_USUAL_STEM, hr_random() >> (64 - TOKEN_BITS));
}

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
    if (target->is_sharded) {
        choose_shard_prefix(target);
    }
    return 0;
}

int hr_target_find(struct hr_target *target, const char *path, const hr_contents *contents)
{
    struct stat status;
    bool may_shard = contents->format == HR_FORMAT_SAFETENSORS && *path != '\0';
    bool is_folder = hr_ends_with(path, "/") ||
                     (!hr_is_url(path) && stat(path, &status) == 0 && S_ISDIR(status.st_mode));
    bool is_index = !is_folder && hr_is_index_name(path);
    target->is_sharded = may_shard && (is_folder || is_index || contents->max_shard_size > 0);
    if (!target->is_sharded || is_index) {
        const char *slash = strrchr(path, '/');
        const char *name = slash != NULL ? slash + 1 : path;
        return place(target, path, (size_t)(name - path), name);
    }
    if (!is_folder && hr_ends_with(path, HR_SAFETENSORS_SUFFIX)) {
        return hr_fail_argument("shards need the path of a folder or of an index, not of one file");
    }
    return place(target, path, strlen(path), HR_USUAL_STEM HR_INDEX_SUFFIX);
}

/* One that cannot be read names nothing. */
static void read_old_index(const struct hr_target *target, int fd, struct hr_index *index)
{
    hr_file *file = NULL;
    if (hr_file_open(target->name, &fd, "r", &file) == 0 && hr_index_read(file, NULL, index) < 0) {
        hr_index_free(index);
    }
    hr_close(file);
}

/* An index may be anybody's, so only safetensors files right beside it are taken for its own. */
bool hr_target_supersedes(const struct hr_target *target, const char *shard)
{
    return strchr(shard, '/') == NULL && hr_ends_with(shard, HR_SAFETENSORS_SUFFIX) &&
           strncmp(shard, target->shard_prefix, strlen(target->shard_prefix)) != 0;
}

static void delete_old_shards(const struct hr_target *target, int folder, int old_index)
{
    struct hr_index index = {0};
    read_old_index(target, old_index, &index);
    const struct hr_placement *placements = index.placements.items;
    for (size_t i = 0; i < index.placements.count; i = hr_index_end_of_shard(&index, i)) {
        const char *name = placements[i].shard;
        if (hr_target_supersedes(target, name) && unlinkat(folder, name, 0) < 0 &&
            errno != ENOENT) {
            hr_log(HR_LOG_WARNING, "the old shard '%s' in '%s' could not be deleted: %s", name,
                   target->folder_path, hr_errno_text(errno));
        }
    }
    hr_index_free(&index);
}

/* Loaders differ in which of the two they take from a folder. */
static void warn_of_rival(const struct hr_target *target, int folder)
{
    const char *names[] = {HR_USUAL_STEM HR_SAFETENSORS_SUFFIX, HR_USUAL_STEM HR_INDEX_SUFFIX};
    const char *rival = names[!target->is_sharded];
    if (strcmp(target->name, names[target->is_sharded]) == 0 &&
        faccessat(folder, rival, F_OK, 0) == 0) {
        hr_log(HR_LOG_WARNING,
               "'%s' also has an older %s, which a load of the folder may take instead",
               target->folder_path, rival);
    }
}

static int replace(const struct hr_target *target, struct hr_draft *drafts, size_t count)
{
    struct hr_draft *last = &drafts[count - 1];
    int rc = hr_draft_rename(last, target->name);
    /* NFS can report a failure for a rename that took effect, and then the index needs its shards.
     */
    bool may_be_done = rc == 0 || faccessat(last->folder->fd, last->name, F_OK, 0) < 0;
    for (size_t i = 0; i < count; i++) {
        drafts[i].is_kept = may_be_done;
    }
    if (rc == 0 && hr_folder_sync(last->folder) < 0) {
        int errnum = -hr_last_error()->code;
        return hr_fail(HR_ERROR_SYSTEM, errnum,
                       "it has been replaced, but a power cut may undo that: %s",
                       hr_errno_text(errnum));
    }
    return rc;
}

int hr_target_commit(const struct hr_target *target, struct hr_series *series,
                     struct hr_draft *drafts, size_t count)
{
    const struct hr_folder *folder = drafts[0].folder;
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < count; i++) {
        rc = hr_series_check(series);
        rc = rc < 0 ? rc : hr_draft_seal(&drafts[i]);
    }
    /* The index must never reach the disk before the names of its shards. */
    rc = rc == 0 && target->is_sharded ? hr_folder_sync(folder) : rc;
    rc = rc < 0 ? rc : hr_series_commit(series);
    if (rc < 0) {
        return rc;
    }
    /* At the last moment, in case of another save. A link's shards are another checkpoint's. */
    int old_index = target->is_sharded ? openat(folder->fd, target->name,
                                                O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)
                                       : -1;
    rc = replace(target, drafts, count);
    if (rc == 0 && old_index >= 0) {
        delete_old_shards(target, folder->fd, old_index);
    }
    if (rc == 0) {
        warn_of_rival(target, folder->fd);
    }
    if (old_index >= 0) {
        close(old_index);
    }
    return rc;
}
