/* Frees the staging memory that made up for stalled files, once they have moved on. */
#ifndef HR_STAGING_SURPLUS_H
#define HR_STAGING_SURPLUS_H

#include <stdint.h>

/* Starts that on a worker, if the arena has idle slots above `cap`. Thread-safe. */
void hr_surplus_free(uint64_t cap);

#endif
