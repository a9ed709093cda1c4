/* What file_list.c shares with url_list.c, which does its work for a list that has URLs. */
#ifndef HR_ROUTES_FILE_LIST_H
#define HR_ROUTES_FILE_LIST_H

#include "routes/route.h"

/* In a surveyed range's offset, which is otherwise 0. */
#define HR_NEEDS_A_CLOSER_LOOK 1
#define HR_IS_SKIPPED 2

/* Stops the call with the thread's error, which then names this file. Returns that error. */
int hr_file_list_blame(struct hr_transfer *transfer, size_t index);

static inline int hr_file_list_fail_changed(void)
{
    return hr_fail(HR_ERROR_SYSTEM, ESTALE, "its size changed during the read");
}

/* Gives each URL's range its length. */
int hr_url_list_measure(struct hr_transfer *transfer);

/* Reads all the files, local ones too. */
int hr_url_list_read(struct hr_transfer *transfer);

/* The route's `end`. */
int hr_url_list_end(struct hr_transfer *transfer);

#endif
