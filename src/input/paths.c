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

static bool is_marker(const struct hr_paths *paths, const char *name)
{
    return name[0] == '_' && !(paths->are_tables && name[strcspn(name, "=/")] == '=');
}

/* Whether any of its names starts with a dot, or is a marker such as _SUCCESS. */
static bool has_hidden_name(const struct hr_paths *paths, const char *path, bool dots, bool markers)
{
    for (const char *name = path; name != NULL; name = strchr(name, '/')) {
        name += *name == '/';
        if ((dots && *name == '.') || (markers && is_marker(paths, name))) {
            return true;
        }
    }
    return false;
}

static bool hides_markers(const struct hr_paths *paths, const char *pattern)
{
    return paths->are_tables && !has_hidden_name(paths, pattern, false, true);
}

/* Adds the files below `root` whose paths end as `tail`, or a folder's files if that is NULL. */
static int walk(struct hr_paths *paths, const char *root, const char *tail)
{
    FTS *tree = fts_open((char *[]){(char *)root, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    int rc = tree != NULL ? 0 : hr_fail_errno(errno);
    for (FTSENT *entry; rc == 0 && (entry = fts_read(tree)) != NULL;) {
        int info = entry->fts_info;
        bool is_file = info == FTS_F || info == FTS_SLNONE; /* a broken link fails when opened */
        const char *name = entry->fts_name;
        if (entry->fts_level > 0 && (*name == '.' || (tail == NULL && is_marker(paths, name)))) {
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

bool hr_paths_is_usual(const struct hr_paths *paths, const char *path)
{
    return ends_as(path, paths->usual, FNM_EXTMATCH | FNM_CASEFOLD);
}

/* Of a folder's files, which are those from `kept` on. */
static void keep_usual(struct hr_paths *paths, size_t kept)
{
    bool has_usual = false;
    for (size_t i = kept; i < paths->found.count; i++) {
        has_usual |= hr_paths_is_usual(paths, *path_at(paths, i));
    }
    for (size_t i = kept; i < paths->found.count; i++) {
        char *path = *path_at(paths, i);
        if (!has_usual || hr_paths_is_usual(paths, path)) {
            *path_at(paths, kept++) = path;
        } else if (paths->left_out == NULL) {
            paths->left_out = path;
        } else {
            free(path);
        }
    }
    paths->found.count = kept;
}

static int add_folder(struct hr_paths *paths, const char *folder)
{
    size_t first = paths->found.count;
    int rc = walk(paths, folder, NULL);
    keep_usual(paths, first);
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

size_t hr_pattern_root_length(const char *pattern)
{
    const char *wildcard = strpbrk(pattern, "*?[");
    if (wildcard == NULL) {
        return SIZE_MAX;
    }
    const char *slash = memrchr(pattern, '/', (size_t)(wildcard - pattern));
    return slash != NULL ? (size_t)(slash + 1 - pattern) : 0;
}

static void drop_markers(struct hr_paths *paths, size_t kept)
{
    for (size_t i = kept; i < paths->found.count; i++) {
        char *path = *path_at(paths, i);
        if (has_hidden_name(paths, path + strnlen(path, paths->root_length), false, true)) {
            free(path);
        } else {
            *path_at(paths, kept++) = path;
        }
    }
    paths->found.count = kept;
}

static int conclude(struct hr_paths *paths, size_t first, bool is_pattern)
{
    hr_array_sort(&paths->found, first, sizeof(char *), hr_compare_strings);
    return paths->found.count > first
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, ENOENT,
                         is_pattern ? "no file matches" : "the folder has no files");
}

static int add_listed(struct hr_paths *paths, const struct hr_array *listed, const char *pattern,
                      bool markers)
{
    bool dots = !has_hidden_name(paths, pattern, true, false);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < listed->count; i++) {
        const char *path = ((char **)listed->items)[i];
        const char *rest = path + paths->root_length;
        if (matches(rest, pattern, FNM_PATHNAME | FNM_NOESCAPE) &&
            !has_hidden_name(paths, rest, dots, markers)) {
            rc = add(paths, path);
        }
    }
    return rc;
}

int hr_paths_choose(struct hr_paths *paths, const char *path, size_t root_length,
                    const struct hr_array *listed)
{
    const char *pattern = path + strnlen(path, root_length);
    bool is_pattern = *pattern != '\0';
    bool is_deep = strstr(pattern, "**") != NULL;
    size_t first = paths->found.count;
    paths->root_length = root_length;
    int rc = 0;
    if (!is_deep) {
        char below[PATH_MAX];
        bool has_slash = !is_pattern || hr_ends_with(pattern, "/");
        snprintf(below, sizeof below, "%s%s**", pattern, has_slash ? "" : "/");
        rc = add_listed(paths, listed, below, true);
        keep_usual(paths, first);
    }
    if (rc == 0 && is_pattern) {
        rc = add_listed(paths, listed, pattern, hides_markers(paths, pattern));
    }
    return rc < 0 ? rc : conclude(paths, first, is_pattern);
}

int hr_paths_expand(struct hr_paths *paths, const char *path)
{
    if (hr_is_url(path)) {
        return add(paths, path);
    }
    struct stat status;
    size_t word = strcspn(path, ":/");
    if (word > 0 && hr_starts_with(path + word, "://") && lstat(path, &status) < 0) {
        return hr_fail(HR_ERROR_SYSTEM, ENOENT,
                       "only http, https, s3, webhdfs and swebhdfs URLs can be read");
    }
    size_t first = paths->found.count;
    bool is_pattern = strpbrk(path, "*?[") != NULL && lstat(path, &status) < 0;
    int rc = is_pattern ? add_matches(paths, path) : add_file_or_folder(paths, path);
    paths->root_length = is_pattern ? hr_pattern_root_length(path) : strlen(path);
    if (is_pattern && hides_markers(paths, path + paths->root_length)) {
        drop_markers(paths, first);
    }
    return rc < 0 ? rc : conclude(paths, first, is_pattern);
}

void hr_paths_free(struct hr_paths *paths)
{
    hr_array_free_kept(&paths->found);
    free(paths->left_out);
    *paths = (struct hr_paths){.usual = paths->usual, .are_tables = paths->are_tables};
}
