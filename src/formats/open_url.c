/* Finds the checkpoint that a URL stands for. */
#include <string.h>

#include "formats/index.h"
#include "formats/open.h"
#include "remote/url.h"

/* `*is_absent` tells that the URL itself is no file. S3 may say so with a refusal. */
static int open_file(struct hr_series *series, const char *url, hr_format format,
                     hr_checkpoint **opened, bool *is_absent)
{
    hr_checkpoint *checkpoint = hr_checkpoint_new(url);
    *is_absent = false;
    if (checkpoint == NULL) {
        return hr_fail_no_memory();
    }
    bool is_outdated;
    checkpoint->opening = series;
    int rc = hr_checkpoint_read_headers(checkpoint, url, format, &is_outdated);
    checkpoint->opening = NULL;
    if (rc == 0) {
        *opened = checkpoint;
        return 0;
    }
    *is_absent = !checkpoint->is_sharded && (rc == -ENOENT || rc == -EACCES || rc == -EISDIR);
    hr_checkpoint_close(checkpoint);
    return rc;
}

/* Servers have no common way to list a folder, so only the usual names are found in one. */
static int open_in_remote_folder(struct hr_series *series, const char *url, hr_checkpoint **opened,
                                 bool *is_absent)
{
    static const char *const names[] = {HR_USUAL_STEM HR_INDEX_SUFFIX,
                                        HR_USUAL_STEM HR_SAFETENSORS_SUFFIX};
    int rc = 0;
    *is_absent = true;
    for (size_t i = 0; *is_absent && i < HR_COUNT_OF(names); i++) {
        struct hr_text child = {0};
        hr_url_add_child(&child, url, (size_t)(hr_locate(url).path_end - url), names[i]);
        *is_absent = false;
        rc = hr_text_check(&child);
        rc = rc != 0 ? rc : open_file(series, child.data, HR_FORMAT_SAFETENSORS, opened, is_absent);
        rc = rc < 0 ? hr_fail_within(*is_absent ? "no index, and no" : "file", names[i]) : 0;
        free(child.data);
    }
    return rc;
}

static bool path_ends_with(const struct hr_location *url, const char *suffix)
{
    size_t length = strlen(suffix);
    return (size_t)(url->path_end - url->path) >= length &&
           memcmp(url->path_end - length, suffix, length) == 0;
}

/* A name that says neither is tried as a file, and then as a folder. */
int hr_checkpoint_open_url(struct hr_series *series, const char *url, hr_format format,
                           hr_checkpoint **opened)
{
    struct hr_location location = hr_locate(url);
    bool may_be_folder = format == HR_FORMAT_SAFETENSORS && !path_ends_with(&location, ".json") &&
                         !path_ends_with(&location, HR_SAFETENSORS_SUFFIX);
    bool is_absent;
    if (may_be_folder && (location.path == location.path_end || path_ends_with(&location, "/"))) {
        return open_in_remote_folder(series, url, opened, &is_absent);
    }
    int rc = open_file(series, url, format, opened, &is_absent);
    /* A web server may answer for a folder with a page. */
    if (!may_be_folder || !(is_absent || rc == -EBADMSG)) {
        return rc;
    }
    struct hr_saved_error as_file;
    hr_error_save(&as_file);
    rc = open_in_remote_folder(series, url, opened, &is_absent);
    return is_absent ? hr_error_restore(&as_file) : rc;
}
