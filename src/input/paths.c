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

static struct hr_listed **file_at(const struct hr_paths *paths, size_t index)
{
    return (struct hr_listed **)paths->found.items + index;
}

int hr_paths_add(struct hr_paths *paths, const char *path, uint64_t size, uint64_t modified)
{
    return hr_array_keep(&paths->found, hr_listed_new(path, size, modified));
}

static int add(struct hr_paths *paths, const char *path, const struct stat *status)
{
    return hr_paths_add(paths, path, (uint64_t)status->st_size, hr_nanoseconds(status->st_mtim));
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

bool hr_path_ends_as(const char *path, const char *pattern)
{
    return ends_as(path, pattern, 0);
}

static bool is_marker(const struct hr_paths *paths, const char *name)
{
    return name[0] == '_' && !(paths->are_tables && name[strcspn(name, "=/")] == '=');
}

bool hr_paths_hides(const struct hr_paths *paths, const char *path, bool dots, bool markers)
{
    for (const char *name = path; name != NULL; name = strchr(name, '/')) {
        name += *name == '/';
        if ((dots && *name == '.') || (markers && is_marker(paths, name))) {
            return true;
        }
    }
    return false;
}

bool hr_paths_hides_markers(const struct hr_paths *paths, const char *pattern)
{
    return paths->are_tables && !hr_paths_hides(paths, pattern, false, true);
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
            rc = add(paths, entry->fts_path, entry->fts_statp);
        }
    }
    if (tree != NULL) {
        fts_close(tree);
    }
    return rc;
}

bool hr_paths_is_usual(const struct hr_paths *paths, const char *path)
{
    return paths->usual != NULL && ends_as(path, paths->usual, FNM_EXTMATCH | FNM_CASEFOLD);
}

void hr_paths_keep_usual(struct hr_paths *paths, size_t first)
{
    bool has_usual = false;
    for (size_t i = first; !has_usual && i < paths->found.count; i++) {
        has_usual = hr_paths_is_usual(paths, (*file_at(paths, i))->name);
    }
    size_t kept = first;
    for (size_t i = first; i < paths->found.count; i++) {
        struct hr_listed *file = *file_at(paths, i);
        if (!has_usual || hr_paths_is_usual(paths, file->name)) {
            *file_at(paths, kept++) = file;
            continue;
        }
        paths->left_out = paths->left_out != NULL ? paths->left_out : strdup(file->name);
        free(file);
    }
    paths->found.count = kept;
}

static int add_folder(struct hr_paths *paths, const char *folder)
{
    size_t first = paths->found.count;
    int rc = walk(paths, folder, NULL);
    hr_paths_keep_usual(paths, first);
    return rc;
}

static int add_file_or_folder(struct hr_paths *paths, const char *path)
{
    struct stat status;
    if (stat(path, &status) < 0) {
        return hr_paths_add(paths, path, 0, 0);
    }
    return S_ISDIR(status.st_mode) ? add_folder(paths, path) : add(paths, path, &status);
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

struct hr_pattern_parts hr_pattern_split(const char *pattern)
{
    for (const char *stars = pattern; (stars = strstr(stars, "**")) != NULL; stars++) {
        if ((stars == pattern || stars[-1] == '/') && (stars[2] == '\0' || stars[2] == '/')) {
            return (struct hr_pattern_parts){(size_t)(stars - pattern), true,
                                             stars[2] == '/' && stars[3] != '\0' ? stars + 3
                                                                                 : NULL};
        }
    }
    return (struct hr_pattern_parts){.head_length = strlen(pattern)};
}

static size_t count_dot_names(const char *path)
{
    size_t count = 0;
    while (*(path += strspn(path, "/")) != '\0') {
        size_t length = strcspn(path, "/");
        count += length <= 2 && strspn(path, ".") == length;
        path += length;
    }
    return count;
}

static int add_matches(struct hr_paths *paths, const char *pattern)
{
    struct hr_pattern_parts parts = hr_pattern_split(pattern);
    char *head = parts.head_length > 0 ? strndup(pattern, parts.head_length) : strdup("./");
    glob_t found = {0};
    int outcome =
        head != NULL ? glob(head, GLOB_NOSORT | GLOB_NOESCAPE, is_fatal, &found) : GLOB_NOSPACE;
    int rc = outcome == GLOB_ABORTED ? hr_last_error()->code : 0;
    rc = outcome == GLOB_NOSPACE ? hr_fail_no_memory() : rc;
    for (size_t i = 0; rc == 0 && i < found.gl_pathc; i++) {
        const char *match = found.gl_pathv[i];
        /* glob lets .* match . and .., whose files lie elsewhere or would come twice. */
        if (count_dot_names(match) > count_dot_names(head)) {
            continue;
        }
        rc = parts.is_deep ? walk(paths, match, parts.tail) : add_file_or_folder(paths, match);
    }
    globfree(&found);
    free(head);
    return rc;
}

/* The length of the folders before a pattern's first wildcard. */
static size_t root_length_of(const char *pattern)
{
    const char *slash = memrchr(pattern, '/', strcspn(pattern, HR_WILDCARDS));
    return slash != NULL ? (size_t)(slash + 1 - pattern) : 0;
}

static void drop_markers(struct hr_paths *paths, size_t kept)
{
    for (size_t i = kept; i < paths->found.count; i++) {
        struct hr_listed *file = *file_at(paths, i);
        if (hr_paths_hides(paths, file->name + strnlen(file->name, paths->root_length), false,
                           true)) {
            free(file);
        } else {
            *file_at(paths, kept++) = file;
        }
    }
    paths->found.count = kept;
}

int hr_paths_conclude(struct hr_paths *paths, size_t first, const char *pattern)
{
    if (pattern != NULL && hr_paths_hides_markers(paths, pattern)) {
        drop_markers(paths, first);
    }
    hr_array_sort(&paths->found, first, sizeof(void *), hr_listed_compare);
    return paths->found.count > first
               ? 0
               : hr_fail(HR_ERROR_SYSTEM, ENOENT,
                         pattern != NULL ? "no file matches" : "the folder has no files");
}

int hr_paths_expand(struct hr_paths *paths, const char *path)
{
    struct stat status;
    size_t word = strcspn(path, ":/");
    if (word > 0 && hr_starts_with(path + word, "://") && lstat(path, &status) < 0) {
        return hr_fail(HR_ERROR_SYSTEM, ENOENT, "URLs that start with %.*s:// cannot be read",
                       (int)hr_min(word, 32), path);
    }
    size_t first = paths->found.count;
    bool is_pattern = strpbrk(path, HR_WILDCARDS) != NULL && lstat(path, &status) < 0;
    int rc = is_pattern ? add_matches(paths, path) : add_file_or_folder(paths, path);
    paths->root_length = is_pattern ? root_length_of(path) : strlen(path);
    return rc < 0 ? rc
                  : hr_paths_conclude(paths, first, is_pattern ? path + paths->root_length : NULL);
}

void hr_paths_free(struct hr_paths *paths)
{
    hr_array_free_kept(&paths->found);
    hr_array_free_kept(&paths->pins);
    free(paths->left_out);
    *paths = (struct hr_paths){.usual = paths->usual, .are_tables = paths->are_tables};
}
