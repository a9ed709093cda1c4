/* Finds a checkpoint's files from the path that was given. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/tensors/candidate.h"
#include "formats/tensors/names.h"
#include "formats/tensors/zip_read.h"
#include "headrace/remote.h"
#include "remote/http/url.h"
#include "storage/folder.h"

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

struct choice {
    enum preference best;
    size_t count; /* of the names with that preference */
    char name[NAME_MAX + 1];
};

static int consider(void *argument, const char *name)
{
    struct choice *choice = argument;
    enum preference preference = preference_of(name);
    if (preference < choice->best) {
        *choice = (struct choice){.best = preference};
        snprintf(choice->name, sizeof choice->name, "%s", name);
    }
    choice->count += preference == choice->best;
    return 0;
}

static int choose_in_folder(const char *folder, struct choice *choice)
{
    *choice = (struct choice){.best = NOT_A_CHECKPOINT};
    int rc = hr_visit_folder(AT_FDCWD, folder, consider, choice);
    if (rc < 0) {
        return rc;
    }
    if (choice->best == NOT_A_CHECKPOINT) {
        return hr_fail(HR_ERROR_SYSTEM, ENOENT, "the folder has no safetensors file or index");
    }
    if (choice->best == OTHER_FILE && is_named_like_a_shard(choice->name)) {
        return hr_fail_format("the folder has shards such as '%s', but no index", choice->name);
    }
    return choice->count == 1
               ? 0
               : hr_fail_argument(
                     "the folder has %zu checkpoints, such as '%s'; give the path of one",
                     choice->count, choice->name);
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
    struct stat status;
    if (!format->has_index || stat(path, &status) < 0 || !S_ISDIR(status.st_mode)) {
        return open_file(path, format, opened);
    }
    int rc = -ENOENT;
    for (int attempt = 0; (rc == -ENOENT || rc == -EBADMSG) && attempt < FOLDER_ATTEMPTS;
         attempt++) {
        struct choice choice;
        if (choose_in_folder(path, &choice) < 0) {
            rc = hr_fail_during("open", path);
            continue;
        }
        rc = open_either(path, choice.name, format, opened);
        if (rc != -ENOENT) {
            break;
        }
    }
    return rc;
}

static bool path_ends_with(const struct hr_location *url, const char *suffix)
{
    size_t length = strlen(suffix);
    return (size_t)(url->path_end - url->path) >= length &&
           memcmp(url->path_end - length, suffix, length) == 0;
}

/* A URL that may stand for a file or for a folder. */
struct search {
    struct hr_call *call;
    const char *url;
    const struct hr_tensor_format *format;
};

/* Frees the URL. With `may_be_other`, a file that is no checkpoint counts as none. */
static void open_text(struct hr_candidate *candidate, const struct search *search,
                      struct hr_text url, bool may_be_other)
{
    if (hr_text_check(&url) < 0) {
        *candidate = (struct hr_candidate){.modified = UINT64_MAX};
        hr_error_save(&candidate->error);
    } else {
        hr_candidate_open(candidate, search->call, url.data, search->format);
        candidate->is_absent |=
            may_be_other && candidate->error.code == -EBADMSG && candidate->shard_count == 0;
    }
    free(url.data);
}

/* Whether the server failed to answer for the file. No other name is worth trying then. */
static bool is_unreachable(const struct hr_candidate *candidate)
{
    return !candidate->is_absent && candidate->modified == UINT64_MAX;
}

static void open_child(struct hr_candidate *candidate, const struct search *search,
                       const char *name)
{
    const char *url = search->url;
    struct hr_location location = hr_locate(url);
    struct hr_text child = {0};
    hr_url_add_child(&child, url, (size_t)(location.path_end - url), name);
    /* A web server may answer for any name with a page. */
    open_text(candidate, search, child, !location.is_bucket);
    if (candidate->checkpoint == NULL) {
        hr_error_restore(&candidate->error);
        bool is_missing = candidate->is_absent && candidate->modified == UINT64_MAX;
        hr_fail_within(is_missing ? "no " HR_USUAL_FILE ", and no" : "file", name);
        hr_error_save(&candidate->error);
    }
}

