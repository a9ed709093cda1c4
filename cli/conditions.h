/* Parses conditions such as `k >= 5` and `"first name" not in (Ann, 'Smith, Jo')`. */
#ifndef HEADRACE_CLI_CONDITIONS_H
#define HEADRACE_CLI_CONDITIONS_H

#include <headrace/columnar.h>

#include "cli.h"

/* The values point into `text`. The condition must be freed, also after a failure. */
enum status parse_condition(const char *text, hr_condition *condition);
void free_condition(const hr_condition *condition);

#endif
