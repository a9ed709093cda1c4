/* A transfer whose ranges are whole files. Its handle stands for no file of its own. */
#ifndef HR_ROUTES_FILE_LIST_H
#define HR_ROUTES_FILE_LIST_H

#include "engine/transfer.h"

/* Measures the files in parallel, and makes them the transfer's ranges. */
int hr_files_survey(struct hr_transfer *transfer);

/* Releases the slot, which is NULL unless the pack is staged. */
int hr_files_move(struct hr_transfer *transfer, const struct hr_chunk *pack, struct hr_slot *slot);

#endif