/*
 * Servers have no common way to list a folder, so only the usual names are found in one. A bucket
 * may have both an object and a folder of one name, with or without a final slash in the URL.
 */
static int open_file_or_folder(const struct search *search, hr_checkpoint **opened)
{
    const char *url = search->url;
    struct hr_location location = hr_locate(url);
    size_t length = (size_t)(location.path_end - url);
    bool has_slash = path_ends_with(&location, "/");
    bool may_be_file = location.path_end - location.path > 1 && (location.is_bucket || !has_slash);
    struct hr_candidate candidates[3];
    size_t count = 0;
    if (may_be_file && !has_slash) {
        struct hr_text itself = {0};
        hr_text_add(&itself, url);
        open_text(&candidates[count++], search, itself, true);
        if (is_unreachable(&candidates[0]) || (!location.is_bucket && !candidates[0].is_absent)) {
            return hr_candidates_choose(candidates, count, 0, opened);
        }
    }
    size_t index = count++;
    open_child(&candidates[index], search, HR_USUAL_INDEX);
    if (!is_unreachable(&candidates[count - 1])) {
        open_child(&candidates[count++], search, HR_USUAL_FILE);
    }
    /* Between the two requests a sharded save may have committed, and deleted the file. */
    if (location.is_bucket && candidates[index].is_absent && candidates[count - 1].is_absent) {
        open_child(&candidates[index], search, HR_USUAL_INDEX);
    }
    if (may_be_file && has_slash && !is_unreachable(&candidates[count - 1])) {
        struct hr_text itself = {0};
        hr_text_append(&itself, url, length - 1);
        open_text(&candidates[count++], search, itself, true);
    }
    return hr_candidates_choose(candidates, count, hr_folder_id_of_url(url, length), opened);
}

/* Finds the checkpoint that a URL stands for. */
static int open_url(struct hr_call *call, const char *url, const struct hr_tensor_format *format,
                    hr_checkpoint **opened)
{
    struct hr_location location = hr_locate(url);
    if (format->has_index && !path_ends_with(&location, ".json") &&
        !path_ends_with(&location, HR_SAFETENSORS_SUFFIX)) {
        return open_file_or_folder(&(struct search){call, url, format}, opened);
    }
    struct hr_candidate candidate;
    hr_candidate_open(&candidate, call, url, format);
    return hr_candidates_choose(&candidate, 1, 0, opened);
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
    rc = rc < 0 ? rc : open_url(&call, path, known, opened);
    return hr_call_end(&call, rc, NULL) < 0 ? hr_fail_during("open", path) : 0;
}

int hr_checkpoint_open(const char *path, hr_format format, hr_checkpoint **opened)
{
    return hr_checkpoint_open_with(path, format, NULL, opened);
}

int hr_checkpoint_open_archives(const char *path, const int64_t *offsets, const int64_t *sizes,
                                size_t count, const hr_options *options, hr_checkpoint **opened)
{
    if (path == NULL || opened == NULL || ((offsets == NULL || sizes == NULL) && count > 0)) {
        return hr_fail_argument(
            "cannot open: the path, the offsets, the sizes or the result's address is NULL");
    }
    *opened = NULL;
    hr_checkpoint *checkpoint = hr_checkpoint_new(path);
    if (checkpoint == NULL) {
        return hr_fail_no_memory();
    }
    struct hr_call call;
    hr_file *file = NULL;
    checkpoint->opening = &call;
    int rc = hr_call_begin(&call, HR_READ, options);
    rc = rc != 0 ? rc : hr_checkpoint_add_file(checkpoint, path, &file);
    rc = rc != 0 ? rc : hr_zip_read_embedded(checkpoint, file, offsets, sizes, count);
    rc = rc != 0 ? rc : hr_checkpoint_sort_names(checkpoint);
    checkpoint->opening = NULL;
    if (hr_call_end(&call, rc, NULL) < 0) {
        rc = hr_fail_during("open", path);
        hr_checkpoint_close(checkpoint);
        return rc;
    }
    *opened = checkpoint;
    return 0;
}
