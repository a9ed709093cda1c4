/* Finds the files that a pattern or a folder stands for. */
#ifndef HR_INPUT_PATHS_H
#define HR_INPUT_PATHS_H

#include "input/folder.h"

#define HR_WILDCARDS "*?["

/* Zero at first, except for `usual` and `are_tables`. */
struct hr_paths {
    /* NULL, or an extended pattern for fnmatch. A folder with such names gives only those. */
    const char *usual;
    /* Names that start with _ are hidden from patterns too, but never if they are key=value. */
    bool are_tables;
    struct hr_array found; /* of struct hr_listed *, named by their whole paths */
    size_t root_length;   /* of the latest folder, or of the folders before a pattern's wildcards */
    char *left_out;       /* the first file that `usual` has excluded, or NULL */
    struct hr_array pins; /* as for hr_url_pin_in */
};

/*
 * Adds a local path's files in the order of their names. A folder's files count at any depth,
 * except below a name that starts with . or _. Anything that is no pattern or folder is added as it
 * is.
 */
int hr_paths_expand(struct hr_paths *paths, const char *path);

void hr_paths_free(struct hr_paths *paths);

/* The rest are the rules that URLs share; see urls.h. */

int hr_paths_add(struct hr_paths *paths, const char *path, uint64_t size, uint64_t modified);

/* A pattern, divided at its first name that is two stars. */
struct hr_pattern_parts {
    size_t head_length;
    bool is_deep;     /* it has such a name */
    const char *tail; /* what follows that, or NULL if nothing does */
};

struct hr_pattern_parts hr_pattern_split(const char *pattern);

/* Whether the pattern matches the path's last name, or its last few. */
bool hr_path_ends_as(const char *path, const char *pattern);

/* Whether any of its names starts with a dot, or is a marker such as _SUCCESS. */
bool hr_paths_hides(const struct hr_paths *paths, const char *path, bool dots, bool markers);

/* Whether a pattern, from its root on, matches no marker. */
bool hr_paths_hides_markers(const struct hr_paths *paths, const char *pattern);

bool hr_paths_is_usual(const struct hr_paths *paths, const char *path);

/* Applies `usual` to a folder's files, which are those from `first` on. */
void hr_paths_keep_usual(struct hr_paths *paths, size_t first);

/* Sorts the files from `first` on, and fails if there is none. `pattern` is NULL for a folder. */
int hr_paths_conclude(struct hr_paths *paths, size_t first, const char *pattern);

#endif
