/* Reads the servers' dates, into nanoseconds since 1970. An earlier date gives 0. */
#ifndef HR_REMOTE_HTTP_DATE_H
#define HR_REMOTE_HTTP_DATE_H

#include <stdbool.h>
#include <stdint.h>

/* The form of Last-Modified. 0 for any other. */
uint64_t hr_parse_http_date(const char *text);

/* RFC 3339's form, to the second, at the start of the text. Leaves `time` alone for any other. */
bool hr_parse_iso_date(const char *text, uint64_t *time);

#endif
