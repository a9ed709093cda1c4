#include "input/urls.h"

#include "input/head.h"
#include "input/url_pattern.h"
#include "remote/stores/paging.h"
#include "remote/stores/stores.h"
#include "source/url_pins.h"

static bool has_usual_name(const struct hr_paths *paths, const struct hr_location *url)
{
    char *path = strndup(url->path, (size_t)(url->path_end - url->path));
    bool is_usual = path != NULL && hr_paths_is_usual(paths, path);
    free(path);
    return is_usual;
}

static int add_itself(struct hr_paths *paths, const char *url, const hr_file *file)
{
    uint64_t size = 0;
    int rc = file != NULL ? hr_file_measure(file, &size) : 0;
    return rc < 0 ? rc : hr_paths_add(paths, url, size, file != NULL ? hr_file_modified(file) : 0);
}

/* Such a URL may well be a file's. If it is not, the user is told why. */
static int add_unlistable(struct hr_paths *paths, const char *url, struct hr_call *call,
                          hr_file **file)
{
    int rc = hr_file_open_in(call, url, "r", call->options.remote, file);
    struct hr_head head = {0};
    rc = rc < 0 ? rc : hr_head_read(*file, call, &head);
    if (rc == 0 && strcasestr(head.bytes, "<html") != NULL) {
        rc = hr_fail_format("it is an HTML page");
    }
    if (rc == -ENOENT || rc == -EACCES || rc == -EBADMSG) {
        return hr_fail_unlistable();
    }
    return rc < 0 ? rc : add_itself(paths, url, *file);
}

/* A file wins over a folder of its name, unless it is empty, as a folder's marker is. */
static int add_file_or_listed(struct hr_paths *paths, const char *url, struct hr_call *call,
                              bool is_pattern, hr_file **file)
{
    uint64_t size = 0;
    int rc = hr_file_open_in(call, url, "r", call->options.remote, file);
    rc = rc < 0 ? rc : hr_file_measure(*file, &size);
    /* A policy that allows listing only some prefixes answers a missing key with a refusal. */
    bool may_be_many =
        rc == 0 ? size == 0 && !is_pattern : rc == -ENOENT || rc == -EACCES || rc == -EISDIR;
    if (!may_be_many) {
        return rc < 0 ? rc : add_itself(paths, url, *file);
    }
    struct hr_saved_error absence;
    hr_error_save(&absence);
    int listed = hr_paths_add_listed(paths, url, call);
    if (is_pattern || rc == -EISDIR ||
        (listed != -ENOENT && listed != -EACCES && listed != -ENOTDIR)) {
        hr_close(*file);
        *file = NULL;
        return listed;
    }
    return rc < 0 ? hr_error_restore(&absence) : add_itself(paths, url, *file);
}

static int expand_url(struct hr_paths *paths, const char *url, struct hr_call *call,
                      bool spares_requests, hr_file **file)
{
    struct hr_location location = hr_locate(url);
    bool is_pattern = hr_url_is_pattern(&location);
    bool is_folder = location.path == location.path_end || hr_path_ends_with(&location, "/");
    if (!hr_url_can_be_listed(url)) {
        if (is_pattern || is_folder) {
            return add_unlistable(paths, url, call, file);
        }
        int rc = spares_requests ? 0 : hr_file_open_in(call, url, "r", call->options.remote, file);
        return rc < 0 ? rc : add_itself(paths, url, *file);
    }
    if (is_folder) {
        return hr_paths_add_listed(paths, url, call);
    }
    return spares_requests && !is_pattern && has_usual_name(paths, &location)
               ? add_itself(paths, url, NULL)
               : add_file_or_listed(paths, url, call, is_pattern, file);
}

int hr_paths_expand_any(struct hr_paths *paths, const char *path, struct hr_call *call,
                        bool spares_requests, struct hr_expansion *expansion)
{
    *expansion = (struct hr_expansion){0};
    size_t first = paths->found.count;
    char *pinned = NULL;
    int rc = hr_is_url(path) ? hr_url_pin_in(call, &paths->pins, path, &pinned) : 0;
    path = pinned != NULL ? pinned : path;
    if (rc == 0) {
        rc = hr_is_url(path) ? expand_url(paths, path, call, spares_requests, &expansion->file)
                             : hr_paths_expand(paths, path);
    }
    expansion->is_one_file = rc == 0 && paths->found.count == first + 1 &&
                             strcmp(hr_listed_at(&paths->found, first)->name, path) == 0;
    free(pinned);
    return rc;
}
