/* Finds the files that a URL stands for: itself, or those of a folder or a pattern. */
#ifndef HR_INPUT_URLS_H
#define HR_INPUT_URLS_H

#include "input/paths.h"

/* What a path or a URL has turned out to be. */
struct hr_expansion {
    bool is_one_file; /* and no folder or pattern */
    hr_file *file;    /* that file, if it had to be opened; the caller closes it */
};

/*
 * As hr_paths_expand, for a path or a URL, which is first pinned. Only a request tells a file from
 * a folder, so with `spares_requests` a URL that is likely a file's is taken as it is.
 */
int hr_paths_expand_any(struct hr_paths *paths, const char *path, struct hr_call *call,
                        bool spares_requests, struct hr_expansion *expansion);

#endif
