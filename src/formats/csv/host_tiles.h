/* The host's work on tiles. They are numbered across the columns, and then down the rows. */
#ifndef HR_FORMATS_CSV_HOST_TILES_H
#define HR_FORMATS_CSV_HOST_TILES_H

#include "formats/csv/parse/batch.h"

/* Bodies for hr_parallel_for, whose argument is a struct hr_csv_batch. */
bool hr_csv_convert_tiles(void *batch, size_t first, size_t end);
bool hr_csv_examine_tiles(void *batch, size_t first, size_t end);
bool hr_csv_copy_tiles(void *batch, size_t first, size_t end);

/* An atomic minimum. */
void hr_csv_note_earliest(uint32_t *earliest, uint32_t row);

#endif
