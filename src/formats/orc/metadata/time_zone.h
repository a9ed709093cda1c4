/* Time zones by the names that ORC's writers give them. Everything here is thread-safe. */
#ifndef HR_ORC_TIME_ZONE_H
#define HR_ORC_TIME_ZONE_H

#include "formats/orc/unit.h"

#define HR_TIME_ZONE_NAME_SIZE 128

/* By its name alone. A writer that names no zone counts as one in UTC. */
bool hr_time_zone_is_utc(const char *name);

/* Gives NULL for UTC. Any other is read once, and lasts as long as the process. */
int hr_time_zone_find(const char *name, const struct hr_orc_time_zone **zone);

/*
 * Makes the table of a file in the TZif format, all but its epoch. The caller frees its two arrays,
 * also after a failure.
 */
int hr_tzif_parse(const uint8_t *bytes, size_t size, struct hr_orc_time_zone *zone);

#endif
