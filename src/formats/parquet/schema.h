/* Makes a Parquet schema into Arrow's fields, as pyarrow would. */
#ifndef HR_PARQUET_SCHEMA_H
#define HR_PARQUET_SCHEMA_H

#include "formats/parquet/element.h"

#define HR_EXTENSION_NAME "ARROW:extension:name"
#define HR_EXTENSION_METADATA "ARROW:extension:metadata"

/* Fills the file's schema, and its footer's columns and places. The first element is the root. */
int hr_parquet_schema_build(struct hr_data_file *file, struct hr_parquet_element *elements,
                            uint32_t count, struct hr_thrift_binary arrow_schema,
                            unsigned timestamp_scale);

/*
 * Restores what Parquet cannot say from the value of the key ARROW:schema: zones, durations, wide
 * offsets and metadata. It passes over what is damaged or does not fit. Errors: -ENOMEM.
 */
int hr_arrow_schema_apply(struct hr_schema *schema, struct hr_thrift_binary base64,
                          bool keeps_lists_small);

#endif
