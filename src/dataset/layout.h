/* A schema as bytes, for another process of the same version. */
#ifndef HR_DATASET_LAYOUT_H
#define HR_DATASET_LAYOUT_H

#include "base/text.h"
#include "table/schema.h"

int hr_schema_to_layout(const struct hr_schema *schema, struct hr_text *bytes);

/* The caller frees the schema, also after a failure. */
int hr_schema_from_layout(const void *bytes, size_t size, struct hr_schema *schema);

#endif
