/* The cores and memory that this process may really use, container limits included. */
#ifndef HR_BASE_RESOURCES_H
#define HR_BASE_RESOURCES_H

#include <stdint.h>

/* At least 1. Measured once per process. */
unsigned hr_usable_cores(void);

/* Bytes that the page cache could take, counting what it holds already. At most a second old. */
uint64_t hr_available_memory(void);

/* How many descriptors the process may have open now. */
uint64_t hr_descriptor_limit(void);

/*
 * The measurements behind the first two, with /proc and /sys looked up under `root` ("" for the
 * real ones). UINT64_MAX means no limit.
 */
uint64_t hr_measure_cpu_quota(const char *root);
uint64_t hr_measure_available_memory(const char *root);

#endif
