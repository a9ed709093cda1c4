/* The check's verdict by cuFile's own evidence, in the place of what the machine's files suggest.
 */
#ifndef HEADRACE_CLI_CHECK_PROBE_H
#define HEADRACE_CLI_CHECK_PROBE_H

#include <headrace/check.h>

#include "cli.h"

/* Has cuFile read the start of a local file, and revises the verdict. Its reason is static. */
enum status probe_file(const char *path, hr_verdict *verdict);

#endif
