/* Cuts rows of a row group into units. */
#ifndef HR_PARQUET_SLICE_H
#define HR_PARQUET_SLICE_H

#include "columnar/format.h"

/* The `add` of hr_columnar_format. */
int hr_parquet_add_slice(const struct hr_slice *slice, struct hr_call *call,
                         struct hr_pipeline *pipeline);

#endif
