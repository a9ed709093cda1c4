/* Finds a checkpoint's files from the path that was given, and reads their headers. */
#include "formats/open.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/index.h"
#include "formats/npy.h"
#include "remote/url.h"

/* Each is lost only to a whole save that commits while the headers are being read. */
#define MAX_ATTEMPTS 16

static int join(char path[PATH_MAX], const char *folder, size_t folder_length, const char *name)
{
    const char *slash = folder_length == 0 || folder[folder_length - 1] == '/' ? "" : "/";
    int length = snprintf(path, PATH_MAX, "%.*s%s%s", (int)folder_length, folder, slash, name);
    return length < PATH_MAX ? 0 : hr_fail_errno(ENAMETOOLONG);
}

/* The lower, the more it is preferred; NOT_A_CHECKPOINT for other files. */
enum standing {
    USUAL_INDEX,
    USUAL_FILE,
    OTHER_INDEX,
    OTHER_FILE,
    NOT_A_CHECKPOINT
};

static enum standing standing_of(const char *name)
{
    if (name[0] == '.') {
        return NOT_A_CHECKPOINT;
    }
    if (hr_ends_with(name, HR_INDEX_SUFFIX)) {
        return strcmp(name, HR_USUAL_STEM HR_INDEX_SUFFIX) == 0 ? USUAL_INDEX : OTHER_INDEX;
    }
    if (hr_ends_with(name, HR_SAFETENSORS_SUFFIX)) {
        return strcmp(name, HR_USUAL_STEM HR_SAFETENSORS_SUFFIX) == 0 ? USUAL_FILE : OTHER_FILE;
    }
    return NOT_A_CHECKPOINT;
}

/* Taking one for the whole would silently leave tensors out. */
static bool is_named_like_a_shard(const char *name)
{
    const char *of = strstr(name, "-of-");
    return of != NULL && of > name && strchr("0123456789", of[-1]) != NULL && of[4] >= '0' &&
           of[4] <= '9';
}

static int choose_in_folder(DIR *folder, char name[NAME_MAX + 1])
{
    enum standing best = NOT_A_CHECKPOINT;
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        enum standing standing = standing_of(entry->d_name);
        if (standing < best) {
            best = standing;
            count = 0;
            snprintf(name, NAME_MAX + 1, "%s", entry->d_name);
        }
        count += standing == best;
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

static int resolve(const char *given, char path[PATH_MAX])
{
    DIR *folder = opendir(given);
    if (folder == NULL) {
        return join(path, "", 0, given);
    }
    char name[NAME_MAX + 1];
    int rc = choose_in_folder(folder, name);
    closedir(folder);
    return rc != 0 ? rc : join(path, given, strlen(given), name);
}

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

static int open_shard(hr_checkpoint *checkpoint, const char *index_path, const char *name,
                      hr_file **file)
{
    struct hr_text path = {0};
    if (hr_is_url(index_path)) {
        hr_url_add_child(&path, index_path, hr_url_folder_length(index_path), name);
    } else {
        const char *slash = strrchr(index_path, '/');
        hr_text_append(&path, index_path, slash != NULL ? (size_t)(slash + 1 - index_path) : 0);
        hr_text_add(&path, name);
    }
    int rc = hr_text_check(&path);
    rc = rc != 0 ? rc : hr_checkpoint_add_file(checkpoint, path.data, file);
    free(path.data);
    return rc;
}

static int read_shard(hr_checkpoint *checkpoint, const char *index_path,
                      const struct hr_placement *listed, size_t count)
{
    size_t first = checkpoint->entries.count;
    hr_file *file = NULL;
    int rc = open_shard(checkpoint, index_path, listed->shard, &file);
    if (rc == 0) {
        rc = hr_safetensors_read(checkpoint, file);
    }
    if (rc == 0) {
        rc = keep_listed(checkpoint, first, listed, count);
    }
    return rc < 0 ? hr_fail_within("shard", listed->shard) : 0;
}

static bool has_been_replaced(const hr_file *file)
{
    struct stat opened;
    struct stat now;
    return fstat(file->local.fd, &opened) == 0 && stat(file->path, &now) == 0 &&
           (opened.st_ino != now.st_ino || opened.st_dev != now.st_dev);
}

static int read_sharded(hr_checkpoint *checkpoint, hr_file *index_file, const char *index_path)
{
    struct hr_index index = {0};
    int rc = hr_index_read(index_file, checkpoint->opening, &index);
    const struct hr_placement *placements = index.placements.items;
    for (size_t first = 0, end; rc == 0 && first < index.placements.count; first = end) {
        end = hr_index_end_of_shard(&index, first);
        rc = read_shard(checkpoint, index_path, placements + first, end - first);
    }
    hr_index_free(&index);
    return rc;
}

int hr_checkpoint_read_headers(hr_checkpoint *checkpoint, const char *path, hr_format format,
                               bool *is_outdated)
{
    hr_file *file = NULL;
    int rc = hr_checkpoint_add_file(checkpoint, path, &file);
    if (rc != 0) {
        return rc;
    }
    checkpoint->is_sharded = format == HR_FORMAT_SAFETENSORS && hr_is_index_name(file->path);
    if (checkpoint->is_sharded) {
        rc = read_sharded(checkpoint, file, path);
        *is_outdated = rc < 0 && has_been_replaced(file);
    } else {
        rc = format == HR_FORMAT_NPY ? hr_npy_read(checkpoint, file)
                                     : hr_safetensors_read(checkpoint, file);
    }
    return rc < 0 ? rc : hr_checkpoint_sort_names(checkpoint);
}

static int open_local(const char *path, hr_format format, hr_checkpoint **opened)
{
    char resolved[PATH_MAX];
    int rc = format == HR_FORMAT_NPY ? join(resolved, "", 0, path) : resolve(path, resolved);
    if (rc != 0) {
        return hr_fail_during("open", path);
    }
    bool is_outdated = true;
    for (int attempt = 0; is_outdated && attempt < MAX_ATTEMPTS; attempt++) {
        is_outdated = false;
        hr_checkpoint *checkpoint = hr_checkpoint_new(resolved);
        rc = checkpoint != NULL
                 ? hr_checkpoint_read_headers(checkpoint, resolved, format, &is_outdated)
                 : hr_fail_no_memory();
        if (rc == 0) {
            *opened = checkpoint;
            return 0;
        }
        hr_checkpoint_close(checkpoint);
    }
    return hr_fail_during("open", resolved);
}

int hr_checkpoint_open_with(const char *path, hr_format format, const hr_options *options,
                            hr_checkpoint **opened)
{
    if (path == NULL || opened == NULL ||
        (format != HR_FORMAT_SAFETENSORS && format != HR_FORMAT_NPY)) {
        return hr_fail_argument(
            "cannot open: the path or the result's address is NULL, or the format is unknown");
    }
    *opened = NULL;
    if (!hr_is_url(path)) {
        return open_local(path, format, opened);
    }
    struct hr_series series;
    int rc = hr_series_begin(&series, HR_READ, options);
    rc = rc < 0 ? rc : hr_checkpoint_open_url(&series, path, format, opened);
    return hr_series_end(&series, rc, NULL) < 0 ? hr_fail_during("open", path) : 0;
}

int hr_checkpoint_open(const char *path, hr_format format, hr_checkpoint **opened)
{
    return hr_checkpoint_open_with(path, format, NULL, opened);
}
