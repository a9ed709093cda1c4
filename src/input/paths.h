/* Finds the files that a pattern or a folder stands for. */
#ifndef HR_INPUT_PATHS_H
#define HR_INPUT_PATHS_H

#include "base/array.h"

/* Zero at first, except for `usual` and `are_tables`. */
struct hr_paths {
    /* An extended pattern for fnmatch. A folder that has files with such names gives only those. */
    const char *usual;
    /* Names that start with _ are hidden from patterns too, but never if they are key=value. */
    bool are_tables;
    struct hr_array found; /* of char * */
    size_t root_length; /* of the latest folder, or of the folders before a pattern's wildcards */
    char *left_out;     /* the first file that `usual` has excluded, or NULL */
};

/*
 * Adds the path's files in the order of their names. A folder's files count at any depth, except
 * below a name that starts with . or _. Anything that is no pattern or folder is added as it is.
 */
int hr_paths_expand(struct hr_paths *paths, const char *path);

/* The length of the folders before a pattern's first wildcard, or SIZE_MAX if it has none. */
size_t hr_pattern_root_length(const char *pattern);

/* As hr_paths_expand, given the paths of all files below its first `root_length` bytes. */
int hr_paths_choose(struct hr_paths *paths, const char *path, size_t root_length,
                    const struct hr_array *listed);

bool hr_paths_is_usual(const struct hr_paths *paths, const char *path);

void hr_paths_free(struct hr_paths *paths);

#endif
