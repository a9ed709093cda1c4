/*
 * The other form of a save's checkpoint: the single file beside a new index, or the index beside a
 * new file. Loaders differ in which they take from a folder, so a save deletes it.
 */
#ifndef HR_SAVE_RIVAL_H
#define HR_SAVE_RIVAL_H

#include "save/job.h"

struct hr_rival {
    const char *name; /* NULL if there is none */
    struct hr_entry_status status;
};

/* The target's file or index, as it was before the commit. Zero at first. */
struct hr_predecessor {
    struct hr_entry_status status; /* zero if there is none */
    struct hr_rival rivals[2];     /* the other form, and in a bucket HR_FOLDER_ITSELF */
    struct hr_index index;         /* the target's or the rival's */
    bool index_is_link;
    bool may_hide_rival; /* the store failed to tell whether there is one */
    bool is_known;       /* the index has been read, or there is none */
};

/* Fails if a rival must stay which other loaders would prefer to the save. Free it in any case. */
int hr_predecessor_find(struct hr_save_job *job, struct hr_predecessor *old);
void hr_predecessor_free(struct hr_predecessor *old);

/* Whether there is a rival now that is not the one which `old` found. */
bool hr_rival_has_changed(struct hr_save_job *job, const struct hr_predecessor *old);

/* Deletes the rivals that `old` found. Call it after the commit. */
int hr_rivals_remove(struct hr_save_job *job, const struct hr_predecessor *old);

#endif
