/*
 * Writes a save's target in place, where the mount cannot rename. Two saves that did so at once
 * would mix their bytes, so each holds the file's flock meanwhile.
 */
#ifndef HR_STORAGE_OVERWRITE_H
#define HR_STORAGE_OVERWRITE_H

#include "storage/draft.h"

/* Locks a file that the caller has just created. False if another save was quicker. */
bool hr_overwrite_lock_new(int fd);
void hr_overwrite_unlock(int fd);

/* hr_draft_publish by a copy of the sealed draft, which is kept if that fails half way. */
int hr_overwrite(struct hr_draft *draft, const char *target, bool replaces);

#endif
