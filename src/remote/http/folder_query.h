/* A question for the entries of a remote folder. */
#ifndef HR_REMOTE_HTTP_FOLDER_QUERY_H
#define HR_REMOTE_HTTP_FOLDER_QUERY_H

#include "base/cancel_check.h"
#include "base/settings.h"

/* Its name lasts only for the visit. */
struct hr_folder_entry {
    const char *name; /* from the listed folder on, unescaped, and with no final slash */
    bool is_folder;   /* only in a listing that is not deep */
    uint64_t size;
    uint64_t modified; /* in nanoseconds since 1970, or 0 if unknown */
};

struct hr_folder_query {
    /* Of the names, or "". It has no slash. A store may ignore it, since visits are filtered. */
    const char *prefix;
    bool is_deep; /* the files of the folders below take the place of those folders */
    int (*visit)(void *argument, const struct hr_folder_entry *entry);
    void *argument;
    const struct hr_settings *settings;
    const struct hr_cancel_check *cancel;
    /* Optional. True for a folder below whose files are of no use, so that it may be left out. */
    bool (*skips)(const void *argument, const char *name);
    const void *skips_argument;
};

#endif
