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

/*
 * Fills an empty array with pointers to them, each once and in the order of their names. Free it
 * with hr_array_free_kept, also after a failure. `prefix` is of the names, and has no slash.
 */
int hr_folder_list(struct hr_call *call, const char *folder, const char *prefix, bool is_deep,
                   struct hr_array *entries);

/* As hr_url_pin. */
int hr_folder_pin(struct hr_call *call, const char *path, char **pinned);

static inline const struct hr_listed *hr_listed_at(const struct hr_array *entries, size_t index)
{
    return ((struct hr_listed **)entries->items)[index];
}

/* The path or URL of a name in a folder, which the caller frees. NULL without memory. */
char *hr_folder_child(const char *folder, const char *name);

#endif
