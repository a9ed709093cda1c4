/* Where S3's keys come from, in the order of AWS's command line. */
#ifndef HR_REMOTE_STORES_S3_CHAIN_H
#define HR_REMOTE_STORES_S3_CHAIN_H

#include "remote/http/access.h"

/*
 * Gives the callback's keyring, one for the keys that an option, a variable or a file holds, or the
 * provider's. `access` must outlast it, and the caller releases it. `region` is the configured one,
 * or NULL. It asks nobody for keys yet.
 */
int hr_aws_keyring(hr_remote *access, const char *region, struct hr_keyring **keyring);

#endif
