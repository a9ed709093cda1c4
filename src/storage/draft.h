/*
 * A new file that nobody finds until it is whole, and the folder that it goes into. Where the file
 * system allows, a draft has no name while it is written, so a kill leaves nothing behind.
 *
 *   create -> write through `fd` -> seal -> rename, or keep under its own name -> discard
 */
#ifndef HR_STORAGE_DRAFT_H
#define HR_STORAGE_DRAFT_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct hr_folder {
    int fd;
    bool syncs;
};

/* With `makes`, creates it and its parents if they are missing. */
int hr_folder_open(struct hr_folder *folder, const char *path, bool makes, bool syncs);
void hr_folder_close(const struct hr_folder *folder);

/* Makes the changes to its names durable. */
int hr_folder_sync(const struct hr_folder *folder);

/* Zeroed, it needs no discard. */
struct hr_draft {
    const struct hr_folder *folder;
    int fd; /* -1 once it is sealed */
    bool is_linked;
    bool is_kept; /* set by its owner, so that discard leaves it */
    char name[NAME_MAX + 1];
};

/*
 * `name` is one that does not exist, or NULL for a hidden one. The draft will have the owner and
 * mode of `model` if that exists. Fails if it is anything but a regular file.
 */
int hr_draft_create(struct hr_draft *draft, const struct hr_folder *folder, const char *name,
                    const char *model);

/* Gives it its name, makes its bytes durable and closes it. */
int hr_draft_seal(struct hr_draft *draft);

/* Puts it in the place of `target`, which is the commit. */
int hr_draft_rename(const struct hr_draft *draft, const char *target);

/* Leaves the calling thread's error alone. */
void hr_draft_discard(struct hr_draft *draft);

#endif
