#include "input/paths.h"

#include <fnmatch.h>
#include <fts.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "headrace/remote.h"

static char **path_at(const struct hr_paths *paths, size_t index)
{
    return (char **)paths->found.items + index;
}

static int add(struct hr_paths *paths, const char *path)
{
    return hr_array_keep(&paths->found, strdup(path));
}

static bool ends_as(const char *path, const char *pattern, int flags);

/* As fnmatch, but that takes a ** for a *. */
static bool matches(const char *path, const char *pattern, int flags)
{
    if (strcmp(pattern, "**") == 0 || hr_starts_with(pattern, "**/")) {
        return pattern[2] == '\0' || ends_as(path, pattern + 3, flags);
    }
    const char *slash = strchr(pattern, '/');
    if (slash == NULL) {
        return fnmatch(pattern, path, flags) == 0;
    }
    char first[PATH_MAX];
    snprintf(first, sizeof first, "%.*s", (int)(slash - pattern), pattern);
    const char *rest = strchr(path, '/');
    return rest != NULL && fnmatch(first, path, flags | FNM_LEADING_DIR) == 0 &&
           matches(rest + 1, slash + 1, flags);
}

/* Whether the pattern matches the path's last name, or its last few. */
static bool ends_as(const char *path, const char *pattern, int flags)
{
    for (; !matches(path, pattern, flags | FNM_PATHNAME | FNM_NOESCAPE); path++) {
        path = strchr(path, '/');
        if (path == NULL) {
            return false;
        }
    }
    return true;
}

/* Adds the files below `root` whose paths end as `tail`, or a folder's files if that is NULL. */
static int walk(struct hr_paths *paths, const char *root, const char *tail)
{
    FTS *tree = fts_open((char *[]){(char *)root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    int rc = tree != NULL ? 0 : hr_fail_errno(errno);
    for (FTSENT *entry; rc == 0 && (entry = fts_read(tree)) != NULL;) {
        int info = entry->fts_info;
        bool is_file = info == FTS_F || info == FTS_SLNONE; /* a broken link fails when opened */
        if (entry->fts_level > 0 && strchr(tail != NULL ? "." : "._", entry->fts_name[0]) != NULL) {
            fts_set(tree, entry, FTS_SKIP);
        } else if (info == FTS_DNR || info == FTS_ERR || info == FTS_NS) {
            (void)hr_fail_errno(entry->fts_errno);
            rc = hr_fail_within("listing", entry->fts_path);
        } else if (is_file && (tail == NULL || ends_as(entry->fts_path + strlen(root), tail, 0))) {
            rc = add(paths, entry->fts_path);
        }
    }
    if (tree != NULL) {
        fts_close(tree);
    }
    return rc;
}

static bool is_usual(const struct hr_paths *paths, const char *path)
{
    return ends_as(path, paths->usual, FNM_EXTMATCH | FNM_CASEFOLD);
}

static int add_folder(struct hr_paths *paths, const char *folder)
{
    size_t kept = paths->found.count;
    int rc = walk(paths, folder, NULL);
    bool has_usual = false;
    for (size_t i = kept; i < paths->found.count; i++) {
        has_usual |= is_usual(paths, *path_at(paths, i));
    }
    for (size_t i = kept; i < paths->found.count; i++) {
        char *path = *path_at(paths, i);
        if (!has_usual || is_usual(paths, path)) {
            *path_at(paths, kept++) = path;
        } else if (paths->left_out == NULL) {
            paths->left_out = path;
        } else {
            free(path);
        }
    }
    paths->found.count = kept;
    return rc;
}

static int add_file_or_folder(struct hr_paths *paths, const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? add_folder(paths, path)
                                                               : add(paths, path);
}

/* A folder that cannot be listed may hold rows. */
static int is_fatal(const char *path, int errnum)
{
    if (errnum == ENOENT || errnum == ENOTDIR) {
        return 0;
    }
    (void)hr_fail_errno(errnum);
    return hr_fail_within("listing", path);
}

static int add_matches(struct hr_paths *paths, const char *pattern)
{
    const char *stars = strstr(pattern, "**");
    bool is_deep = stars != NULL && (stars == pattern || stars[-1] == '/') &&
                   (stars[2] == '\0' || stars[2] == '/');
    char *head = !is_deep           ? strdup(pattern)
                 : stars == pattern ? strdup("./")
                                    : strndup(pattern, (size_t)(stars - pattern));
    glob_t found = {0};
    int outcome =
        head != NULL ? glob(head, GLOB_NOSORT | GLOB_NOESCAPE, is_fatal, &found) : GLOB_NOSPACE;
    int rc = outcome == GLOB_ABORTED ? hr_last_error()->code : 0;
    rc = outcome == GLOB_NOSPACE ? hr_fail_no_memory() : rc;
    for (size_t i = 0; rc == 0 && i < found.gl_pathc; i++) {
        const char *match = found.gl_pathv[i];
        rc = is_deep ? walk(paths, match, stars[2] == '/' && stars[3] != '\0' ? stars + 3 : NULL)
                     : add_file_or_folder(paths, match);
    }
    globfree(&found);
    free(head);
    return rc;
}

int hr_paths_expand(struct hr_paths *paths, const char *path)
{
    if (hr_is_url(path)) {
        return add(paths, path);
    }
    struct stat status;
    size_t first = paths->found.count;
    bool is_pattern = strpbrk(path, "*?[") != NULL && lstat(path, &status) < 0;
    int rc = is_pattern ? add_matches(paths, path) : add_file_or_folder(paths, path);
    if (rc == 0 && paths->found.count == first) {
        return hr_fail(HR_ERROR_SYSTEM, ENOENT,
                       is_pattern ? "no file matches" : "the folder has no files");
    }
    hr_array_sort(&paths->found, first, sizeof(char *), hr_compare_strings);
    return rc;
}

void hr_paths_free(struct hr_paths *paths)
{
    hr_array_free_kept(&paths->found);
    free(paths->left_out);
    *paths = (struct hr_paths){.usual = paths->usual};
}
