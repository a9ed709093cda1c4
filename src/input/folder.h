/* The entries of a local or remote folder, as a step of a call. Errors give the cause alone. */
#ifndef HR_INPUT_FOLDER_H
#define HR_INPUT_FOLDER_H

#include "call/call.h"

struct hr_listed {
    uint64_t size;
    uint64_t modified;
    bool is_folder;
    char name[];
};

/* A file's, which the caller frees. NULL without memory. */
struct hr_listed *hr_listed_new(const char *name, uint64_t size, uint64_t modified);

/* For qsort, on an array of pointers to them. */
int hr_listed_compare(const void *one, const void *other);

/* The members are as in hr_folder_query. */
struct hr_listing_request {
    const char *prefix;
    bool is_deep;
    bool (*skips)(const void *argument, const char *name);
    const void *skips_argument;
};

/*
 * Fills an empty array with pointers to the entries, each once and in the order of their names.
 * Free it with hr_array_free_kept, also after a failure.
 */
int hr_folder_list(struct hr_call *call, const char *folder,
                   const struct hr_listing_request *request, struct hr_array *entries);

static inline const struct hr_listed *hr_listed_at(const struct hr_array *entries, size_t index)
{
    return ((struct hr_listed **)entries->items)[index];
}

/* The path or URL of a name in a folder, which the caller frees. NULL without memory. */
char *hr_folder_child(const char *folder, const char *name);

#endif
