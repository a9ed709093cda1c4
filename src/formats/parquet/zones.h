/* Makes zones of those statistics that can be trusted. When in doubt, it says less. */
#ifndef HR_PARQUET_ZONES_H
#define HR_PARQUET_ZONES_H

#include "columnar/format.h"

/* The `zones` of hr_columnar_format. Without a page index, it gives the group's for fine ones. */
int hr_parquet_zones(struct hr_data_file *file, struct hr_call *call, size_t group, uint32_t field,
                     bool is_fine, struct hr_array *zones);

#endif
