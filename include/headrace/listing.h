/* What a folder holds, on a disk or on a server. */
#ifndef HEADRACE_LISTING_H
#define HEADRACE_LISTING_H

#include "io.h"

/* The library owns it, and it lasts only for the visit. */
typedef struct hr_list_entry {
    size_t size;       /* sizeof(hr_list_entry) in the library */
    const char *name;  /* from the listed folder on, unescaped, and with no final slash */
    const char *path;  /* or the URL that opens it, with any user and query of the folder's */
    uint64_t nbytes;   /* 0 for a folder */
    uint64_t modified; /* in nanoseconds since 1970, or 0 if unknown */
    bool is_folder;
} hr_list_entry;

/* It may call the library. Returning false ends the visits, which is no failure. */
typedef bool hr_list_visitor(void *user_data, const hr_list_entry *entry);

/* The files of the folders below, at any depth, take the place of those folders. */
#define HR_LIST_DEEP 0x1U

/*
 * Lists a local or remote folder whole, and then visits its entries in the order of their names'
 * bytes. Only names that start with `prefix` count, which may be NULL and has no slash. Links are
 * followed. In a bucket, a folder that no key lies in is empty. No name starts with a slash or has
 * a step of . or .., whatever the server lists.
 * The options' remote, override and on_progress count; they may be NULL. Thread-safe.
 * Errors: -EINVAL, -ENOTSUP for plain HTTP, -ECANCELED, and those of opendir(3) and of remote.h.
 */
HR_API int hr_list(const char *folder, const char *prefix, uint64_t flags,
                   const hr_options *options, hr_list_visitor *visit, void *user_data);

/*
 * Visits the files that a path or a URL stands for, in the same order: the file of that very name,
 * or else a pattern's matches, as in input.h. A folder stands for its files at any depth, but for
 * those with a name that starts with . or _. Entries are named from the folder on, or from that of
 * the first wildcard. Otherwise as hr_list. Errors: those of hr_list, and -ENOENT for no file.
 */
HR_API int hr_find_files(const char *path, const hr_options *options, hr_list_visitor *visit,
                         void *user_data);

/*
 * Deletes a local file or an object in S3. A missing one is no failure. Options are as above.
 * Thread-safe. Errors: -EINVAL, -EROFS for another URL, and those of unlink(2) and of remote.h.
 */
HR_API int hr_remove(const char *path, const hr_options *options);

#endif
