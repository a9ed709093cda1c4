/* A store that is a local folder. disk.c manages its entries, and disk_writer.c writes files. */
#ifndef HR_SAVE_DISK_H
#define HR_SAVE_DISK_H

#include "save/job.h"
#include "source/file.h"
#include "storage/draft.h"

struct hr_disk {
    struct hr_store store;
    struct hr_folder folder;
    unsigned fork_generation;

    /* Used by disk_writer.c. */
    struct hr_draft draft;             /* of the target's file or index */
    struct hr_permissions permissions; /* of the old checkpoint's data */
    bool is_sequential;                /* the mount takes writes only in order */
};

static inline struct hr_disk *hr_disk_of(struct hr_store *store)
{
    return HR_CONTAINER_OF(store, struct hr_disk, store);
}

extern const struct hr_writer_calls hr_disk_writer;

/* Tries a rename, on the kinds of mount that may lack it. `name` is the target's. */
bool hr_disk_lacks_rename(const struct hr_store *store, const char *name);

/* A new name for a draft of the file `name`. */
void hr_disk_draft_name(const struct hr_store *store, const char *name, char draft[NAME_MAX + 1]);

/* When the open file was created, or 0 if its file system does not tell. */
uint64_t hr_disk_creation_time(int fd);

#endif
