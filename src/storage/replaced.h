/*
 * The rename that replaces a file in memory also frees its pages, one by one, which takes about as
 * long as writing the new file did. Holding the old file across the rename leaves that to whichever
 * thread lets go of it.
 */
#ifndef HR_STORAGE_REPLACED_H
#define HR_STORAGE_REPLACED_H

#include "storage/folder.h"

struct hr_replaced;

/* NULL unless the file is large, is in memory, and takes no room that could soon be missed. */
struct hr_replaced *hr_replaced_hold(const struct hr_folder *folder, const char *name);

/* Lets go of it on another thread. Ignores NULL, and leaves the calling thread's error alone. */
void hr_replaced_drop(struct hr_replaced *replaced);

#endif
