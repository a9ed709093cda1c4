/* Finds the files that a pattern or a folder stands for. */
#ifndef HR_INPUT_PATHS_H
#define HR_INPUT_PATHS_H

#include "base/array.h"

/* Zero at first, except for `usual`. */
struct hr_paths {
    /* An extended pattern for fnmatch. A folder that has files with such names gives only those. */
    const char *usual;
    struct hr_array found; /* of char * */
    char *left_out;        /* the first file that `usual` has excluded, or NULL */
};

/*
 * Adds the path's files in the order of their names. A folder's files count at any depth, except
 * below a name that starts with . or _. Anything that is no pattern or folder is added as it is.
 */
int hr_paths_expand(struct hr_paths *paths, const char *path);

void hr_paths_free(struct hr_paths *paths);

#endif
