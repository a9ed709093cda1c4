/*
 * Faults in the huge pages that a batch is about to fill, each on one thread. Threads that reach a
 * new one together would all clear a page of their own, and all but one in vain.
 */
#ifndef HR_FORMATS_CSV_HOST_PAGES_H
#define HR_FORMATS_CSV_HOST_PAGES_H

#include <stdbool.h>
#include <stddef.h>

/* So many threads can share a column's pages. */
#define HR_CSV_TOUCHES_A_COLUMN 4

/* Bodies of loops over those touches, for a struct hr_csv_batch. They spoil what it is to fill. */
bool hr_csv_touch_values(void *batch, size_t first, size_t end);
bool hr_csv_touch_text(void *batch, size_t first, size_t end);

#endif
