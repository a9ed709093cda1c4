/* The command's key provider, which runs the package's own in Python: see _keys/__main__.py. */
#ifndef HEADRACE_CLI_KEYS_H
#define HEADRACE_CLI_KEYS_H

#include "cli.h"

/* For hr_set_key_provider. It needs no `user_data`. */
bool provide_keys(void *user_data, const hr_key_request *request, hr_credentials *keys);

#endif
