/* Finds which of a folder's files some index names, and which therefore must stay. */
#ifndef HR_SAVE_REFERENCES_H
#define HR_SAVE_REFERENCES_H

#include "save/job.h"

/*
 * Drops from `files` each that an index names, other than the one called `ignored`, which may be
 * NULL. It reads the folder's indexes and those of the folder above. It fails if one cannot be
 * read, with the cause alone.
 */
int hr_drop_referenced(const struct hr_save_job *job, const char *ignored,
                       struct hr_listing *files);

/* Drops from `files` each that the file `name` names. That file need not be an index. */
int hr_drop_named_by(struct hr_store *store, const char *name, struct hr_listing *files);

#endif
