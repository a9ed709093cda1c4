/* Finds a checkpoint's files from the path that was given. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "formats/tensors/candidate.h"
#include "formats/tensors/choice.h"
#include "formats/tensors/names.h"
#include "formats/tensors/search.h"
#include "formats/tensors/zip_read.h"
#include "headrace/remote.h"
#include "storage/folder.h"

/* A save that changes the checkpoint's form can make one look at the folder miss both. */
#define FOLDER_ATTEMPTS 3

static int join(char path[PATH_MAX], const char *folder, const char *name)
{
    int length =
        snprintf(path, PATH_MAX, "%s%s%s", folder, hr_ends_with(folder, "/") ? "" : "/", name);
    return length < PATH_MAX ? 0 : hr_fail_errno(ENAMETOOLONG);
}

static int choose_in_folder(const char *folder, struct hr_choice *choice)
{
    *choice = (struct hr_choice){0};
    int rc = hr_visit_folder(AT_FDCWD, folder, hr_choice_consider, choice);
    return rc < 0 ? rc : hr_choice_check(choice);
}

static int open_file(const char *path, const struct hr_tensor_format *format,
                     hr_checkpoint **opened)
{
    struct hr_candidate candidate;
    hr_candidate_open(&candidate, path, format, (struct hr_remote_opening){0});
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
        hr_candidate_open(&candidates[i], paths[i], format, (struct hr_remote_opening){0});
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
        struct hr_choice choice;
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

static int open_any(const char *path, hr_format format, bool may_outline, const hr_options *options,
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
    rc = rc < 0 ? rc : hr_checkpoint_search(&call, path, known, may_outline, opened);
    return hr_call_end(&call, rc, NULL) < 0 ? hr_fail_during("open", path) : 0;
}

int hr_checkpoint_open_with(const char *path, hr_format format, const hr_options *options,
                            hr_checkpoint **opened)
{
    return open_any(path, format, false, options, opened);
}

int hr_checkpoint_open_outline(const char *path, const hr_options *options, hr_checkpoint **opened)
{
    return open_any(path, HR_FORMAT_SAFETENSORS, true, options, opened);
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
