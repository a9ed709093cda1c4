/* Lists the files of a remote folder or pattern, by the rules of paths.h. */
#ifndef HR_INPUT_URL_PATTERN_H
#define HR_INPUT_URL_PATTERN_H

#include "base/location.h"
#include "input/paths.h"

/* Whether its path has a wildcard. */
bool hr_url_is_pattern(const struct hr_location *url);

/* As hr_paths_expand, for a URL that names no file. After a failure it has added none. */
int hr_paths_add_listed(struct hr_paths *paths, const char *url, struct hr_call *call);

#endif
